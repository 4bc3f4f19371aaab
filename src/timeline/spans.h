/* Pairs begins with ends, so that spans on one row always nest.
 *
 * A span stays on its thread's row while it nests there. One that outlives the span around it, or
 * that another thread ends, moves to an "async" row of that thread.
 *
 * Python calls give way to everything else: one that crosses the edge of a span or a step, as
 * `__enter__` does, is shown on the thread's "calls" row. */
#pragma once

#include "base/map.h"
#include "journal/decoder.h"
#include "timeline/emitter.h"
#include "timeline/tasks.h"

struct open_span;

struct thread_row {
    size_t position; /* in spans.threads */
    int64_t tid;
    char title[96];
    bool is_titled;
    int64_t last_ns;
    uint64_t begun;
    ARRAY(struct open_span) stack;
    size_t holes; /* places in it, never the last, that a span has left */
    lane_group async_lanes;
    struct tasks tasks;
    int64_t calls_tid; /* 0 until a call needs that row */
    bool has_called;   /* beyond the calls that were running when the window opened */
    bool has_stepped;
    int64_t step_start_ns; /* of its present step; before any boundary, where the first would */
    int64_t step_end_ns;   /* of a step that is unfinished; set by spans_finish */
};

/* The innermost span that is no vendor's call, and the innermost annotation. An id may be 0. */
struct span_origin {
    int64_t operator_id;
    int64_t annotation_id;
    struct text annotation; /* lasts as long as the decoder */
};

struct foreign_end {
    uint32_t thread;
    uint64_t index;
    int64_t time_ns;
};

/* Set the first three members and zero the rest. */
struct spans {
    struct emitter *emitter;
    int64_t window_start_ns;
    int64_t window_end_ns;

    ARRAY(struct thread_row *) threads;
    struct map positions;                   /* from a thread's serial to its position plus one */
    ARRAY(struct open_span) async_spans;    /* open, but on no stack */
    struct map async_span_positions;        /* from a thread and index to a position plus one */
    ARRAY(struct foreign_end) waiting_ends; /* read before their begins; see flows_next_round */
    size_t ripe_count;
    lane_group pause_lanes;
    bool has_paused;
    int64_t last_id;
};

/* NULL without memory. */
struct thread_row *spans_thread(struct spans *spans, const struct journal_thread *thread);
/* Moves a time just enough that the times on a row keep increasing. */
int64_t thread_row_stamp(struct thread_row *thread, int64_t time_ns);
/* Tells apart the spans that can be innermost on the thread, Python calls aside; 0 if none is
 * open. */
uint64_t thread_row_innermost(const struct thread_row *thread);
struct span_origin thread_row_origin(const struct thread_row *thread);
/* Notes a boundary between steps, and gives the time at which the next begins. */
int64_t thread_row_step(struct thread_row *thread, int64_t time_ns);
void spans_send_on_thread(struct spans *spans, struct thread_row *thread,
                          struct trace_event *event);

/* The time comes from thread_row_stamp. */
void spans_begin(struct spans *spans, struct thread_row *thread, const struct journal_record *begin,
                 int64_t time_ns);
void spans_end(struct spans *spans, struct thread_row *thread, uint64_t begins_ago,
               int64_t time_ns);
/* Fills in the last argument of the garbage collection that is open. */
void spans_add_gc_result(struct thread_row *thread, const struct journal_record *instant);
void spans_end_foreign(struct spans *spans, const struct foreign_end *end);
void spans_next_round(struct spans *spans);
/* Sends what is still open as unfinished. Call it before spans_free, also after an error. */
void spans_finish(struct spans *spans);
void spans_free(struct spans *spans);
