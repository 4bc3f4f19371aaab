#include "ring/adopt.h"

#include <sys/mman.h>
#include <unistd.h>

int ring_adopt(struct ring *ring, int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    if (size < (off_t)RING_POOL_OFFSET)
        return -EINVAL;
    char *memory =
        mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    const struct ring_header *header = (const struct ring_header *)memory;
    if (strncmp(header->magic, RING_MAGIC, sizeof header->magic) != 0 ||
        header->header_size != sizeof *header)
        return -EINVAL;
    ring_place(ring, memory, header->size);
    names_read_from(ring->names);
    return 0;
}
