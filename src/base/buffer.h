/* Growable bytes. Running out of memory sets `failed` and makes later appends do nothing, so that
 * the caller checks once, at the end. A zeroed buffer is empty. */
#pragma once

#include "base/util.h"

struct buffer {
    char *bytes;
    size_t length;
    size_t capacity;
    bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_add_integer(struct buffer *buffer, int64_t value);
/* Writes value / 10^decimals exactly, whatever the locale. At most 9 decimals. */
void buffer_add_fixed(struct buffer *buffer, int64_t value, int decimals);
/* As printf's %g does, whatever the locale. */
void buffer_add_real(struct buffer *buffer, double value, int precision);
/* The contents with a NUL after them, or NULL if the buffer failed. */
char *buffer_string(struct buffer *buffer);

static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    return extra < buffer->capacity - buffer->length || buffer_grow(buffer, extra);
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t length)
{
    if (length > 0 && buffer_reserve(buffer, length)) {
        memcpy(buffer->bytes + buffer->length, bytes, length);
        buffer->length += length;
    }
}

static inline void buffer_add_byte(struct buffer *buffer, char byte)
{
    buffer_add(buffer, &byte, 1);
}

static inline void buffer_add_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, string, strlen(string));
}

static inline struct text buffer_text(const struct buffer *buffer)
{
    return (struct text){buffer->bytes ? buffer->bytes : "", buffer->length};
}

/* For a large table that may stay mostly untouched. NULL without memory; munmap frees it. */
void *zeroed_pages(size_t size);

/* A growable array. A zeroed one is empty, and `items` is the owner's to free. */
#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* The address of a new, zeroed last item, or NULL without memory. */
#define ARRAY_PUSH(array)                                                             \
    ((__typeof__((array)->items))array_push((void *)&(array)->items, &(array)->count, \
                                            &(array)->capacity, sizeof *(array)->items))

/* A loop in which `item` points to each item. An empty array may have no address to add to. */
#define ARRAY_EACH(item, array)                                \
    for (__typeof__(*(array)->items) *(item) = (array)->items; \
         (item) && (item) < (array)->items + (array)->count; (item)++)

/* Doubles the capacity. False without memory. */
bool array_grow(void *items_address, size_t *capacity, size_t item_size);

static inline void *array_push(void *items_address, size_t *count, size_t *capacity,
                               size_t item_size)
{
    if (UNLIKELY(*count == *capacity) && !array_grow(items_address, capacity, item_size))
        return NULL;
    char *items;
    memcpy((void *)&items, items_address, sizeof items);
    return memset(items + (*count)++ * item_size, 0, item_size);
}

/* As reallocarray. */
void *array_resize(void *items, size_t count, size_t item_size);
/* Large arrays then ask for huge pages, which saves most page faults. A command that analyses
 * traces sets it before it has threads. In a job, a wait for the kernel to compact memory could
 * stall a step. */
extern bool arrays_use_huge_pages;
