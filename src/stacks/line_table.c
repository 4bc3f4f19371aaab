#include "stacks/line_table.h"

int64_t line_in_3_10_table(struct text table, int64_t first_line, int64_t instruction)
{
    enum { NO_LINE = -128 };
    int64_t line = first_line;
    int64_t covered_bytes = 0;
    for (size_t at = 0; at + 1 < table.length && covered_bytes <= 2 * instruction; at += 2) {
        int change = ((unsigned char)table.bytes[at + 1] ^ 0x80) - 0x80; /* a signed byte */
        covered_bytes += (unsigned char)table.bytes[at];
        line += change == NO_LINE ? 0 : change;
    }
    return line;
}

/* Six bits to a byte, lowest first, and the sign in the lowest of all. */
static int64_t signed_varint_at(struct text table, size_t at)
{
    uint32_t value = 0;
    for (unsigned shift = 0; at < table.length && shift < 32; at++, shift += 6) {
        value |= (uint32_t)(table.bytes[at] & 63) << shift;
        if (!(table.bytes[at] & 64))
            break;
    }
    return value & 1 ? -(int64_t)(value >> 1) : value >> 1;
}

int64_t line_in_location_table(struct text table, int64_t first_line, int64_t instruction)
{
    enum { ONE_LINE_0 = 10, ONE_LINE_2 = 12, NO_COLUMNS = 13, LONG_FORM = 14 };
    int64_t line = first_line;
    int64_t covered = 0;
    for (size_t at = 0; at < table.length && covered <= instruction; at++) {
        unsigned head = (unsigned char)table.bytes[at];
        if (!(head & 0x80)) /* only the first byte of an entry has that bit */
            continue;
        int form = (int)(head >> 3 & 15);
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += signed_varint_at(table, at + 1);
        else if (form >= ONE_LINE_0 && form <= ONE_LINE_2)
            line += form - ONE_LINE_0;
        covered += (head & 7) + 1;
    }
    return line;
}
