#include "capture/sink.h"

#include <stdlib.h>

#include "capture/sink_private.h"
#include "record/clock.h"
#include "record/names.h"
#include "record/packed_args.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "sidetrace_private.h"

/* Far beyond real losses, and small enough that no sum of counts overflows. */
#define MAX_LOST (INT64_C(1) << 48)
/* Of struct sidetrace_device_work as it was first released. */
#define FIRST_WORK_SIZE (offsetof(struct sidetrace_device_work, arg_count) + sizeof(size_t))

_Static_assert(SIDETRACE_MAX_DEVICES == RECORD_MAX_DEVICES &&
                   SIDETRACE_WORK_ANNOTATED == WORK_ANNOTATED,
               "the public values are recorded as they are");

void sink_init(struct sidetrace_sink *sink, struct pool *pool, struct window *window)
{
    *sink = (struct sidetrace_sink){.lock = LOCK_INIT(LOCK_SINK),
                                    .pool = pool,
                                    .owner = pool,
                                    .window = window,
                                    .began_ticks = clock_ticks(),
                                    .fork_depth = fork_depth()};
}

void sink_close(struct sidetrace_sink *sink)
{
    HOLD(&sink->lock);
    appender_seal(&sink->appender);
    appender_seal(&sink->sample_appender);
    sink->pool = NULL;
}

/* A forked child must not touch the lock, which it may have inherited held. */
static bool is_inherited(const struct sidetrace_sink *sink)
{
    return sink->fork_depth != fork_depth();
}

/* Under the lock. False once the sink is closed. */
static bool attach_appender(struct sidetrace_sink *sink, struct appender *appender)
{
    if (sink->pool && !appender->pool) {
        appender_attach(appender, sink->pool, false);
        appender->thread.is_sink = true;
    }
    return sink->pool != NULL;
}

static bool attach(struct sidetrace_sink *sink)
{
    return attach_appender(sink, &sink->appender);
}

static int append(struct sidetrace_sink *sink, const struct record_draft *draft)
{
    /* Its records have times of their own, so they share one reading of the clock. */
    return appender_add(&sink->appender, draft, sink->began_ticks) ? 0 : -ENOBUFS;
}

static int add_if_in_window(struct sidetrace_sink *sink, const struct record_draft *draft,
                            int64_t time_ns)
{
    if (is_inherited(sink))
        return -ERANGE;
    HOLD(&sink->lock);
    return attach(sink) && window_covers(sink->window, time_ns) ? append(sink, draft) : -ERANGE;
}

static bool is_one_of(uint64_t activity, uint64_t group)
{
    return (activity & group) != 0 && (activity & (activity - 1)) == 0;
}

static bool has_valid_args(const struct record_draft *draft)
{
    if (draft->arg_count > RECORD_MAX_ARGS - draft->field_count ||
        (draft->arg_count > 0 && !draft->args))
        return false;
    for (size_t at = 0; at < draft->arg_count; at++)
        if ((unsigned)draft->args[at].type > ARG_LAST_TYPE)
            return false;
    return true;
}

int sidetrace_sink_span(sidetrace_sink *sink, const struct sidetrace_timed_span *span)
{
    struct sidetrace_timed_span whole;
    if (!sink || !span || !copy_sized(&whole, sizeof whole, span, span->size))
        return -EINVAL;
    if (!whole.name || whole.end_ns < whole.start_ns || !is_one_of(whole.activity, SIDETRACE_ALL))
        return -EINVAL;
    struct text row = names_text(whole.row);
    struct sidetrace_arg fields[TIMED_FIELDS] = {
        [TIMED_START_NS] = record_field(whole.start_ns),
        [TIMED_END_NS] = record_field(whole.end_ns),
        [TIMED_ROW] = {.type = SIDETRACE_ARG_TEXT, .value.text = row.bytes, .length = row.length},
    };
    struct record_draft draft = {.kind = RECORD_TIMED,
                                 .activity = (unsigned)__builtin_ctzll(whole.activity),
                                 .name = text_of(whole.name),
                                 .fields = fields,
                                 .field_count = COUNT_OF(fields),
                                 .args = whole.args,
                                 .arg_count = whole.arg_count};
    return add_if_in_window(sink, &draft, whole.start_ns);
}

int sidetrace_sink_counter(sidetrace_sink *sink, const struct sidetrace_timed_counter *counter)
{
    struct sidetrace_timed_counter whole;
    if (!sink || !counter || !copy_sized(&whole, sizeof whole, counter, counter->size))
        return -EINVAL;
    if (!whole.name || whole.arg_count == 0 || !is_one_of(whole.activity, SIDETRACE_ALL))
        return -EINVAL;
    struct sidetrace_arg time = record_field(whole.time_ns);
    struct record_draft draft = {.kind = RECORD_TIMED_COUNTER,
                                 .activity = (unsigned)__builtin_ctzll(whole.activity),
                                 .name = text_of(whole.name),
                                 .fields = &time,
                                 .field_count = TIMED_COUNTER_FIELDS,
                                 .args = whole.args,
                                 .arg_count = whole.arg_count};
    if (!has_valid_args(&draft))
        return -EINVAL;
    for (size_t at = 0; at < whole.arg_count; at++)
        if (whole.args[at].type != SIDETRACE_ARG_INT && whole.args[at].type != SIDETRACE_ARG_DOUBLE)
            return -EINVAL;
    return add_if_in_window(sink, &draft, whole.time_ns);
}

static bool is_taken_property(struct text key)
{
    return text_is(key, "id") || text_is(key, "name") || text_is(key, "clockShiftNs");
}

int sidetrace_sink_device(sidetrace_sink *sink, const struct sidetrace_device *device)
{
    struct sidetrace_device whole;
    if (!sink || !device || !copy_sized(&whole, sizeof whole, device, device->size))
        return -EINVAL;
    if (!whole.name || whole.index >= SIDETRACE_MAX_DEVICES)
        return -EINVAL;
    struct sidetrace_arg index = record_field(whole.index);
    struct record_draft draft = {.kind = RECORD_DEVICE,
                                 .name = text_of(whole.name),
                                 .fields = &index,
                                 .field_count = DEVICE_FIELDS,
                                 .args = whole.properties,
                                 .arg_count = whole.property_count};
    if (!has_valid_args(&draft))
        return -EINVAL;
    for (size_t at = 0; at < whole.property_count; at++)
        if (is_taken_property(names_text(whole.properties[at].key)))
            return -EINVAL;
    if (is_inherited(sink))
        return -ERANGE;
    HOLD(&sink->lock);
    if (!attach(sink))
        return -ERANGE;
    int err = append(sink, &draft);
    if (err)
        appender_count_drop(&sink->appender); /* which by itself counts only events */
    return err;
}

/* The journal's reader takes anything else for damage. */
static inline bool is_valid_work(const struct sidetrace_device_work *work)
{
    return is_one_of(work->activity, SIDETRACE_GPU) && work->flags <= SIDETRACE_WORK_ANNOTATED &&
           work->start_ns > 0 && work->end_ns >= work->start_ns &&
           work->end_ns - work->start_ns <= WORK_MAX_DURATION_NS &&
           (uint64_t)work->device < SIDETRACE_MAX_DEVICES &&
           (uint64_t)work->stream + 1 <= UINT64_C(1) << 32;
}

static inline void put_work_fields(struct slot *fields, const struct sidetrace_device_work *work)
{
    fields[WORK_START_NS] = slot_of_field(work->start_ns);
    fields[WORK_DURATION_NS] = slot_of_field(work->end_ns - work->start_ns);
    fields[WORK_DEVICE] = slot_of_field(work->device);
    fields[WORK_STREAM] = slot_of_field(work->stream);
    fields[WORK_CORRELATION] = slot_of_field((int64_t)work->correlation);
    fields[WORK_FLAGS] = slot_of_field(work->flags);
}

__attribute__((noinline)) static int add_work_slowly(struct sidetrace_sink *sink,
                                                     const struct sidetrace_device_work *work)
{
    struct slot slots[WORK_FIELDS];
    struct sidetrace_arg fields[WORK_FIELDS];
    put_work_fields(slots, work);
    for (size_t field = 0; field < WORK_FIELDS; field++)
        fields[field] = record_field((int64_t)slots[field].value);
    struct record_draft draft = {.kind = RECORD_WORK,
                                 .activity = (unsigned)__builtin_ctzll(work->activity),
                                 .interned_name = work->interned_name,
                                 .fields = fields,
                                 .field_count = COUNT_OF(fields),
                                 .args = work->args,
                                 .arg_count = work->arg_count};
    if ((work->interned_name == 0 && !work->name) || !has_valid_args(&draft))
        return -EINVAL;
    if (work->interned_name == 0)
        draft.name = text_of(work->name);
    const sidetrace_packed_args *packed = work->packed_args;
    struct sidetrace_arg args[RECORD_MAX_ARGS];
    if (packed) {
        draft.args = memcpy(args, packed->args, packed->count * sizeof *args);
        draft.arg_count += packed->count;
        if (draft.arg_count > RECORD_MAX_ARGS - WORK_FIELDS)
            return -EINVAL;
        for (size_t at = 0; at < work->arg_count; at++)
            args[packed->count + at] = work->args[at];
    }
    return append(sink, &draft);
}

/* In one pass, for the usual item: its name is interned and its strings are all packed. False for
 * any other, and if the pool is empty. */
static inline bool add_work_quickly(struct sidetrace_sink *sink,
                                    const struct sidetrace_device_work *work)
{
    enum { MAX_SLOTS = 64 };
    const sidetrace_packed_args *packed = work->packed_args;
    size_t packed_slots = packed ? packed->slot_count : 0;
    size_t count = work->arg_count;
    size_t size = 1 + WORK_FIELDS + packed_slots + count;
    if (work->interned_name == 0 || (packed_slots | count) >= MAX_SLOTS ||
        (count > 0 && !work->args))
        return false;
    size_t room = size + SLOTS_KEPT_FOR_ENDS;
    if (UNLIKELY(!appender_has_room(&sink->appender, room)) &&
        (room > sink->pool->chunk_slots || !appender_next_chunk(&sink->appender)))
        return false;
    struct slot *head = appender_next(&sink->appender);
    struct slot *args = head + 1 + WORK_FIELDS;
    for (size_t at = 0; at < count; at++) {
        const struct sidetrace_arg *arg = &work->args[at];
        if (UNLIKELY(arg->key == 0 || (unsigned)arg->type > ARG_LAST_TYPE ||
                     arg_is_text(arg->type)))
            return false;
        args[packed_slots + at] = slot_of_arg(arg);
    }
    *head = (struct slot){sink->began_ticks, work->interned_name, RECORD_WORK,
                          (uint8_t)__builtin_ctzll(work->activity), (uint16_t)(size - 1)};
    put_work_fields(head + 1, work);
    if (packed)
        memcpy(args, packed->slots, packed_slots * sizeof *args);
    appender_publish(&sink->appender, size);
    return true;
}

static inline int add_work(struct sidetrace_sink *sink, const struct sidetrace_device_work *work)
{
    if (UNLIKELY(!is_valid_work(work)))
        return -EINVAL;
    return add_work_quickly(sink, work) ? 0 : add_work_slowly(sink, work);
}

int sidetrace_sink_work(sidetrace_sink *sink, const struct sidetrace_device_work *work,
                        size_t count)
{
    if (!sink || (count > 0 && (!work || work->size < FIRST_WORK_SIZE)))
        return -EINVAL;
    if (count == 0)
        return 0;
    if (is_inherited(sink))
        return -ERANGE;
    HOLD(&sink->lock);
    if (!attach(sink))
        return -ERANGE;
    int first_error = 0;
    size_t size = work->size;
    for (const char *at = (const char *)work; count > 0; count--, at += size) {
        const struct sidetrace_device_work *item = (const void *)at;
        struct sidetrace_device_work whole;
        if (UNLIKELY(size != sizeof whole))
            item = copy_sized(&whole, sizeof whole, item, size) ? &whole : NULL;
        int err = item ? add_work(sink, item) : -EINVAL;
        if (UNLIKELY(err != 0) && first_error == 0)
            first_error = err;
    }
    return first_error;
}

int sidetrace_sink_lost(sidetrace_sink *sink, int64_t count)
{
    if (!sink || count < 0)
        return -EINVAL;
    if (is_inherited(sink))
        return -ERANGE;
    HOLD(&sink->lock);
    if (!sink->pool)
        return -ERANGE;
    count = MIN(count, MAX_LOST - sink->lost);
    sink->lost += count;
    atomic_fetch_add_explicit(&sink->pool->dropped, count, memory_order_relaxed);
    return 0;
}

int sidetrace_sink_window(sidetrace_sink *sink, int64_t *opened_ns, int64_t *closed_ns)
{
    if (!sink || !opened_ns || !closed_ns)
        return -EINVAL;
    return window_bounds(sink->window, opened_ns, closed_ns) ? 0 : -EAGAIN;
}

void sink_add_sample(sidetrace_sink *sink, const struct record_draft *sample)
{
    HOLD(&sink->lock);
    if (attach_appender(sink, &sink->sample_appender))
        appender_add(&sink->sample_appender, sample, sink->began_ticks);
}

bool sink_takes_xspace(const sidetrace_sink *sink)
{
    return sink->takes_xspace;
}

int sidetrace_private_attach_xspace(sidetrace_sink *sink, const char *bytes, size_t length)
{
    char *copy = malloc(length + 1);
    if (!copy)
        return -ENOMEM;
    memcpy(copy, bytes, length);
    lock_take(&sink->lock);
    bool is_taken = sink->pool && sink->takes_xspace && !sink->xspace.bytes;
    if (is_taken)
        sink->xspace = (struct text){copy, length};
    lock_give(&sink->lock);
    if (!is_taken)
        free(copy);
    return is_taken ? 0 : -ERANGE;
}

int64_t sidetrace_private_window_opened_ns(sidetrace_sink *sink)
{
    int64_t opened_ns;
    window_bounds(sink->window, &opened_ns, &(int64_t){0});
    return opened_ns;
}

uint32_t sink_epoch(const sidetrace_sink *sink)
{
    return sink->owner->collect_epoch;
}

bool sink_window_has_opened(const sidetrace_sink *sink)
{
    return window_has_opened(sink->window);
}

uint64_t sink_activities_at(const sidetrace_sink *sink, int64_t start_ns, int64_t end_ns)
{
    return window_activities_at(sink->window, start_ns, end_ns);
}

void sink_report_buffer_full(sidetrace_sink *sink)
{
    pool_run_dry(sink->owner, !window_has_opened(sink->window));
}

char *sink_lend_memory(sidetrace_sink *sink, size_t *size)
{
    return pool_lend(sink->owner, size);
}

void sink_abandon_memory(sidetrace_sink *sink)
{
    atomic_fetch_add(&sink->owner->references, 1);
}
