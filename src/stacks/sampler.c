#include "stacks/sampler.h"

#include <stdlib.h>

#include "runtime/thread.h"
#include "stacks/sample_run.h"
#include "stacks/threads.h"

#define LIST_EVERY_NS (100 * MILLISECOND)
/* A thread that stays where it is still reaches the journal, or the ring, this often. */
#define LONGEST_RUN_NS (100 * MILLISECOND)
#define MIN_LOOK_NS (5 * MILLISECOND)
#define MAX_LOOK_NS SECOND
/* A new thread is listed before it knows its own id. */
enum { LISTINGS_AFTER_A_CHANGE = 3 };
enum { MAX_ROUNDS_UNASKED = 64 };

struct sampled_thread {
    struct python_thread python;
    bool is_listed;
    bool is_current; /* the run has its stack as of `cpu_ns` */
    int64_t cpu_ns;
    int64_t credit_ns; /* CPU time that no sample has shown as running yet */
    enum thread_state state;
    unsigned still_rounds;
    struct sample_run run;
};

static void end_run(struct sampler *sampler, struct sampled_thread *thread, int64_t end_ns)
{
    struct sidetrace_arg fields[SAMPLE_FIELDS];
    struct record_draft draft;
    if (sample_run_end(&thread->run, thread->python.tid, end_ns, fields, &draft))
        sampler->consume(sampler->context, &draft);
}

static void drop_thread(struct sampler *sampler, struct sampled_thread *thread, int64_t end_ns)
{
    end_run(sampler, thread, end_ns);
    sample_run_free(&thread->run);
    python_thread_free(&thread->python);
    free(thread);
}

static void note_thread(void *context, const struct python_thread *found)
{
    struct sampler *sampler = context;
    uint64_t position = map_get(&sampler->positions, found->state);
    struct sampled_thread *thread = position != 0 ? sampler->threads.items[position - 1] : NULL;
    if (!thread || thread->python.tid != found->tid || thread->python.pthread != found->pthread) {
        thread = calloc(1, sizeof *thread);
        struct sampled_thread **place = thread ? ARRAY_PUSH(&sampler->threads) : NULL;
        if (!place) {
            free(thread);
            return;
        }
        *place = thread;
        thread->python = *found;
        map_put(&sampler->positions, found->state, sampler->threads.count);
    }
    thread->is_listed = true;
}

static void list_threads(struct sampler *sampler, int64_t boundary_ns)
{
    for (size_t at = 0; at < sampler->threads.count; at++)
        sampler->threads.items[at]->is_listed = false;
    bool is_whole = walker_list_threads(&sampler->walker, note_thread, sampler);
    size_t kept = 0;
    map_free(&sampler->positions);
    for (size_t at = 0; at < sampler->threads.count; at++) {
        struct sampled_thread *thread = sampler->threads.items[at];
        if (!thread->is_listed && (is_whole || thread->cpu_ns < 0)) {
            drop_thread(sampler, thread, boundary_ns);
            continue;
        }
        sampler->threads.items[kept++] = thread;
        map_put(&sampler->positions, thread->python.state, kept);
    }
    sampler->threads.count = kept;
}

/* The kernel says only that a thread may run, and this very sample may have taken its CPU. So the
 * samples that say "running" are made to add up to its CPU time. */
static enum thread_state spend_credit(struct sampled_thread *thread, int64_t interval_ns)
{
    if (thread->credit_ns < interval_ns / 4)
        return THREAD_AWAITS_CPU;
    thread->credit_ns -= interval_ns;
    return THREAD_RUNS;
}

/* Reading /proc costs more than all the rest, so it is left out where the CPU time tells. */
static enum thread_state find_state(const struct sampler *sampler, struct sampled_thread *thread,
                                    int64_t used_ns, int64_t interval_ns)
{
    thread->credit_ns = MIN(thread->credit_ns + used_ns, 3 * interval_ns);
    thread->still_rounds = used_ns == 0 ? thread->still_rounds + 1 : 0;
    if (used_ns >= interval_ns - interval_ns / 10)
        return spend_credit(thread, interval_ns);
    unsigned still = thread->still_rounds;
    if ((still & (still - 1)) != 0 && still % MAX_ROUNDS_UNASKED != 0 &&
        thread->state != THREAD_RUNS)
        return thread->state;
    if (used_ns > 0 && thread_cpu_ns(thread->python.tid) > thread->cpu_ns)
        return spend_credit(thread, interval_ns); /* it ran during the walk */
    enum thread_state state;
    if (!thread_read_state(sampler->walker.layout, thread->python.tid, &state)) {
        thread->is_current = false; /* such a sandbox's clocks are coarse too */
        return used_ns > 0 ? THREAD_RUNS : THREAD_BLOCKED;
    }
    return state == THREAD_RUNS ? spend_credit(thread, interval_ns) : state;
}

struct round {
    int64_t now_ns;
    int64_t interval_ns;
    int64_t boundary_ns;
    uintptr_t gil_holder;
};

/* The scheduler may keep waking the sampler on a busy thread's CPU while another is idle, and that
 * thread then pays for every round. Where all are busy, moving is of no use, so it becomes rarer.
 */
static void avoid_cpu_of(struct sampler *sampler, const struct sampled_thread *thread,
                         int64_t now_ns)
{
    if (now_ns < sampler->next_look_ns)
        return;
    bool has_displaced_it = thread_cpu_ns(thread->python.tid) == thread->cpu_ns;
    if (has_displaced_it)
        thread_leave_cpu();
    int64_t every_ns = has_displaced_it ? 2 * sampler->look_every_ns : sampler->look_every_ns / 2;
    sampler->look_every_ns = MIN(MAX(every_ns, MIN_LOOK_NS), MAX_LOOK_NS);
    sampler->next_look_ns = now_ns + sampler->look_every_ns;
}

static void sample_thread(struct sampler *sampler, struct sampled_thread *thread,
                          const struct round *round)
{
    struct sample_run *run = &thread->run;
    int64_t cpu_ns = thread_cpu_ns(thread->python.tid);
    bool is_new = thread->cpu_ns == 0;
    int64_t used_ns = is_new ? round->interval_ns / 2 : cpu_ns - thread->cpu_ns;
    thread->cpu_ns = cpu_ns;
    if (cpu_ns < 0) {
        end_run(sampler, thread, round->boundary_ns);
        sampler->listings_due = MAX(sampler->listings_due, 1);
        return;
    }
    /* A thread that has not run has the same stack. */
    bool must_walk = used_ns != 0 || !thread->is_current;
    thread->is_current = !must_walk || walker_read_stack(&sampler->walker, &thread->python,
                                                         &sampler->stack, round->now_ns);
    if (!thread->is_current) {
        thread->credit_ns += used_ns - MIN(used_ns, round->interval_ns);
        sampler->discarded++;
        run->discarded++;
        sampler->listings_due = MAX(sampler->listings_due, 1);
        return;
    }
    bool has_moved = must_walk && !sample_run_has_stack(run, &sampler->stack);
    if (has_moved) {
        end_run(sampler, thread, round->boundary_ns);
        sample_run_set_stack(run, &sampler->stack);
    }
    if (run->frames.count == 0)
        return;
    thread->state = find_state(sampler, thread, used_ns, round->interval_ns);
    if (thread->state == THREAD_RUNS)
        avoid_cpu_of(sampler, thread, round->now_ns);
    unsigned flags = thread->python.state == round->gil_holder ? SAMPLE_HOLDS_GIL : 0;
    bool has_woken = used_ns != 0 && thread_state_is_blocked(thread->state);
    if (has_woken || run->state != thread->state || (run->flags & SAMPLE_HOLDS_GIL) != flags ||
        round->boundary_ns - run->start_ns >= LONGEST_RUN_NS)
        end_run(sampler, thread, round->boundary_ns);
    if (run->count++ == 0) {
        run->start_ns = round->boundary_ns;
        run->state = thread->state;
        run->flags = flags | (has_woken ? SAMPLE_HAS_WOKEN : 0);
    }
    sampler->taken++;
}

void sampler_take_round(struct sampler *sampler, int64_t before_ns, int64_t now_ns)
{
    struct interpreter_view view = walker_look(&sampler->walker);
    struct round round = {now_ns, now_ns - before_ns, before_ns + (now_ns - before_ns) / 2,
                          view.gil_holder};
    if (view.newest_thread != sampler->newest_thread)
        sampler->listings_due = LISTINGS_AFTER_A_CHANGE;
    if (sampler->listings_due > 0 || now_ns - sampler->listed_ns >= LIST_EVERY_NS) {
        sampler->listings_due = MAX(sampler->listings_due - 1, 0);
        sampler->newest_thread = view.newest_thread;
        sampler->listed_ns = now_ns;
        list_threads(sampler, round.boundary_ns);
    }
    for (size_t at = 0; at < sampler->threads.count; at++)
        sample_thread(sampler, sampler->threads.items[at], &round);
}

void sampler_flush(struct sampler *sampler, int64_t end_ns)
{
    for (size_t at = 0; at < sampler->threads.count; at++)
        drop_thread(sampler, sampler->threads.items[at], end_ns);
    sampler->threads.count = 0;
    sampler->newest_thread = 0;
    map_free(&sampler->positions);
}

void sampler_peek(const struct sampler *sampler, int64_t end_ns, sample_consumer *consume,
                  void *context)
{
    for (size_t at = 0; at < sampler->threads.count; at++) {
        struct sampled_thread copy = *sampler->threads.items[at];
        struct sidetrace_arg fields[SAMPLE_FIELDS];
        struct record_draft draft;
        if (sample_run_end(&copy.run, copy.python.tid, end_ns, fields, &draft))
            consume(context, &draft);
    }
}

void sampler_free(struct sampler *sampler)
{
    walker_free(&sampler->walker);
    free((void *)sampler->threads.items);
}
