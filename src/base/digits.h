/* Writes decimal numbers two digits at a time. Each function returns the end of its number, which
 * takes at most DIGITS_ROOM bytes. */
#pragma once

#include "base/util.h"

enum { DIGITS_ROOM = 32 };

/* The last `count` digits, with zeros before a shorter number. */
__attribute__((always_inline)) static inline char *put_digits(char *at, uint64_t value,
                                                              unsigned count)
{
#define TEN_PAIRS(tens) \
    tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"
    static const char pairs[] = TEN_PAIRS("0") TEN_PAIRS("1") TEN_PAIRS("2") TEN_PAIRS("3")
        TEN_PAIRS("4") TEN_PAIRS("5") TEN_PAIRS("6") TEN_PAIRS("7") TEN_PAIRS("8") TEN_PAIRS("9");
#undef TEN_PAIRS
    unsigned left = count;
    for (; left >= 2; left -= 2, value /= 100)
        memcpy(at + left - 2, pairs + 2 * (value % 100), 2);
    if (left > 0)
        *at = (char)('0' + value % 10);
    return at + count;
}

/* The count comes from branches, which the processor guesses, so that what follows need not wait
 * for the digits. */
__attribute__((always_inline)) static inline char *put_short_unsigned(char *at, uint64_t value)
{
    if (value < 100)
        return value < 10 ? put_digits(at, value, 1) : put_digits(at, value, 2);
    if (value < 10000)
        return value < 1000 ? put_digits(at, value, 3) : put_digits(at, value, 4);
    return value < 100000 ? put_digits(at, value, 5) : put_digits(at, value, 6);
}

__attribute__((always_inline)) static inline char *put_unsigned(char *at, uint64_t value)
{
    enum { PART = 1000000, PART_DIGITS = 6 };
    uint64_t parts[3];
    size_t count = 0;
    for (; value >= PART; value /= PART)
        parts[count++] = value % PART;
    at = put_short_unsigned(at, value);
    while (count > 0)
        at = put_digits(at, parts[--count], PART_DIGITS);
    return at;
}

/* Exactly value / 10^decimals, with at most 9 decimals. */
__attribute__((always_inline)) static inline char *put_fixed(char *at, int64_t value, int decimals)
{
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    uint64_t scale = 1;
    for (int place = 0; place < decimals; place++)
        scale *= 10;
    if (UNLIKELY(value < 0))
        *at++ = '-';
    at = put_unsigned(at, size / scale);
    if (decimals == 0)
        return at;
    *at = '.';
    return put_digits(at + 1, size % scale, (unsigned)decimals);
}
