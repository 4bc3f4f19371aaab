#include "xspace/executions.h"

#include <stdlib.h>

#include "model/xla.h"

/* Equal for the function "<lambda>", for "jit(<lambda>)" and for their module "jit__lambda". */
static uint64_t function_key(struct text name)
{
    if (text_starts(name, "jit_") || text_starts(name, "jit("))
        name = (struct text){name.bytes + strlen("jit_"), name.length - strlen("jit_")};
    uint64_t key = 1;
    for (size_t at = 0; at < name.length; at++) {
        char byte = name.bytes[at];
        if ((byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'))
            key = key * UINT64_C(0x100000001b3) + (uint64_t)byte;
    }
    return key;
}

static int add_launch(struct executions *executions, const struct work_window *window,
                      uint64_t function, int64_t time_ns)
{
    return time_ns < window->open_ns || time_ns > window->close_ns ||
                   map_put(&executions->launches, function,
                           map_get(&executions->launches, function) + 1)
               ? 0
               : -ENOMEM;
}

static int add_operation(struct executions *executions, const struct trace_event *event)
{
    int64_t run_id = event_integer(event, RUN_ID_KEY, 0);
    if (run_id == 0)
        return 0;
    uint64_t position = map_get(&executions->runs, (uint64_t)run_id);
    if (position == 0) {
        struct execution *added = ARRAY_PUSH(&executions->all);
        position = executions->all.count;
        if (!added || !map_put(&executions->runs, (uint64_t)run_id, position))
            return -ENOMEM;
        struct text module = event_text(event, HLO_MODULE_KEY);
        *added = (struct execution){text_starts(module, "jit") ? function_key(module) : 0,
                                    .start_ns = NEVER, .run_id = run_id};
    }
    struct execution *run = &executions->all.items[position - 1];
    run->start_ns = MIN(run->start_ns, event->start_ns);
    run->end_ns = MAX(run->end_ns, event->start_ns + event->duration_ns);
    run->operations++;
    return 0;
}

/* Without run ids, a run is known by two spans on one row: its start, and the wait for its end. */
static int add_completion(struct executions *executions, const struct trace_event *event)
{
    if (event->tid != executions->start_row || executions->start.end_ns == 0)
        return 0; /* it began before the session */
    struct execution *added = ARRAY_PUSH(&executions->timed);
    if (!added)
        return -ENOMEM;
    *added = executions->start;
    added->end_ns = event->start_ns + event->duration_ns;
    executions->start.end_ns = 0;
    return 0;
}

int executions_add(struct executions *executions, const struct work_window *window,
                   const struct trace_event *event)
{
    int64_t end_ns = event->start_ns + event->duration_ns;
    if (text_is(event->category, XLA_OP_CATEGORY) && event_text(event, HLO_OP_KEY).length > 0)
        return add_operation(executions, event);
    if (text_is(event->name, "ThunkExecutor::Execute (wait for completion)"))
        return add_completion(executions, event);
    if (text_is(event->name, "ThunkExecutor::Execute") &&
        (event->tid != executions->start_row || event->start_ns >= executions->start.end_ns)) {
        executions->start_row = event->tid;
        executions->start = (struct execution){.start_ns = event->start_ns, .end_ns = end_ns};
    }
    if (text_is(event->name, "ScheduleSyncTensorsGraph"))
        return add_launch(executions, window, 0, event->start_ns);
    struct text function = jitted_function(event->name);
    /* A call inside another is only being traced. */
    if (function.length == 0 ||
        (event->tid == executions->row && event->start_ns < executions->call_end_ns))
        return 0;
    executions->row = event->tid;
    executions->call_end_ns = end_ns;
    return add_launch(executions, window, function_key(function), event->start_ns);
}

static int by_function_and_time(const void *left, const void *right)
{
    const struct execution *one = left;
    const struct execution *other = right;
    return one->function != other->function
               ? (one->function > other->function) * 2 - 1
               : (one->start_ns > other->start_ns) - (one->start_ns < other->start_ns);
}

struct range {
    size_t first;
    size_t end;
};

static bool is_before(const struct execution *run, const struct work_window *window)
{
    return (window->has_whole_steps ? run->start_ns / 2 + run->end_ns / 2 : run->end_ns) <
           window->open_ns;
}

/* Whole steps get as many whole runs as they launched, from the first that mostly ran in them. Any
 * other window gets what ran in it, and the rest of what it launched. */
static struct range choose_runs(const struct execution *runs, size_t count, size_t launched,
                                const struct work_window *window)
{
    size_t first = 0;
    while (first < count && is_before(&runs[first], window))
        first++;
    if (window->has_whole_steps && launched > 0) {
        /* The session may have begun in the middle of its first. */
        first += first == 0 && count > launched && runs[0].operations < runs[1].operations;
        first = MIN(first, count - MIN(launched, count));
        return (struct range){first, MIN(first + launched, count)};
    }
    size_t end = first;
    for (; end < count && (runs[end].start_ns <= window->close_ns || launched > 0); end++)
        launched -= launched > 0 && runs[end].start_ns >= window->open_ns;
    return (struct range){first, end};
}

int executions_choose(struct executions *executions, struct work_window *window)
{
    bool goes_by_time = executions->all.count == 0;
    const execution_list *list = goes_by_time ? &executions->timed : &executions->all;
    struct execution *all = list->items;
    size_t count = list->count;
    if (count == 0)
        return 0;
    qsort(all, count, sizeof *all, by_function_and_time);
    struct work_window work = *window;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && all[end].function == all[first].function)
            end++;
        const struct execution *runs = all + first;
        struct range kept =
            choose_runs(runs, end - first, map_get(&executions->launches, runs->function), window);
        for (size_t at = 0; !goes_by_time && at < end - first; at++)
            if (!map_put(&executions->runs, (uint64_t)runs[at].run_id,
                         at >= kept.first && at < kept.end ? RUN_KEPT : RUN_LEFT_OUT))
                return -ENOMEM;
        if (kept.first == kept.end)
            continue;
        bool is_exact = goes_by_time && window->has_whole_steps;
        work.open_ns = MIN(is_exact ? NEVER : work.open_ns, runs[kept.first].start_ns);
        work.close_ns = MAX(is_exact ? INT64_MIN : work.close_ns, runs[kept.end - 1].end_ns);
    }
    *window = work;
    return 0;
}

enum run_verdict executions_judge(const struct executions *executions,
                                  const struct trace_event *event)
{
    int64_t run_id = event_integer(event, RUN_ID_KEY, 0);
    return run_id != 0 ? (enum run_verdict)map_get(&executions->runs, (uint64_t)run_id)
                       : RUN_UNKNOWN;
}

void executions_free(struct executions *executions)
{
    free(executions->all.items);
    free(executions->timed.items);
    map_free(&executions->runs);
    map_free(&executions->launches);
    *executions = (struct executions){0};
}
