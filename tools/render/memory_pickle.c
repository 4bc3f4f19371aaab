/* Each block that is live at the end is a segment of its own, since no trace has the allocator's.
 */
#include "render/memory_pickle.h"

#include "base/escape.h"

/* The instructions of pickle's protocol 4 that are needed. */
#define PROTOCOL_4 "\x80\x04"
#define BEGIN_DICT "}("
#define END_DICT "u"
#define BEGIN_LIST "]("
#define END_LIST "e"
#define STOP "."
enum { LONG = 0x8a, UNICODE = 'X', PUT = 'r', GET = 'j' };

/* For blocks whose addresses are not known. No process has these. */
#define MADE_UP_ADDRESSES (UINT64_C(1) << 52)
enum { MAX_GPUS = 128 };

struct pickler {
    struct buffer *out;
    const struct memory *memory;
    struct map memo; /* from a hash of what has been written to its number plus one */
    uint64_t next_address;
};

static void add_word(struct buffer *out, int instruction, uint32_t word)
{
    buffer_add_byte(out, (char)instruction);
    buffer_add(out, &word, sizeof word);
}

/* If it was written before, this refers to that. */
static bool recall(struct pickler *pickler, uint64_t key)
{
    uint64_t known = map_get(&pickler->memo, key);
    if (known != 0)
        add_word(pickler->out, GET, (uint32_t)known - 1);
    return known != 0;
}

static void remember(struct pickler *pickler, uint64_t key)
{
    add_word(pickler->out, PUT, (uint32_t)pickler->memo.count);
    pickler->out->failed |= !map_put(&pickler->memo, key, pickler->memo.count + 1);
}

static void add_text(struct pickler *pickler, struct text text)
{
    if (recall(pickler, hash_text(text)))
        return;
    struct buffer valid = {0};
    utf8_add_text(&valid, text);
    add_word(pickler->out, UNICODE, (uint32_t)valid.length);
    buffer_add(pickler->out, valid.bytes, valid.length);
    pickler->out->failed |= valid.failed;
    buffer_free(&valid);
    remember(pickler, hash_text(text));
}

static void add_text_item(struct pickler *pickler, const char *key, struct text value)
{
    add_text(pickler, text_of(key));
    add_text(pickler, value);
}

static void add_number_item(struct pickler *pickler, const char *key, int64_t value)
{
    add_text(pickler, text_of(key));
    buffer_add(pickler->out, (char[]){(char)LONG, sizeof value}, 2);
    buffer_add(pickler->out, &value, sizeof value);
}

static void add_frame(struct pickler *pickler, struct code_place place)
{
    buffer_add_string(pickler->out, BEGIN_DICT);
    add_text_item(pickler, "name", place.function);
    add_text_item(pickler, "filename", place.file);
    add_number_item(pickler, "line", place.line);
    buffer_add_string(pickler->out, END_DICT);
}

/* Innermost first. */
static void add_frames(struct pickler *pickler, uint32_t position, enum memory_kind kind)
{
    const struct memory_owner *owner = &pickler->memory->owners.items[position];
    uint64_t key = hash_add(position + 1, kind);
    add_text(pickler, TEXT("frames"));
    if (recall(pickler, key))
        return;
    buffer_add_string(pickler->out, BEGIN_LIST);
    if (owner->operator_name)
        add_frame(pickler, (struct code_place){*owner->operator_name, TEXT("<operator>"), 0});
    if (owner->module)
        add_frame(pickler, (struct code_place){*owner->module, TEXT("<module>"), 0});
    for (const struct frame *frame = owner->stack; frame && frame->caller; frame = frame->caller)
        add_frame(pickler, frame->place);
    if (kind != MEMORY_UNKNOWN)
        add_frame(pickler, (struct code_place){text_of(memory_kind_name(kind)), TEXT("<kind>"), 0});
    buffer_add_string(pickler->out, END_LIST);
    remember(pickler, key);
}

static void add_entry(struct pickler *pickler, const char *action,
                      const struct memory_change *block, int64_t time_ns)
{
    buffer_add_string(pickler->out, BEGIN_DICT);
    add_text_item(pickler, "action", text_of(action));
    add_number_item(pickler, block->type == CHANGE_FAILURE ? "device_free" : "addr",
                    block->type == CHANGE_FAILURE ? block->total : (int64_t)block->address);
    add_number_item(pickler, "size", block->bytes);
    add_number_item(pickler, "stream", 0);
    add_number_item(pickler, "time_us", time_ns / MICROSECOND);
    add_frames(pickler, block->owner, block->kind);
    buffer_add_string(pickler->out, END_DICT);
}

static void add_segment(struct pickler *pickler, size_t number, const struct memory_change *block)
{
    if (block->bytes <= 0)
        return;
    int64_t address = (int64_t)(block->address != 0 ? block->address : pickler->next_address);
    pickler->next_address += block->address != 0 ? 0 : (uint64_t)block->bytes;
    buffer_add_string(pickler->out, BEGIN_DICT);
    add_number_item(pickler, "device", (int64_t)number);
    add_number_item(pickler, "address", address);
    add_number_item(pickler, "stream", 0);
    add_text_item(pickler, "segment_type", block->bytes > MIB ? TEXT("large") : TEXT("small"));
    static const char *const sizes[] = {"total_size", "allocated_size", "active_size",
                                        "requested_size"};
    for (size_t at = 0; at < COUNT_OF(sizes); at++)
        add_number_item(pickler, sizes[at], block->bytes);
    add_text(pickler, TEXT("blocks"));
    buffer_add_string(pickler->out, BEGIN_LIST BEGIN_DICT);
    add_number_item(pickler, "address", address);
    add_number_item(pickler, "size", block->bytes);
    add_number_item(pickler, "requested_size", block->bytes);
    add_text_item(pickler, "state", TEXT("active_allocated"));
    add_frames(pickler, block->owner, block->kind);
    buffer_add_string(pickler->out, END_DICT END_LIST END_DICT);
}

/* A GPU keeps its index, and the others come after the last. */
static size_t number_of(const struct memory *memory, size_t position)
{
    size_t gpus = 0;
    size_t others = 0;
    for (size_t at = 0; at < memory->devices.count; at++) {
        const struct memory_device *device = &memory->devices.items[at];
        bool is_gpu = device->type == DEVICE_TYPE_CUDA && (uint64_t)device->index < MAX_GPUS;
        if (is_gpu && at == position)
            return (size_t)device->index;
        gpus = is_gpu ? MAX(gpus, (size_t)device->index + 1) : gpus;
        others += !is_gpu && at < position;
    }
    return gpus + others;
}

static void add_segments(struct pickler *pickler, uint32_t position)
{
    const struct memory *memory = pickler->memory;
    const struct memory_device *device = &memory->devices.items[position];
    size_t number = number_of(memory, position);
    for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
        add_segment(pickler, number,
                    &(struct memory_change){.bytes = device->nameless_at_end[kind],
                                            .owner = device->nobody,
                                            .kind = kind});
    ARRAY_EACH (holder, &memory->holders)
        if (memory->owners.items[holder->owner].device == position)
            add_segment(pickler, number,
                        &(struct memory_change){
                            .bytes = holder->bytes, .owner = holder->owner, .kind = holder->kind});
    ARRAY_EACH (change, &memory->changes)
        if (change->type == CHANGE_ALLOCATION && change->ended_by == NO_CHANGE &&
            memory->owners.items[change->owner].device == position)
            add_segment(pickler, number, change);
}

static void add_trace(struct pickler *pickler, uint32_t position)
{
    const struct memory *memory = pickler->memory;
    const struct memory_device *device = &memory->devices.items[position];
    ARRAY_EACH (change, &memory->changes) {
        if (memory->owners.items[change->owner].device != position)
            continue;
        const struct memory_change *freed = change->ends != NO_CHANGE
                                                ? &memory->changes.items[change->ends]
                                            : change->type == CHANGE_FREE ? change
                                                                          : NULL;
        if (freed) {
            add_entry(pickler, "free_requested", freed, change->time_ns);
            add_entry(pickler, "free_completed", freed, change->time_ns);
        }
        struct memory_change entry = *change;
        entry.total = MAX(device->limit - change->total, 0);
        if (change->type == CHANGE_ALLOCATION || change->type == CHANGE_FAILURE)
            add_entry(pickler, change->type == CHANGE_FAILURE ? "oom" : "alloc", &entry,
                      change->time_ns);
    }
    if (memory->is_snapshot && device->request.has_failed)
        add_entry(pickler, "oom",
                  &(struct memory_change){.bytes = device->request.bytes,
                                          .total = MAX(device->limit - device->peak.bytes, 0),
                                          .owner = device->request.owner,
                                          .type = CHANGE_FAILURE},
                  0);
}

void memory_add_pickle(struct buffer *out, const struct memory *memory)
{
    struct pickler pickler = {out, memory, .next_address = MADE_UP_ADDRESSES};
    size_t numbers = 0;
    buffer_add_string(out, PROTOCOL_4 BEGIN_DICT);
    add_text(&pickler, TEXT("segments"));
    buffer_add_string(out, BEGIN_LIST);
    for (uint32_t at = 0; at < memory->devices.count; at++) {
        add_segments(&pickler, at);
        numbers = MAX(numbers, number_of(memory, at) + 1);
    }
    buffer_add_string(out, END_LIST);
    add_text(&pickler, TEXT("device_traces"));
    buffer_add_string(out, BEGIN_LIST);
    for (size_t number = 0; number < numbers; number++) {
        buffer_add_string(out, BEGIN_LIST);
        for (uint32_t at = 0; at < memory->devices.count; at++)
            if (number_of(memory, at) == number)
                add_trace(&pickler, at);
        buffer_add_string(out, END_LIST);
    }
    buffer_add_string(out, END_LIST END_DICT STOP);
    map_free(&pickler.memo);
}
