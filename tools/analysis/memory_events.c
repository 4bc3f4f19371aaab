#include "analysis/memory_events.h"

#include "base/json_pull.h"

#define MAX_BYTES (INT64_C(1) << 62)
enum { MAX_DEVICES = 1024, MAX_HOLDER_ARGS = 24, STEPS_FOR_GROWTH = 4 };

struct reader {
    struct memory *memory;
    struct threads *threads;
    bool has_failed;
};

static int64_t size_in(const struct trace_event *event, const char *key)
{
    return MIN(MAX(event_integer(event, key, 0), 0), MAX_BYTES);
}

static const struct text *text_in(struct reader *reader, const struct trace_event *event,
                                  const char *key)
{
    struct text text = event_text(event, key);
    const struct text *kept =
        text.length > 0 ? string_table_intern(&reader->threads->strings, text) : NULL;
    reader->has_failed |= text.length > 0 && !kept;
    return kept;
}

static const struct frame *stack_in(struct reader *reader, const struct trace_event *event)
{
    static const struct text root_name = {"", 0};
    struct frame_tree *tree = &reader->threads->frames;
    const struct text *places[] = {text_in(reader, event, PLACE_KEY),
                                   text_in(reader, event, LIBRARY_PLACE_KEY)};
    if (!places[0] && !places[1])
        return NULL;
    if (!reader->memory->root)
        reader->memory->root = frame_tree_add_root(tree, &root_name);
    const struct frame *stack = reader->memory->root;
    for (size_t at = 0; stack && at < COUNT_OF(places); at++)
        stack = places[at] ? frame_tree_find(tree, stack, places[at], FRAMES_FROM_SAMPLES) : stack;
    reader->has_failed |= !stack;
    return stack && stack->shown ? stack : NULL;
}

static uint32_t owner_in(struct reader *reader, const struct trace_event *event, uint32_t device)
{
    static const char *const keys[] = {PLACE_KEY, LIBRARY_PLACE_KEY, MODULE_KEY, OPERATOR_KEY,
                                       PHASE_KEY};
    struct memory *memory = reader->memory;
    uint64_t key = device;
    for (size_t at = 0; at < COUNT_OF(keys); at++)
        key = hash_add(key + 1, (int64_t)hash_text(event_text(event, keys[at])));
    uint64_t position = map_get(&memory->positions, key);
    if (position != 0)
        return (uint32_t)position - 1;
    struct memory_owner *owner = ARRAY_PUSH(&memory->owners);
    reader->has_failed |= !owner || !map_put(&memory->positions, key, memory->owners.count);
    if (owner)
        *owner = (struct memory_owner){device,
                                       stack_in(reader, event),
                                       text_in(reader, event, MODULE_KEY),
                                       text_in(reader, event, OPERATOR_KEY),
                                       text_in(reader, event, PHASE_KEY),
                                       .phase = memory_phase_named(event_text(event, PHASE_KEY))};
    return (uint32_t)memory->owners.count - 1;
}

/* NULL if there are too many, or without memory. */
static struct memory_device *device_in(struct reader *reader, const struct trace_event *event)
{
    struct memory *memory = reader->memory;
    int64_t type = event_integer(event, DEVICE_TYPE_KEY, DEVICE_TYPE_CPU);
    int64_t index = type == DEVICE_TYPE_CPU ? 0 : event_integer(event, DEVICE_ID_KEY, 0);
    ARRAY_EACH (device, &memory->devices)
        if (device->pid == event->pid && device->type == type && device->index == index)
            return device;
    if (memory->devices.count == MAX_DEVICES)
        return NULL;
    uint32_t nobody = owner_in(reader, &(struct trace_event){0}, (uint32_t)memory->devices.count);
    struct memory_device *added = reader->has_failed ? NULL : ARRAY_PUSH(&memory->devices);
    if (added)
        *added = (struct memory_device){event->pid, type, index, nobody, .peak_owner = nobody};
    reader->has_failed |= !added;
    return added;
}

static void add_point(struct reader *reader, memory_series *series, int64_t time_ns, int64_t bytes)
{
    struct memory_point *point = bytes > 0 ? ARRAY_PUSH(series) : NULL;
    if (point)
        *point = (struct memory_point){time_ns, bytes};
    reader->has_failed |= bytes > 0 && !point;
}

static enum memory_kind told_kind(const struct trace_event *event)
{
    enum memory_kind kind = memory_kind_named(event_text(event, KIND_KEY));
    return (int)kind < TOLD_KINDS ? kind : MEMORY_UNKNOWN;
}

static void add_change(struct reader *reader, const struct trace_event *event,
                       enum change_type type)
{
    struct memory *memory = reader->memory;
    struct memory_device *device = memory->is_snapshot ? NULL : device_in(reader, event);
    if (!device || memory->changes.count == NO_CHANGE - 1)
        return;
    int64_t bytes = MAX(MIN(event_integer(event, BYTES_KEY, 0), MAX_BYTES), -MAX_BYTES);
    type = type == CHANGE_ALLOCATION && bytes < 0 ? CHANGE_FREE : type;
    bool has_owner = type == CHANGE_ALLOCATION || type == CHANGE_FAILURE;
    struct memory_change change = {
        event->start_ns,
        (uint64_t)event_integer(event, ADDRESS_KEY, 0),
        bytes < 0 ? -bytes : bytes,
        size_in(event, type == CHANGE_EARLIER ? UNCOUNTED_KEY : ALLOCATED_KEY),
        has_owner ? owner_in(reader, event, (uint32_t)(device - memory->devices.items))
                  : device->nobody,
        type,
        told_kind(event),
        .ended_by = (uint32_t)memory->changes.count};
    device->limit = MAX(device->limit, size_in(event, LIMIT_KEY));
    if (type == CHANGE_ALLOCATION)
        add_point(reader, &device->heap, event->start_ns, size_in(event, HEAP_KEY));
    struct memory_change *added = ARRAY_PUSH(&memory->changes);
    if (added)
        *added = change;
    reader->has_failed |= !added;
}

/* So that a snapshot's objects are read as events are. */
static struct trace_event read_object(struct reader *reader, struct json *json,
                                      struct trace_arg args[MAX_HOLDER_ARGS])
{
    struct string_table *strings = &reader->threads->strings;
    struct trace_event event = {.args = args};
    for (json_enter_object(json); json_next_key(json);) {
        const struct text *key = string_table_intern(strings, json_key(json));
        enum json_type type = json_peek(json);
        if (!key || event.arg_count == MAX_HOLDER_ARGS ||
            (type != JSON_NUMBER && type != JSON_STRING)) {
            json_skip(json);
        } else if (type == JSON_NUMBER) {
            args[event.arg_count++] =
                (struct trace_arg){*key, SIDETRACE_ARG_INT, .integer = json_integer(json)};
        } else {
            const struct text *text = string_table_intern(strings, json_string(json));
            args[event.arg_count++] =
                (struct trace_arg){*key, SIDETRACE_ARG_TEXT, .text = text ? *text : TEXT("")};
        }
    }
    return event;
}

/* Its blocks are from several steps, up to now. So are those of a full queue, but its device does
 * not grow. */
static int64_t growth_of_holder(const struct trace_event *holder,
                                const struct memory_device *device)
{
    int64_t steps = size_in(holder, "Steps");
    int64_t oldest = size_in(holder, "Oldest age");
    int64_t newest = size_in(holder, "Newest age");
    if (steps < STEPS_FOR_GROWTH || oldest <= newest || newest / 2 > oldest / steps + 1)
        return 0;
    int64_t growth =
        MAX(size_in(holder, BYTES_KEY) - size_in(holder, "Oldest bytes"), 0) / (oldest - newest);
    return device->recent_growth >= growth / 2 ? growth : 0;
}

static enum memory_kind kind_of_holder(const struct trace_event *holder, enum memory_phase phase)
{
    static const enum memory_kind kinds[MEMORY_PHASES] = {
        MEMORY_KEPT, MEMORY_TEMPORARIES, MEMORY_ACTIVATIONS, MEMORY_GRADIENTS, MEMORY_TEMPORARIES};
    return told_kind(holder) != MEMORY_UNKNOWN ? told_kind(holder)
           : size_in(holder, "Oldest age") > 1 ? MEMORY_KEPT
                                               : kinds[phase];
}

static void add_holder(struct reader *reader, struct memory_holder holder)
{
    struct memory_holder *added = ARRAY_PUSH(&reader->memory->holders);
    if (added)
        *added = holder;
    reader->has_failed |= !added;
}

static void read_holder(struct reader *reader, struct json *json, struct text key)
{
    struct memory *memory = reader->memory;
    struct trace_arg args[MAX_HOLDER_ARGS];
    struct trace_event object = read_object(reader, json, args);
    struct memory_device *device = json->error ? NULL : device_in(reader, &object);
    uint32_t owner =
        device ? owner_in(reader, &object, (uint32_t)(device - memory->devices.items)) : 0;
    if (!device || reader->has_failed)
        return;
    int64_t bytes = size_in(&object, BYTES_KEY);
    if (text_is(key, "devices")) {
        device->limit = size_in(&object, LIMIT_KEY);
        device->recent_growth = size_in(&object, "Recent growth");
        device->peak.bytes = size_in(&object, ALLOCATED_KEY);
        add_holder(reader,
                   (struct memory_holder){owner, MEMORY_UNLISTED, size_in(&object, "Unlisted")});
    } else if (text_is(key, "holders")) {
        struct memory_owner *made = &memory->owners.items[owner];
        int64_t growth = growth_of_holder(&object, device);
        enum memory_kind kind = growth > 0 ? MEMORY_KEPT : kind_of_holder(&object, made->phase);
        add_to(&made->growth, growth);
        add_holder(reader, (struct memory_holder){owner, kind, bytes});
    } else {
        device->request = (struct memory_request){bytes, owner, text_is(key, "failed")};
    }
}

static void read_holders(struct reader *reader, struct text value)
{
    /* They tell of the whole job, and events only of its end. */
    struct memory *memory = reader->memory;
    memory_series resident = memory->resident;
    bool keeps_changes = memory->keeps_changes;
    memory->resident = (memory_series){0};
    memory_free(memory);
    *memory =
        (struct memory){.keeps_changes = keeps_changes, .is_snapshot = true, .resident = resident};
    struct json json;
    json_open_text(&json, value);
    for (json_enter_object(&json); json_next_key(&json);) {
        char key[16];
        copy_text(key, sizeof key, json_key(&json));
        if (strcmp(key, "failed") == 0 || strcmp(key, "newest") == 0)
            read_holder(reader, &json, text_of(key));
        else if (strcmp(key, "devices") != 0 && strcmp(key, "holders") != 0)
            json_skip(&json);
        else
            for (json_enter_array(&json); json_next_item(&json);)
                read_holder(reader, &json, text_of(key));
    }
    json_close(&json);
}

int memory_add(struct memory *memory, struct threads *threads, const struct trace_event *event)
{
    static const char *const names[] = {[CHANGE_ALLOCATION] = MEMORY_EVENT,
                                        [CHANGE_KIND] = KIND_EVENT,
                                        [CHANGE_EARLIER] = EARLIER_EVENT,
                                        [CHANGE_FAILURE] = FAILURE_EVENT};
    struct reader reader = {memory, .threads = threads};
    for (size_t type = 0; event->kind == EVENT_INSTANT && type < COUNT_OF(names); type++)
        if (names[type] && text_is(event->name, names[type]))
            add_change(&reader, event, type);
    if (event->kind == EVENT_METADATA && text_is(event->name, HOLDERS_KEY) &&
        event->arg_count == 1 && event->args->type == SIDETRACE_ARG_JSON)
        read_holders(&reader, event->args->text);
    if (event->kind == EVENT_SPAN && text_starts(event->name, STEP_NAME_PREFIX))
        add_point(&reader, &memory->resident, interval_of_event(event).end_ns,
                  size_in(event, RESIDENT_KEY));
    return reader.has_failed ? -ENOMEM : 0;
}

void memory_free(struct memory *memory)
{
    ARRAY_EACH (device, &memory->devices) {
        free(device->heap.items);
        free(device->chart);
    }
    free(memory->devices.items);
    free(memory->owners.items);
    map_free(&memory->positions);
    free(memory->changes.items);
    free(memory->holders.items);
    free(memory->resident.items);
    *memory = (struct memory){0};
}
