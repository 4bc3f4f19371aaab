#include "analysis/xla.h"

#include "base/map.h"

/* torch_xla's first two graphs differ from the later ones, which have the optimizer's state. */
enum { WARMUP_SYNCS = 2 };

enum role { ROLE_CALL, ROLE_SYNC, ROLE_WAIT, ROLE_BLOCK, ROLE_UNBLOCK, ROLE_COMPILE, ROLE_NONE };

static enum role role_of(const struct trace_event *event)
{
    static const struct {
        const char *prefix;
        enum role role;
    } rules[] = {
        {"PjitFunction(", ROLE_CALL},
        {"StepMarker", ROLE_SYNC},
        {"np.asarray(jax.Array)", ROLE_WAIT},
        {"TensorCollectionBarrier", ROLE_WAIT},
        {"TransferFromDevice", ROLE_WAIT},
        {"backend_compile", ROLE_COMPILE},
        {"lower_sharding_computation", ROLE_COMPILE},
        {"XLAGraphExecutor::Compile", ROLE_COMPILE},
    };
    if (text_is(event->category, XLA_PYTHON_CATEGORY))
        return text_contains(event->name, " block_until_ready") ? ROLE_WAIT : ROLE_NONE;
    if (!text_is(event->category, XLA_HOST_CATEGORY))
        return ROLE_NONE;
    for (size_t at = 0; at < COUNT_OF(rules); at++)
        if (text_starts(event->name, rules[at].prefix))
            return rules[at].role;
    /* block_until_ready has no span, but one event as it blocks and another as it goes on. */
    if (text_contains(event->name, "::Await"))
        return event_find_arg(event, PRODUCER_KEY, SIDETRACE_ARG_INT) ? ROLE_BLOCK : ROLE_UNBLOCK;
    return ROLE_NONE;
}

static bool is_operation(const struct trace_event *event, enum call_kind kind)
{
    return kind == CALL_XLA_OP ||
           (kind == CALL_DEVICE_WORK && event_text(event, HLO_OP_KEY).length > 0);
}

int xla_add(struct xla_activity *xla, struct string_table *strings, const struct trace_event *event,
            enum call_kind kind)
{
    if (is_operation(event, kind))
        return intervals_add(&xla->operations, interval_of_event(event));
    if (text_starts(event->name, "ThunkExecutor::Execute")) /* also between its operations */
        return intervals_add(&xla->times[XLA_WORKS], interval_of_event(event));
    enum role role = role_of(event);
    if (role == ROLE_NONE)
        return 0;
    struct xla_span *span = ARRAY_PUSH(&xla->spans);
    if (!span)
        return -ENOMEM;
    *span = (struct xla_span){interval_of_event(event),
                              (int64_t)hash_add((uint64_t)event->pid, event->tid), role, NULL};
    xla->is_lazy |= role == ROLE_SYNC;
    if (role != ROLE_CALL)
        return 0;
    xla->has_jitted_calls = true;
    span->function = string_table_intern(strings, jitted_function(event->name));
    return span->function ? 0 : -ENOMEM;
}

static int outer_first_by_row(const void *left, const void *right)
{
    const struct xla_span *one = left;
    const struct xla_span *other = right;
    int order = compare_integers(one->row, other->row);
    order = order ? order : compare_integers(one->time.start_ns, other->time.start_ns);
    return order ? order : compare_integers(other->time.end_ns, one->time.end_ns);
}

struct row {
    const struct xla_span *first;
    const struct xla_span *end;
};

/* An input thread may use XLA too, but spends less time on it than the one that trains. */
static struct row busiest_row(const struct xla_activity *xla)
{
    const struct xla_span *end = xla->spans.items + xla->spans.count;
    struct row best = {end, end};
    int64_t best_ns = -1;
    for (const struct xla_span *first = xla->spans.items, *span = first; first < end;
         first = span) {
        int64_t time_ns = 0;
        for (; span < end && span->row == first->row; span++)
            if (span->role <= ROLE_WAIT)
                time_ns = saturating_add(time_ns, interval_length(span->time));
        if (time_ns > best_ns) {
            best = (struct row){first, span};
            best_ns = time_ns;
        }
    }
    return best;
}

struct walk {
    struct xla_activity *xla;
    compilation_list *compilations;
    struct map called;           /* has the functions whose calls have ended */
    const struct xla_span *call; /* the last that is inside no other */
    size_t syncs;
    int64_t compiled_until_ns;
};

/* A jitted call that compiles has first traced and lowered its function, so all of it counts. */
static int add_compilation(struct walk *walk, const struct xla_span *span)
{
    if (span->time.start_ns < walk->compiled_until_ns)
        return 0;
    const struct xla_span *call = walk->call;
    if (call && call->role == ROLE_CALL && span->time.start_ns < call->time.end_ns)
        span = call;
    struct compilation *added = ARRAY_PUSH(walk->compilations);
    if (!added)
        return -ENOMEM;
    bool is_jax = span->function || !walk->xla->is_lazy;
    *added = (struct compilation){
        span->time, is_jax ? COMPILER_JAX : COMPILER_TORCH_XLA,
        .is_repeated = is_jax ? span->function && map_get(&walk->called, (uintptr_t)span->function)
                              : walk->syncs > WARMUP_SYNCS,
        .function = span->function};
    walk->compiled_until_ns = span->time.end_ns;
    return intervals_add(&walk->xla->times[XLA_COMPILES], span->time);
}

static int add_call(struct walk *walk, const struct xla_span *span)
{
    const struct xla_span *last = walk->call;
    if (last && span->time.start_ns < last->time.end_ns)
        return 0;
    if (last && last->function && !map_put(&walk->called, (uintptr_t)last->function, 1))
        return -ENOMEM;
    walk->call = span;
    walk->syncs += span->role == ROLE_SYNC;
    return intervals_add(&walk->xla->times[XLA_IS_CALLED], span->time);
}

static int walk_row(struct walk *walk, struct row row)
{
    interval_set *waits = &walk->xla->times[XLA_IS_AWAITED];
    int err = 0;
    for (const struct xla_span *span = row.first; err == 0 && span < row.end; span++) {
        if (span->role <= ROLE_SYNC)
            err = add_call(walk, span);
        else if (span->role == ROLE_COMPILE)
            err = add_compilation(walk, span);
        else if (span->role == ROLE_WAIT)
            err = intervals_add(waits, span->time);
        else if (span->role == ROLE_UNBLOCK && span > row.first && span[-1].role == ROLE_BLOCK)
            err =
                intervals_add(waits, (struct interval){span[-1].time.start_ns, span->time.end_ns});
    }
    return err;
}

/* A wait for an older result leaves XLA with work. It only keeps the thread from running further
 * ahead, as a call does whose queue is full. */
static int keep_draining_waits(struct xla_activity *xla)
{
    interval_set *waits = &xla->times[XLA_IS_AWAITED];
    const interval_set *calls = &xla->times[XLA_IS_CALLED];
    interval_set harmless = {0};
    size_t kept = 0;
    int err = 0;
    for (size_t at = 0; err == 0 && at < waits->count; at++) {
        struct interval wait = waits->items[at];
        size_t next = intervals_first_after(calls, wait.end_ns);
        struct interval gap = {wait.end_ns,
                               next < calls->count ? calls->items[next].start_ns : wait.end_ns};
        if (interval_length(gap) > 0 &&
            intervals_length_within(&xla->operations, gap) > interval_length(gap) / 4)
            err = intervals_add(&harmless, wait);
        else
            waits->items[kept++] = wait;
    }
    waits->count = kept;
    err = err ? err : intervals_add_all(&xla->times[XLA_IS_CALLED], &harmless);
    intervals_merge(&xla->times[XLA_IS_CALLED]);
    free(harmless.items);
    return err;
}

int xla_finish(struct xla_activity *xla, compilation_list *compilations)
{
    struct walk walk = {xla, compilations, .compiled_until_ns = INT64_MIN};
    intervals_merge(&xla->operations);
    int err = intervals_add_all(&xla->times[XLA_WORKS], &xla->operations);
    if (err == 0 && xla->spans.count > 0) {
        qsort(xla->spans.items, xla->spans.count, sizeof *xla->spans.items, outer_first_by_row);
        err = walk_row(&walk, busiest_row(xla));
    }
    map_free(&walk.called);
    for (enum xla_time time = 0; time < XLA_TIMES; time++)
        intervals_merge(&xla->times[time]);
    return err ? err : keep_draining_waits(xla);
}

void xla_free(struct xla_activity *xla)
{
    free(xla->spans.items);
    free(xla->operations.items);
    for (enum xla_time time = 0; time < XLA_TIMES; time++)
        free(xla->times[time].items);
    *xla = (struct xla_activity){0};
}
