/* Who keeps a step from ending: a rank that has not come, one that is in another collective than
 * the rest, or the thread or worker that a rank waits for. */
#include <inttypes.h>

#include "analysis/other_threads.h"
#include "analysis/stuck.h"
#include "findings/rules.h"

enum { MAX_GROUPS_SAID = 3, MAX_RANKS_SAID = 6 };

/* Ranks that are stuck in the same way. */
struct group {
    const struct job_trace *trace; /* the first */
    struct view_row line;
    const struct collective *collective; /* that it waits in, or NULL */
    uint64_t key;
    size_t count;
    int64_t ranks[MAX_RANKS_SAID];
    int64_t usual_ns; /* on that line, in the steps before */
};

typedef ARRAY(struct group) group_list;

static const struct collective *collective_of(const struct job_trace *trace,
                                              const struct view_row *line)
{
    const struct collective *last = &trace->summary.model.last_collective;
    const struct frame *stack = line->stack;
    /* NCCL's span ends once its kernel is queued, and the host stops at whatever needs the GPU. */
    bool is_queued = last->name && text_starts(*last->name, "nccl:") &&
                     (!stack || view_row_state(line) == THREAD_RUNS ||
                      stack->context == CONTEXT_BACKWARD || stack->context == CONTEXT_COLLECTIVE) &&
                     !(stack && stack->context == CONTEXT_DATA);
    bool is_waiting = last->is_unfinished && (!stack || view_row_state(line) == THREAD_AWAITS_LOCK);
    return last->name && (is_waiting || is_queued) ? last : NULL;
}

static struct group group_of(const struct job_trace *trace)
{
    const struct model *model = &trace->summary.model;
    struct group group = {trace, .line = thread_stuck_line(trace, model->training)};
    const struct collective *collective = group.collective = collective_of(trace, &group.line);
    group.key = group.line.key;
    if (collective)
        group.key =
            hash_add(hash_add(group.key ^ hash_text(*collective->name), collective->sequence),
                     collective->group ? (int64_t)hash_text(*collective->group) : 0);
    if (group.line.frame)
        group.usual_ns =
            model->whole_trace
                ? 0
                : selection_time_ns(&(struct selection){.line_key = group.line.key}, model);
    return group;
}

static int add_rank(group_list *groups, const struct job_trace *trace)
{
    struct group own = group_of(trace);
    size_t at = 0;
    while (at < groups->count && groups->items[at].key != own.key)
        at++;
    if (at == groups->count) {
        if (!ARRAY_PUSH(groups))
            return -ENOMEM;
        groups->items[at] = own;
    }
    struct group *group = &groups->items[at];
    if (group->count < MAX_RANKS_SAID)
        group->ranks[group->count] = trace->info.report.rank;
    group->count++;
    return 0;
}

/* Outside any collective before inside one, few before many, and a new line before a usual one. */
static int oddest_first(const void *left, const void *right)
{
    const struct group *one = left;
    const struct group *other = right;
    int order = (one->collective != NULL) - (other->collective != NULL);
    order = order != 0 ? order : compare_integers((int64_t)one->count, (int64_t)other->count);
    order = order != 0 ? order : compare_integers(one->usual_ns, other->usual_ns);
    return order != 0 ? order : compare_integers(one->ranks[0], other->ranks[0]);
}

static void say_ranks(struct finding *finding, const struct group *group)
{
    finding_say(finding, " Rank%s", group->count > 1 ? "s" : "");
    for (size_t at = 0; at < MIN(group->count, MAX_RANKS_SAID); at++)
        finding_say(finding, "%s %" PRId64, at > 0 ? "," : "", group->ranks[at]);
    if (group->count > MAX_RANKS_SAID)
        finding_say(finding, " and %zu more", group->count - MAX_RANKS_SAID);
    finding_say(finding, group->count > 1 ? " are" : " is");
}

static void say_line(struct finding *finding, const struct view_row *line, bool with_state)
{
    const struct frame *callee;
    frame_on_line(line->stack, line->key, &callee);
    finding_say(finding, " at ");
    finding_say_line(finding, line->frame);
    finding_say_callee(finding, callee);
    if (with_state)
        finding_say(finding, ", %s", thread_state_text(view_row_state(line)));
}

static void say_collective(struct finding *finding, const struct collective *collective)
{
    finding_say(finding, collective->is_unfinished ? " in " : " after ");
    finding_say_name(finding, *collective->name);
    if (collective->sequence != SIDETRACE_UNSET)
        finding_say(finding, " number %" PRId64, collective->sequence);
    if (collective->group) {
        finding_say(finding, " of group ");
        finding_say_name(finding, *collective->group);
    }
}

static void say_group(struct finding *finding, const struct group *group, bool has_ranks)
{
    if (has_ranks)
        say_ranks(finding, group);
    else
        finding_say(finding, " Training is");
    if (group->collective)
        say_collective(finding, group->collective);
    if (group->line.frame)
        say_line(finding, &group->line, !group->collective);
    else if (!group->collective)
        finding_say(finding, " in no collective, and has no samples to say where");
    finding_say(finding, ".");
}

/* A thread that has always been where it is now merely sleeps. */
static bool has_come_there(const struct job_trace *trace, const struct thread *thread,
                           const struct view_row *line)
{
    struct interval before = {trace->summary.extent.start_ns, trace_last_stretch(trace).start_ns};
    struct view_row usual = thread_line_during(thread, before);
    return usual.frame && usual.key != line->key;
}

/* Returns whether another thread waits for a lock as well, and may hold the one that is wanted. */
static bool blame_other_thread(struct finding *finding, const struct view_row *own)
{
    const struct model *model = &finding->trace->summary.model;
    bool awaits_result = own->stack->awaits_result;
    if (!awaits_result && view_row_state(own) != THREAD_AWAITS_LOCK &&
        view_row_state(own) != THREAD_AWAITS_GIL)
        return false;
    for (size_t at = 0; at < model->threads.all.count; at++) {
        const struct thread *thread = &model->threads.all.items[at];
        struct view_row line = thread_stuck_line(finding->trace, thread);
        if (thread == model->training || !line.frame)
            continue;
        bool is_loading = stack_awaits_workers(own->stack) && thread->pid != model->training->pid &&
                          line.stack->is_fetching;
        bool awaits_gil = view_row_state(own) == THREAD_AWAITS_GIL;
        bool is_suspect = awaits_gil
                              ? thread->pid == model->training->pid &&
                                    thread->runs.items[thread->runs.count - 1].holds_gil
                              : is_loading || (own->stack->context != CONTEXT_DATA &&
                                               line.frame->is_users && !line.stack->awaits_result &&
                                               has_come_there(finding->trace, thread, &line));
        if (!is_suspect)
            continue;
        bool is_cause = is_loading || awaits_result || awaits_gil;
        finding_say(finding, is_cause ? " It waits for " : " Also stuck is ");
        finding_say_thread(finding, thread);
        finding_say(finding, is_cause ? ", which is stuck" : ",");
        say_line(finding, &line, true);
        finding_say(finding, ".");
        if (is_cause && line.frame->is_users)
            finding->place = line.frame->place;
        return !is_cause && view_row_state(&line) == THREAD_AWAITS_LOCK;
    }
    return false;
}

static bool puts_into_queue(const struct frame *stack)
{
    for (; stack && !stack->is_users; stack = stack->caller)
        if (text_is(stack->place.function, "put") && text_contains(stack->place.file, "queue"))
            return true;
    return false;
}

static const char *remedy_for(const group_list *groups, bool may_be_deadlock)
{
    const struct group *odd = groups->items;
    if (odd->collective)
        return groups->count > 1
                   ? "Every rank of a group must call the same collectives, in the same order."
                   : "Look at the ranks that are not among these traces, and at the network.";
    if (groups->items[groups->count - 1].collective)
        return "The rank named first has not entered that collective. Find out what keeps it.";
    if (puts_into_queue(odd->line.stack))
        return "The queue is full. See whether its consumer has died or is stuck.";
    return may_be_deadlock ? "That looks like a deadlock. Take locks in one order everywhere."
                           : "Find out why that line does not return, and give it a timeout.";
}

static int describe(struct job *job, const group_list *groups)
{
    const struct group *odd = groups->items;
    bool is_mismatch = groups->count > 1 && odd->collective;
    struct finding finding = {is_mismatch ? FINDING_COLLECTIVE_MISMATCH : FINDING_HANG, odd->trace,
                              interval_length(trace_last_stretch(odd->trace)), .share = 1};
    if (odd->line.frame)
        finding.place = odd->line.frame->place;
    finding_say(&finding, "No step has ended for %s%s.", duration_text(finding.cost_ns).text,
                is_mismatch ? ", since the ranks are in different collectives" : "");
    say_group(&finding, odd, job->has_ranks);
    bool may_be_deadlock =
        !odd->collective && odd->line.frame && blame_other_thread(&finding, &odd->line);
    for (size_t at = 1; at < MIN(groups->count, MAX_GROUPS_SAID); at++)
        say_group(&finding, &groups->items[at], true);
    finding_say(&finding, " %s", remedy_for(groups, may_be_deadlock));
    return finding_keep(job, &finding);
}

int find_hang(struct job *job)
{
    const struct job_trace *hung = NULL;
    for (size_t at = 0; at < job->traces.count && !hung; at++)
        if (trace_has_hung(&job->traces.items[at]))
            hung = &job->traces.items[at];
    if (!hung)
        return 0;
    group_list groups = {0};
    int err = job->has_ranks ? 0 : add_rank(&groups, hung);
    for (size_t at = 0; err == 0 && job->has_ranks && at < job->traces.count; at++)
        err = add_rank(&groups, &job->traces.items[at]);
    if (err == 0) {
        qsort(groups.items, groups.count, sizeof *groups.items, oddest_first);
        err = describe(job, &groups);
    }
    free(groups.items);
    return err;
}
