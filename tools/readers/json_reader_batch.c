#include "readers/json_reader_batch.h"

/* As in an object's traceEvents. A bare array allows one more level, which is left to the pass. */
enum { EVENT_DEPTH = 2 };
enum { CLAIM_SIZE = 16 * KIB };

/* A run is one of these, and then its events. Offsets count from the start of the piece. */
struct run {
    uint32_t start;
    uint32_t end;
    uint64_t size; /* with its events */
};

/* Its arguments follow it, and then its category, its name and the arguments' strings. */
struct record {
    uint32_t end;
    uint32_t size;
    uint32_t category_length;
    uint32_t name_length;
    uint32_t arg_count;
    char phase;
    bool has_time;
    bool has_local_id;
    bool has_flow_in;
    bool has_flow_out;
    bool is_clipped;
    bool is_unfinished;
    int64_t pid;
    int64_t tid;
    int64_t start_ns;
    int64_t duration_ns;
    int64_t id;
    int64_t flow_id;
};

/* The pass's processor may still cache the last records that lay here. One large write takes the
 * memory back at once, where each small one would stall. */
static void claim_memory(struct json_batch *batch, size_t size)
{
    if (batch->length + size <= batch->claimed)
        return;
    size_t length = MIN(size + CLAIM_SIZE, batch->capacity - batch->length);
    memset(batch->records + batch->length, 0, length);
    batch->claimed = batch->length + length;
}

static bool add_record(struct json_batch *batch, struct json_entry *entry, uint32_t end)
{
    const struct trace_event *event = &entry->event;
    size_t size = sizeof(struct record) + event->arg_count * sizeof *event->args +
                  event->category.length + event->name.length + entry->args.strings.length;
    size = (size + _Alignof(struct record) - 1) & -_Alignof(struct record);
    if (size > batch->capacity - batch->length)
        return false;
    claim_memory(batch, size);
    struct record *record = (struct record *)(batch->records + batch->length);
    batch->length += size;
    *record = (struct record){end,
                              (uint32_t)size,
                              (uint32_t)event->category.length,
                              (uint32_t)event->name.length,
                              (uint32_t)event->arg_count,
                              entry->phase,
                              entry->has_time,
                              entry->has_local_id,
                              entry->has_flow_in,
                              entry->has_flow_out,
                              event->is_clipped,
                              event->is_unfinished,
                              event->pid,
                              event->tid,
                              event->start_ns,
                              event->duration_ns,
                              event->id,
                              entry->flow_id};
    struct trace_arg *args = (struct trace_arg *)(record + 1);
    char *strings = mempcpy(args + event->arg_count, event->category.bytes, event->category.length);
    strings = mempcpy(strings, event->name.bytes, event->name.length);
    if (event->arg_count > 0)
        arg_list_export(&entry->args, args, strings);
    return true;
}

/* The next `{` that follows `},`, or NULL. */
static const char *guess_event(const char *at, const char *end)
{
    while ((at = memchr(at, '}', (size_t)(end - at)))) {
        at = json_skip_spaces(at + 1, end);
        if (at == end || *at != ',')
            continue;
        at = json_skip_spaces(at + 1, end);
        if (at != end && *at == '{')
            return at;
    }
    return NULL;
}

/* Titles are numbered, and damage is noted, in the order of the file. */
static bool needs_the_pass(const struct json *json, const struct json_entry *entry)
{
    bool needs = json->error || entry->has_met_title;
    for (size_t kind = 0; kind < JSON_DAMAGE_KINDS; kind++)
        needs |= json->has_damage[kind];
    return needs;
}

/* Gives where to look for the next run, or NULL if the batch is full. */
static const char *add_run(struct json_batch *batch, struct text piece, const char *start,
                           struct json_entry *entry)
{
    size_t first = batch->length;
    if (sizeof(struct run) > batch->capacity - first)
        return NULL;
    batch->length += sizeof(struct run);
    struct json json;
    json_open_text(&json, piece);
    json.at = start;
    json.depth = EVENT_DEPTH;
    json.is_lenient = true;
    uint32_t end = 0;
    bool fits = true;
    do {
        json.at = json_skip_spaces(json.at, json.end);
        json_entry_read(entry, &json);
        if (needs_the_pass(&json, entry))
            break;
        fits =
            json_entry_is_skipped(entry) || add_record(batch, entry, (uint32_t)json_offset(&json));
        end = fits ? (uint32_t)json_offset(&json) : end;
    } while (fits && json_next_item(&json));
    buffer_free(&json.scratch);
    *(struct run *)(batch->records + first) =
        (struct run){(uint32_t)(start - piece.bytes), end, batch->length - first};
    if (end == 0)
        batch->length = first;
    /* One byte back is the brace that ends an event which was left to the pass. */
    const char *stop = piece.bytes + (json.error ? json.error_offset : json_offset(&json)) - 1;
    return fits ? MAX(stop, start + 1) : NULL;
}

void json_batch_fill(struct json_batch *batch, struct text piece, struct json_entry *entry)
{
    const char *end = piece.bytes + piece.length;
    for (const char *at = piece.bytes; at && (at = guess_event(at, end));)
        at = add_run(batch, piece, at, entry);
}

bool json_batch_seek(struct json_batch *batch, struct text piece, const struct json *json)
{
    while (batch->taken < batch->length) {
        const struct run *run = (const struct run *)(batch->records + batch->taken);
        if (piece.bytes + run->start > json->at)
            return false;
        batch->run = batch->taken;
        batch->next = batch->taken + sizeof *run;
        batch->taken += run->size;
        if (piece.bytes + run->start == json->at)
            return true;
    }
    return false;
}

bool json_batch_take(struct json_batch *batch, struct text piece, struct json *json,
                     struct json_entry *entry)
{
    if (batch->next == batch->taken) {
        json->at = piece.bytes + ((const struct run *)(batch->records + batch->run))->end;
        return false;
    }
    const struct record *record = (const struct record *)(batch->records + batch->next);
    const struct trace_arg *args = (const struct trace_arg *)(record + 1);
    const char *strings = (const char *)(args + record->arg_count);
    __builtin_prefetch((const char *)record + 1024); /* another core wrote them */
    __builtin_prefetch((const char *)record + 1088);
    batch->next += record->size;
    json->at = piece.bytes + record->end;
    json_entry_clear(entry);
    entry->phase = record->phase;
    entry->has_time = record->has_time;
    entry->flow_id = record->flow_id;
    entry->has_local_id = record->has_local_id;
    entry->has_flow_in = record->has_flow_in;
    entry->has_flow_out = record->has_flow_out;
    struct trace_event *event = &entry->event;
    event->category = (struct text){strings, record->category_length};
    event->name = (struct text){strings + record->category_length, record->name_length};
    event->pid = record->pid;
    event->tid = record->tid;
    event->start_ns = record->start_ns;
    event->duration_ns = record->duration_ns;
    event->id = record->id;
    event->is_clipped = record->is_clipped;
    event->is_unfinished = record->is_unfinished;
    event->args = args;
    event->arg_count = record->arg_count;
    return true;
}
