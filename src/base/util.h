/* Small things that every directory uses. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX
#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

static inline void restore_errno(const int *saved)
{
    errno = *saved;
}

/* Puts errno back when the enclosing block is left. */
#define KEEP_ERRNO() __attribute__((cleanup(restore_errno), unused)) const int kept_errno = errno

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t monotonic_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

/* A negative timeout is no limit. */
static inline int64_t deadline_after_ms(int64_t timeout_ms)
{
    return timeout_ms < 0 || timeout_ms > NEVER / 2 / MILLISECOND
               ? NEVER
               : monotonic_ns() + timeout_ms * MILLISECOND;
}

/* Bytes that someone else owns. They may hold NULs and need not end with one. */
struct text {
    const char *bytes;
    size_t length;
};

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})

static inline struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

static inline bool text_starts(struct text text, const char *prefix)
{
    return text.length >= strlen(prefix) && memcmp(text.bytes, prefix, strlen(prefix)) == 0;
}

static inline bool text_is(struct text text, const char *string)
{
    return text.length == strlen(string) && text_starts(text, string);
}

/* A zeroed text is empty, and memcmp may not get its NULL. */
static inline bool text_equals(struct text one, struct text other)
{
    return one.length == other.length &&
           (one.length == 0 || memcmp(one.bytes, other.bytes, one.length) == 0);
}

/* For such short strings, memmem takes longer to prepare than to search. */
static inline bool text_contains(struct text text, const char *part)
{
    size_t length = strlen(part);
    if (length == 0 || text.length < length)
        return text.length > 0 && length == 0;
    const char *last = text.bytes + (text.length - length);
    for (const char *at = text.bytes; (at = memchr(at, *part, (size_t)(last + 1 - at))); at++)
        if (memcmp(at, part, length) == 0)
            return true;
    return false;
}

static inline bool text_starts_in_any_case(struct text text, const char *prefix)
{
    return text.length >= strlen(prefix) && strncasecmp(text.bytes, prefix, strlen(prefix)) == 0;
}

/* `at` is at most its length. */
static inline struct text text_from(struct text text, size_t at)
{
    return (struct text){text.bytes + at, text.length - at};
}

static inline bool text_contains_in_any_case(struct text text, const char *part)
{
    size_t length = strlen(part);
    for (size_t at = 0; at + length <= text.length; at++)
        if ((length == 0 || (text.bytes[at] | 0x20) == (*part | 0x20)) &&
            text_starts_in_any_case(text_from(text, at), part))
            return true;
    return false;
}

static inline bool ends_with(const char *string, const char *ending)
{
    return strlen(string) >= strlen(ending) &&
           strcmp(string + strlen(string) - strlen(ending), ending) == 0;
}

static inline void copy_text(char *to, size_t size, struct text from)
{
    size_t length = MIN(from.length, size - 1);
    if (length > 0)
        memmove(to, from.bytes, length);
    to[length] = '\0';
}

/* Copies into an array, cutting what does not fit. */
#define COPY_STRING(array, string) copy_text(array, sizeof(array), text_of(string))

static inline uint64_t hash_text(struct text text)
{
    uint64_t hash = text.length;
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= text.length; at += sizeof word) {
        memcpy(&word, text.bytes + at, sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    uint64_t tail = 0;
    if (at > 0)
        memcpy(&tail, text.bytes + text.length - sizeof tail, sizeof tail);
    else
        for (; at < text.length; at++)
            tail = tail << 8 | (unsigned char)text.bytes[at];
    hash = (hash ^ tail) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* For memory that another core has read, and so holds in its cache. Any address may be given. */
static inline void claim_for_writing(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(address)); /* the built-in would claim it only for reading */
#else
    __builtin_prefetch(address, 1);
#endif
}

/* A hash of several numbers, one at a time. */
static inline uint64_t hash_add(uint64_t hash, int64_t number)
{
    hash = (hash * UINT64_C(0xff51afd7ed558ccd) ^ (uint64_t)number) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Copies a structure that begins with its size, zeroing members that an older caller lacks.
 * False if a newer caller has set a member that is not known here. */
static inline bool copy_sized(void *to, size_t size, const void *from, size_t from_size)
{
    memset(to, 0, size);
    memcpy(to, from, MIN(size, from_size));
    for (size_t at = size; at < from_size; at++)
        if (((const char *)from)[at] != 0)
            return false;
    return true;
}
