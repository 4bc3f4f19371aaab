#include "checksum.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/util.h"

#define POLYNOMIAL UINT32_C(0xedb88320)
/* The CRC-32 of any bytes that are followed by their own. */
#define RESIDUE UINT32_C(0x2144df1c)

bool checksum_matches(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    uint32_t table[256];
    for (uint32_t byte = 0; byte < COUNT_OF(table); byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? POLYNOMIAL : 0);
    }
    uint32_t crc = UINT32_MAX;
    int64_t size = 0;
    uint8_t bytes[8 * KIB];
    for (ssize_t length; (length = TEMP_FAILURE_RETRY(read(fd, bytes, sizeof bytes))) > 0;) {
        for (ssize_t at = 0; at < length; at++)
            crc = crc >> 8 ^ table[(uint8_t)crc ^ bytes[at]];
        size += length;
    }
    close(fd);
    return size > (int64_t)sizeof crc && ~crc == RESIDUE;
}
