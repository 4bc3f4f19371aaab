/* Pairs begins with ends, so that spans on one row always nest.
 *
 * A span stays on its thread's row while it nests there. One that outlives the span around it, or
 * that another thread ends, moves to an "async" row of that thread.
 *
 * Python calls give way to everything else: one that crosses the edge of a span or a step, as
 * `__enter__` does, is shown on the thread's "calls" row. */
#pragma once

#include "timeline/span_state.h"

/* NULL without memory. */
struct thread_row *spans_thread(struct spans *spans, const struct journal_thread *thread);
/* Moves a time just enough that the times on a row keep increasing. */
static inline int64_t thread_row_stamp(struct thread_row *thread, int64_t time_ns)
{
    thread->last_ns = MAX(time_ns, thread->last_ns + TIME_GAP_NS);
    return thread->last_ns;
}

/* Tells apart the spans that can be innermost on the thread, Python calls aside; 0 if none is
 * open. */
uint64_t thread_row_innermost(const struct thread_row *thread);
struct span_origin thread_row_origin(const struct thread_row *thread);
/* Those of its origin's operator. Gives their count, which is 0 if that is no longer open. */
size_t thread_row_operator_args(const struct thread_row *thread, const struct trace_arg **args);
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
