/* Finds the ends of plain JSON tokens, many bytes at a time. */
#pragma once

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/util.h"

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static inline bool json_is_space(int byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static inline bool json_is_digit(int byte)
{
    return byte >= '0' && byte <= '9';
}

static inline bool json_ends_number(int byte)
{
    return byte == ',' || byte <= ' ' || byte == '}' || byte == ']';
}

static inline uint64_t json_word_at(const char *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return le64toh(word);
}

static inline const char *json_skip_spaces(const char *at, const char *end)
{
    while (at != end && (unsigned char)*at <= ' ' && json_is_space(*at))
        at++;
    return at;
}

/* The first quote, backslash, control character or byte beyond ASCII. */
static inline const char *json_skip_plain_text(const char *at, const char *end)
{
#ifdef __SSE2__
    for (; end - at >= 16; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                     _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        /* The comparison is signed, so bytes beyond ASCII are small too. */
        int found =
            _mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));
        if (found != 0)
            return at + __builtin_ctz((unsigned)found);
    }
#endif
    for (; end - at >= 8; at += 8) {
        uint64_t word = json_word_at(at);
        /* A subtraction sets the top bit of the first byte that is too small for it. */
        uint64_t found = word | (word - EACH_BYTE(' ')) | ((word ^ EACH_BYTE('"')) - EACH_BYTE(1)) |
                         ((word ^ EACH_BYTE('\\')) - EACH_BYTE(1));
        if ((found &= EACH_BYTE(0x80)) != 0)
            return at + __builtin_ctzll(found) / 8;
    }
    while (at != end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    return at;
}

/* How many digits the word begins with. */
static inline unsigned json_count_digits(uint64_t word)
{
    uint64_t others =
        (word | (word - EACH_BYTE('0')) | (word + EACH_BYTE(0x7f - '9'))) & EACH_BYTE(0x80);
    return others != 0 ? (unsigned)__builtin_ctzll(others) / 8 : 8;
}

static inline const char *json_skip_digits(const char *at, const char *end)
{
    for (; end - at >= 8; at += 8) {
        unsigned count = json_count_digits(json_word_at(at));
        if (count < 8)
            return at + count;
    }
    while (at != end && json_is_digit(*at))
        at++;
    return at;
}

/* Where the number at `at`, which is before `end`, stops; or NULL if it is malformed. */
static inline const char *json_skip_number(const char *at, const char *end)
{
    const char *digits = at + (*at == '-');
    at = json_skip_digits(digits, end);
    if (at == digits || (*digits == '0' && at - digits > 1))
        return NULL;
    if (at != end && *at == '.') {
        digits = at + 1;
        if ((at = json_skip_digits(digits, end)) == digits)
            return NULL;
    }
    if (at != end && (*at | 0x20) == 'e') {
        digits = at + 1 + (end - at > 1 && (at[1] == '-' || at[1] == '+'));
        if ((at = json_skip_digits(digits, end)) == digits)
            return NULL;
    }
    return at;
}

/* The value of the word's first digits, of which there are 1 to 8. Each step joins neighbours. */
static inline uint64_t json_value_of_digits(uint64_t word, unsigned count)
{
    word = (word << 8 * (8 - count)) & EACH_BYTE(0x0f);
    word = (word * (1 + (10 << 8)) >> 8) & UINT64_C(0x00ff00ff00ff00ff);
    word = (word * (1 + (100 << 16)) >> 16) & UINT64_C(0x0000ffff0000ffff);
    return word * (1 + (UINT64_C(10000) << 32)) >> 32;
}
