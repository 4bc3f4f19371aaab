#include "capture/sink.h"

#include "record/clock.h"
#include "record/names.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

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
    sink->pool = NULL;
}

int sink_add(struct sidetrace_sink *sink, const struct record_draft *draft)
{
    if (!sink->pool)
        return -ERANGE;
    if (!sink->appender.pool) {
        appender_attach(&sink->appender, sink->pool, false);
        sink->appender.thread.is_sink = true;
    }
    /* Its records have times of their own, so they share one reading of the clock. */
    return appender_add(&sink->appender, draft, sink->began_ticks) ? 0 : -ENOBUFS;
}

int sink_add_span(struct sidetrace_sink *sink, const struct sidetrace_timed_span *span)
{
    if (!sink->pool || !window_covers(sink->window, span->start_ns))
        return -ERANGE;
    struct text row = names_text(span->row);
    struct sidetrace_arg fields[TIMED_FIELDS] = {
        [TIMED_START_NS] = record_field(span->start_ns),
        [TIMED_END_NS] = record_field(span->end_ns),
        [TIMED_ROW] = {.type = SIDETRACE_ARG_TEXT, .value.text = row.bytes, .length = row.length},
    };
    return sink_add(sink,
                    &(struct record_draft){.kind = RECORD_TIMED,
                                           .activity = (unsigned)__builtin_ctzll(span->activity),
                                           .name = text_of(span->name),
                                           .fields = fields,
                                           .field_count = COUNT_OF(fields),
                                           .args = span->args,
                                           .arg_count = span->arg_count});
}

int sidetrace_sink_span(sidetrace_sink *sink, const struct sidetrace_timed_span *span)
{
    struct sidetrace_timed_span whole;
    if (!sink || !span || !copy_sized(&whole, sizeof whole, span, span->size))
        return -EINVAL;
    if (!whole.name || whole.end_ns < whole.start_ns || __builtin_popcountll(whole.activity) != 1 ||
        !(whole.activity & SIDETRACE_ALL))
        return -EINVAL;
    if (sink->fork_depth != fork_depth())
        return -ERANGE;
    HOLD(&sink->lock);
    return sink_add_span(sink, &whole);
}

int sidetrace_sink_window(sidetrace_sink *sink, int64_t *opened_ns, int64_t *closed_ns)
{
    if (!sink || !opened_ns || !closed_ns)
        return -EINVAL;
    return window_bounds(sink->window, opened_ns, closed_ns) ? 0 : -EAGAIN;
}
