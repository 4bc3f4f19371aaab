#include "stacks/code_cache.h"

#include <stdlib.h>

#include "base/safe_read.h"

#define MIN_TRUST_NS (10 * MILLISECOND)
#define MAX_TRUST_NS (2 * SECOND)
#define MAX_UNCOMPARED_NS (100 * MILLISECOND)
#define FULL_SIZE (2 * MIB)
/* One stack may hold more than a full cache, but not without limit. */
#define MAX_SIZE (8 * FULL_SIZE)
#define MAX_LINE_TABLE MIB
enum { MAX_CHARACTERS = 512 };
/* CO_OPTIMIZED; and CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR. */
enum { FUNCTION_FLAG = 1, GENERATOR_FLAGS = 0x20 | 0x80 | 0x200 };

static uint64_t member(const char *header, int offset, size_t size)
{
    uint64_t number = 0;
    if (offset != NO_MEMBER)
        memcpy(&number, header + offset, size);
    return number;
}

static uintptr_t pointer_in(const char *header, int offset)
{
    return (uintptr_t)member(header, offset, sizeof(uintptr_t));
}

static int32_t int_in(const char *header, int offset)
{
    return (int32_t)member(header, offset, sizeof(int32_t));
}

static void add_character(struct buffer *out, uint32_t point)
{
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) { /* or a file name's stray byte */
        buffer_add_byte(out, point == '\n' ? ' ' : (char)point);
        return;
    }
    int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    buffer_add_byte(out, (char)(0xff80 >> following | point >> 6 * following));
    while (following-- > 0)
        buffer_add_byte(out, (char)(0x80 | (point >> 6 * following & 63)));
}

/* The start of a string or of bytes. */
struct text_object {
    _Alignas(max_align_t) char header[MAX_STRING_HEADER];
    uintptr_t address;
    size_t size; /* that could be read */
};

static bool read_text_object(struct text_object *object, const struct python_layout *layout,
                             uintptr_t address, enum python_type type)
{
    int least = type == PYTHON_STRING ? layout->string.ascii_data : layout->bytes.data;
    *object = (struct text_object){.address = address};
    object->size = safe_read(object->header, address, sizeof object->header);
    return object->size >= (size_t)least && layout->is_object(object->header, type);
}

/* What was copied with the header is from the moment at which the object was alive. */
static bool read_data(char *to, const struct text_object *object, uintptr_t data, size_t size)
{
    size_t offset = data - object->address;
    if (offset > object->size || size > object->size - offset)
        return safe_read(to, data, size) == size;
    memcpy(to, object->header + offset, size);
    return true;
}

/* As UTF-8. Of a long one it keeps the end, which in a path says most. */
static bool add_string(struct buffer *out, const struct python_layout *layout, uintptr_t string)
{
    struct text_object object;
    if (!read_text_object(&object, layout, string, PYTHON_STRING))
        return false;
    const char *header = object.header;
    uint32_t state = (uint32_t)int_in(header, layout->string.state);
    size_t width = (state & layout->string.kind_mask) >> __builtin_ctz(layout->string.kind_mask);
    size_t length = pointer_in(header, layout->string.length);
    if (width != 1 && width != 2 && width != 4)
        return false;
    uintptr_t data = pointer_in(header, layout->string.compact_data);
    if (state & layout->string.compact_mask)
        data =
            string + (uintptr_t)(state & layout->string.ascii_mask ? layout->string.ascii_data
                                                                   : layout->string.compact_data);
    size_t count = MIN(length, MAX_CHARACTERS);
    char characters[4 * MAX_CHARACTERS];
    if (!read_data(characters, &object, data + (length - count) * width, count * width))
        return false;
    for (size_t at = 0; at < count; at++)
        add_character(out, (uint32_t)member(characters, (int)(at * width), width));
    return true;
}

static bool add_bytes(struct buffer *out, const struct python_layout *layout, uintptr_t bytes)
{
    struct text_object object;
    if (!read_text_object(&object, layout, bytes, PYTHON_BYTES))
        return false;
    size_t length = MIN(pointer_in(object.header, layout->bytes.length), MAX_LINE_TABLE);
    if (!buffer_reserve(out, length + 1) ||
        !read_data(out->bytes + out->length, &object, bytes + (uintptr_t)layout->bytes.data,
                   length))
        return false;
    out->length += length;
    return true;
}

static bool read_texts(struct code *code, const struct python_layout *layout, const char *header)
{
    struct buffer *texts = &code->texts;
    if (!add_string(texts, layout, pointer_in(header, layout->code.name)))
        return false;
    size_t function_end = texts->length;
    buffer_add_byte(texts, '\n');
    if (!add_string(texts, layout, pointer_in(header, layout->code.file)))
        return false;
    size_t name_end = texts->length;
    if (!add_bytes(texts, layout, pointer_in(header, layout->code.line_table)) || texts->failed)
        return false;
    code->function = (struct text){texts->bytes, function_end};
    code->file = (struct text){texts->bytes + function_end + 1, name_end - function_end - 1};
    code->name = (struct text){texts->bytes, name_end};
    code->line_table = (struct text){texts->bytes + name_end, texts->length - name_end};
    code->name_hash = hash_text(code->name);
    return true;
}

static struct code code_of_header(const struct python_layout *layout, const char *header)
{
    struct code code = {.first_line = int_in(header, layout->code.first_line),
                        .length = (int64_t)pointer_in(header, layout->code.length),
                        .first_traceable = int_in(header, layout->code.first_traceable),
                        .bytecode_copies = pointer_in(header, layout->code.bytecode_copies),
                        .is_generator = int_in(header, layout->code.flags) & GENERATOR_FLAGS,
                        .is_function = int_in(header, layout->code.flags) & FUNCTION_FLAG};
    const int pointers[] = {layout->code.name, layout->code.file, layout->code.line_table,
                            layout->code.length, layout->code.bytecode_copies};
    code.header_hash = hash_add((uint64_t)code.first_line, int_in(header, layout->code.version));
    for (size_t at = 0; at < COUNT_OF(pointers); at++)
        code.header_hash = hash_add(code.header_hash, (int64_t)pointer_in(header, pointers[at]));
    return code;
}

static bool read_header(char *header, const struct python_layout *layout, uintptr_t address)
{
    size_t size = (size_t)layout->code.header_size;
    return safe_read(header, address, size) == size && layout->is_object(header, PYTHON_CODE);
}

/* The texts are freed with the object, as a module's are once it has been imported. */
static bool is_still_there(const struct code *code, const struct python_layout *layout,
                           uintptr_t address)
{
    _Alignas(max_align_t) char header[MAX_CODE_HEADER];
    return read_header(header, layout, address) &&
           code_of_header(layout, header).header_hash == code->header_hash;
}

static struct code *keep(struct code_cache *cache, uintptr_t address, struct code *fresh)
{
    struct code *kept = cache->size < MAX_SIZE ? malloc(sizeof *kept) : NULL;
    struct code **place = kept ? ARRAY_PUSH(&cache->codes) : NULL;
    if (!place) {
        free(kept);
        buffer_free(&fresh->texts);
        return NULL;
    }
    *kept = *fresh;
    *place = kept;
    cache->size += sizeof *kept + kept->texts.capacity;
    map_put(&cache->positions, address, cache->codes.count);
    return kept;
}

/* A copy is trusted for as long as it has proved right. Where one object has replaced another, the
 * next will soon, and before Python 3.12 its header may well be the same. */
static int64_t trusted_ns(const struct code *code)
{
    int64_t proven_ns = code->read_ns - code->first_read_ns;
    return MIN(code->has_replaced ? proven_ns / 32 : proven_ns + MIN_TRUST_NS, MAX_TRUST_NS);
}

/* Comparing takes a system call for each new frame, and a function that has lasted is rarely freed.
 */
static bool needs_comparing(const struct code *code, int64_t now_ns)
{
    int64_t proven_ns = code->read_ns - code->first_read_ns;
    return !code->is_function || code->has_replaced ||
           now_ns - code->compared_ns > MIN(proven_ns / 8, MAX_UNCOMPARED_NS);
}

struct code *code_cache_get(struct code_cache *cache, const struct python_layout *layout,
                            uintptr_t address, enum code_hint hint, int64_t now_ns)
{
    uint64_t position = map_get(&cache->positions, address);
    struct code *known = position != 0 ? cache->codes.items[position - 1] : NULL;
    bool is_trusted = known && now_ns - known->read_ns <= trusted_ns(known);
    if (is_trusted &&
        (hint == CODE_IS_SAME || (hint == CODE_MAY_DIFFER && !needs_comparing(known, now_ns))))
        return known;
    _Alignas(max_align_t) char header[MAX_CODE_HEADER];
    if (!read_header(header, layout, address))
        return NULL;
    struct code fresh = code_of_header(layout, header);
    bool looks_same = known && known->header_hash == fresh.header_hash;
    if (looks_same)
        known->compared_ns = now_ns;
    if (is_trusted && looks_same)
        return known;
    if (!read_texts(&fresh, layout, header) || !is_still_there(&fresh, layout, address)) {
        buffer_free(&fresh.texts);
        return NULL;
    }
    if (looks_same &&
        hash_text(buffer_text(&known->texts)) == hash_text(buffer_text(&fresh.texts))) {
        buffer_free(&fresh.texts);
        known->read_ns = now_ns;
        return known;
    }
    fresh.has_replaced = known != NULL;
    fresh.first_read_ns = fresh.read_ns = fresh.compared_ns = now_ns;
    return keep(cache, address, &fresh);
}

void code_cache_trim(struct code_cache *cache)
{
    if (cache->size >= FULL_SIZE)
        code_cache_free(cache);
}

void code_cache_free(struct code_cache *cache)
{
    for (size_t at = 0; at < cache->codes.count; at++) {
        buffer_free(&cache->codes.items[at]->texts);
        free(cache->codes.items[at]);
    }
    free((void *)cache->codes.items);
    map_free(&cache->positions);
    *cache = (struct code_cache){0};
}
