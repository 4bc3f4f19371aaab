#include "base/buffer.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

bool arrays_use_huge_pages;

#include "base/digits.h"

bool buffer_grow(struct buffer *buffer, size_t extra)
{
    size_t capacity = MAX(2 * buffer->capacity, buffer->length + extra + 256);
    char *bytes = buffer->failed ? NULL : realloc(buffer->bytes, capacity);
    if (!bytes) {
        buffer->failed = true;
        return false;
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0 || !buffer_reserve(buffer, (size_t)length + 1))
        return;
    va_start(args, format);
    vsnprintf(buffer->bytes + buffer->length, (size_t)length + 1, format, args);
    va_end(args);
    buffer->length += (size_t)length;
}

void buffer_add_fixed(struct buffer *buffer, int64_t value, int decimals)
{
    if (buffer_reserve(buffer, DIGITS_ROOM))
        buffer->length =
            (size_t)(put_fixed(buffer->bytes + buffer->length, value, decimals) - buffer->bytes);
}

void buffer_add_integer(struct buffer *buffer, int64_t value)
{
    buffer_add_fixed(buffer, value, 0);
}

void buffer_add_real(struct buffer *buffer, double value, int precision)
{
    char digits[48];
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    /* The job's locale may have another decimal mark, even one of several bytes. */
    size_t whole = strspn(digits, "0123456789+-einfa");
    buffer_add(buffer, digits, whole);
    if (digits[whole] != '\0') {
        buffer_add_byte(buffer, '.');
        buffer_add_string(buffer, digits + whole + strcspn(digits + whole, "0123456789"));
    }
}

char *buffer_string(struct buffer *buffer)
{
    if (!buffer_reserve(buffer, 1) || buffer->failed)
        return NULL;
    buffer->bytes[buffer->length] = '\0';
    return buffer->bytes;
}

void *zeroed_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_NOHUGEPAGE); /* or each first touch would clear 2 MiB */
    return pages;
}

void *array_resize(void *items, size_t count, size_t item_size)
{
    char *resized = reallocarray(items, count, item_size);
    if (resized && arrays_use_huge_pages && count * item_size >= 2 * MIB) {
        /* All of malloc's mapping, since mremap cannot move one that the advice has split. */
        size_t before = (uintptr_t)resized % (size_t)getpagesize();
        madvise(resized - before, before + malloc_usable_size(resized), MADV_HUGEPAGE);
    }
    return resized;
}

bool array_grow(void *items_address, size_t *capacity, size_t item_size)
{
    void *items;
    memcpy((void *)&items, items_address, sizeof items);
    size_t larger = MAX(2 * *capacity, 4);
    if (!(items = array_resize(items, larger, item_size)))
        return false;
    memcpy(items_address, (void *)&items, sizeof items);
    *capacity = larger;
    return true;
}
