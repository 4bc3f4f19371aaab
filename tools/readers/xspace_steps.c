#include "readers/xspace_steps.h"

#include "base/arithmetic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SCOPE_CALLS = 1, SCOPE_MODULE_NS, STEPS_ROW = 1 };

static int add_mark(step_marks *marks, const struct trace_event *event, const struct text *function)
{
    struct step_mark *mark = ARRAY_PUSH(marks);
    if (mark)
        *mark = (struct step_mark){function, event_integer(event, "step_num", SIDETRACE_UNSET),
                                   event->start_ns, event->start_ns + event->duration_ns};
    return mark ? 0 : -ENOMEM;
}

static int add_count(struct xspace_steps *steps, uint64_t scope, struct text name, int64_t more)
{
    int64_t *sum = string_table_value(&steps->names, scope, name);
    if (sum)
        *sum = MIN(*sum + more, LARGEST_TIME_NS);
    return sum ? 0 : -ENOMEM;
}

int xspace_steps_add(struct xspace_steps *steps, const struct trace_event *event)
{
    if (event->kind != EVENT_SPAN || text_is(event->category, "cuda_runtime"))
        return 0;
    if (text_is(event->category, "user_annotation"))
        return add_mark(&steps->annotations, event, NULL);
    struct text module = event_text(event, HLO_MODULE_KEY);
    if (module.length > 0)
        steps->work_end_ns = MAX(steps->work_end_ns, event->start_ns + event->duration_ns);
    if (text_starts(module, "jit_"))
        return add_count(
            steps, SCOPE_MODULE_NS,
            (struct text){module.bytes + strlen("jit_"), module.length - strlen("jit_")},
            event->duration_ns);
    if (text_is(event->name, "StepMarker"))
        return add_mark(&steps->syncs, event, NULL);
    struct text function = jitted_function(event->name);
    const struct step_mark *last =
        steps->calls.count > 0 ? &steps->calls.items[steps->calls.count - 1] : NULL;
    /* Each call has two spans, and those that it makes while it is traced run nothing. */
    if (function.length == 0 ||
        (last && event->start_ns >= last->start_ns && event->start_ns < last->end_ns))
        return 0;
    const struct text *name = string_table_intern(&steps->names, function);
    int err = name ? add_mark(&steps->calls, event, name) : -ENOMEM;
    return err ? err : add_count(steps, SCOPE_CALLS, function, 1);
}

static int64_t sum_of(const struct xspace_steps *steps, uint64_t scope, const struct text *name)
{
    const int64_t *sum = string_table_find(&steps->names, scope, *name);
    return sum ? *sum : 0;
}

/* Of the functions that recur, the one whose operations take longest. */
static void keep_main_function(struct xspace_steps *steps)
{
    const struct text *main = NULL;
    ARRAY_EACH (call, &steps->calls)
        if (sum_of(steps, SCOPE_CALLS, call->function) > 1 &&
            (!main ||
             sum_of(steps, SCOPE_MODULE_NS, call->function) > sum_of(steps, SCOPE_MODULE_NS, main)))
            main = call->function;
    size_t kept = 0;
    ARRAY_EACH (call, &steps->calls)
        if (call->function == main)
            steps->calls.items[kept++] = *call;
    steps->calls.count = kept;
}

static int earliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct step_mark *)left)->start_ns,
                            ((const struct step_mark *)right)->start_ns);
}

int xspace_steps_send(struct xspace_steps *steps, int64_t pid, struct event_consumer *consumer)
{
    keep_main_function(steps);
    bool is_annotated = steps->annotations.count > 0;
    step_marks *marks = is_annotated             ? &steps->annotations
                        : steps->syncs.count > 1 ? &steps->syncs
                                                 : &steps->calls;
    if (marks->count == 0)
        return 0;
    qsort(marks->items, marks->count, sizeof *marks->items, earliest_first);
    struct trace_event step = {EVENT_ROW_NAME, TEXT("user_annotation"),   TEXT("steps"), pid,
                               STEPS_ROW,      .self_ns = SIDETRACE_UNSET};
    int err = consumer->event(consumer, &step);
    step.kind = EVENT_SPAN;
    /* An annotation ends its step. A call begins one, so that each run of XLA's has a step. */
    for (size_t at = 0; err == 0 && at < marks->count; at++) {
        const struct step_mark *mark = &marks->items[at];
        char name[48];
        snprintf(name, sizeof name, STEP_NAME_PREFIX "%" PRId64,
                 mark->number >= 0 ? mark->number : (int64_t)at + !is_annotated);
        step.name = text_of(name);
        step.start_ns = at > 0 ? step.start_ns + step.duration_ns : mark->start_ns;
        int64_t end_ns = is_annotated            ? mark->end_ns
                         : at + 1 < marks->count ? mark[1].start_ns
                                                 : MAX(mark->end_ns, steps->work_end_ns);
        step.duration_ns = end_ns > step.start_ns ? end_ns - step.start_ns : 0;
        err = step.duration_ns > 0 ? consumer->event(consumer, &step) : 0;
    }
    return err;
}

void xspace_steps_free(struct xspace_steps *steps)
{
    free(steps->annotations.items);
    free(steps->syncs.items);
    free(steps->calls.items);
    string_table_free(&steps->names);
}
