#include "xspace/executions.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "model/xla.h"

static int add_time(time_list *list, int64_t time_ns)
{
    int64_t *added = ARRAY_PUSH(list);
    if (added)
        *added = time_ns;
    return added ? 0 : -ENOMEM;
}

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
    if (run_id == 0) {
        if (event->tid != executions->operations_row)
            executions->row_start_ns = event->start_ns;
        executions->operations_row = event->tid;
        return add_time(&executions->operations, event->start_ns);
    }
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

/* A run's first operation is on the row that then waits for its end. */
static int add_completion(struct executions *executions, const struct trace_event *event)
{
    if (event->tid == executions->operations_row &&
        (executions->first_run_ns == 0 || executions->row_start_ns < executions->first_run_ns))
        executions->first_run_ns = executions->row_start_ns;
    return add_time(&executions->completions, event->start_ns + event->duration_ns);
}

int executions_add(struct executions *executions, const struct work_window *window,
                   const struct trace_event *event)
{
    int64_t end_ns = event->start_ns + event->duration_ns;
    if (text_is(event->category, XLA_OP_CATEGORY) && event_text(event, HLO_OP_KEY).length > 0)
        return add_operation(executions, event);
    if (text_is(event->name, "ThunkExecutor::Execute (wait for completion)"))
        return add_completion(executions, event);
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

static void sort_times(time_list *list)
{
    if (list->count > 0)
        sort_integers(list->items, list->count);
}

/* torch_xla runs its graphs one at a time, so a run has the operations since the last one's end. */
static int divide_by_time(struct executions *executions)
{
    const time_list *operations = &executions->operations;
    /* A wait that began before the session is not recorded, but the rest of its run is. */
    if (add_time(&executions->completions, executions->first_run_ns - 1) != 0)
        return -ENOMEM;
    sort_times(&executions->operations);
    sort_times(&executions->completions);
    size_t next = 0;
    ARRAY_EACH (end_ns, &executions->completions) {
        size_t first = next;
        while (next < operations->count && operations->items[next] <= *end_ns)
            next++;
        if (next == first)
            continue;
        struct execution *added = ARRAY_PUSH(&executions->all);
        if (!added)
            return -ENOMEM;
        *added =
            (struct execution){0, operations->items[first], *end_ns, (int64_t)(next - first), 0};
    }
    return 0;
}

static int by_function_and_time(const void *left, const void *right)
{
    const struct execution *one = left;
    const struct execution *other = right;
    return one->function != other->function ? (one->function > other->function) * 2 - 1
                                            : compare_integers(one->start_ns, other->start_ns);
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
    if (goes_by_time && divide_by_time(executions) != 0)
        return -ENOMEM;
    struct execution *all = executions->all.items;
    size_t count = executions->all.count;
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
        int64_t before_ns = kept.first > 0 ? runs[kept.first - 1].end_ns + 1 : INT64_MIN;
        work.open_ns = is_exact ? MAX(before_ns, MIN(work.open_ns, runs[kept.first].start_ns))
                                : MIN(work.open_ns, runs[kept.first].start_ns);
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
    free(executions->operations.items);
    free(executions->completions.items);
    map_free(&executions->runs);
    map_free(&executions->launches);
    *executions = (struct executions){0};
}
