/* sidetrace_trace and its handle: a capture of other processes, run by a thread of this one. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/eventcount.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "runtime/callbacks.h"
#include "model/report.h"
#include "client/coordinator.h"
#include "client/connect_hosts.h"
#include "client/trace_options.h"

#define LOOK_EVERY_NS (100 * MILLISECOND)

struct sidetrace_remote {
    struct trace_plan plan; /* fixed */
    unsigned fork_depth;
    /* The thread's own, until it sets is_done. */
    process_list targets;
    struct crew crew;
    int error;
    /* Sequentially consistent. */
    _Atomic enum crew_order order;
    _Atomic bool is_done;
    _Atomic bool is_seen;
    _Atomic int references;
};

/* Sequentially consistent. The bell rings when any handle changes. */
static _Atomic int running;
static struct bell changed;

static enum crew_order check_order(const struct crew *crew, int percent)
{
    (void)percent;
    return atomic_load(&((sidetrace_remote *)crew->context)->order);
}

static size_t report_count(const sidetrace_remote *remote)
{
    return remote->error == 0 ? remote->targets.count : 0;
}

static bool has_trace(const sidetrace_remote *remote)
{
    for (size_t at = 0; at < report_count(remote); at++)
        if (outcome_has_trace(remote->crew.members[at].news.report.outcome))
            return true;
    return false;
}

/* A wrong token or request would be as wrong the next time. */
static bool is_worth_repeating(const sidetrace_remote *remote)
{
    bool may_pass = false;
    for (size_t at = 0; at < report_count(remote); at++) {
        const char *reason = remote->crew.members[at].news.report.reason;
        may_pass |= strcmp(reason, "unreachable") == 0 || strcmp(reason, "busy") == 0;
    }
    return may_pass && !has_trace(remote) && atomic_load(&remote->order) == ORDER_GO_ON &&
           !captures_are_finishing();
}

static void attempt(sidetrace_remote *remote)
{
    const struct trace_plan *plan = &remote->plan;
    crew_free(&remote->crew);
    process_list_free(&remote->targets);
    remote->crew = (struct crew){.targets = &remote->targets,
                                 .command = plan->command,
                                 .check = check_order,
                                 .context = remote};
    remote->error = reach_hosts(&plan->hosts, &plan->token, &plan->ranks, &remote->targets);
    if (remote->error == 0)
        remote->error = crew_run(&remote->crew);
    for (size_t at = 0; at < remote->targets.count; at++)
        client_close(&remote->targets.items[at].link);
}

static void rest(const sidetrace_remote *remote)
{
    int64_t deadline_ns = monotonic_ns() + remote->plan.interval_ns;
    while (is_worth_repeating(remote) && monotonic_ns() < deadline_ns)
        bell_wait(&changed, bell_count(&changed), MIN(deadline_ns, monotonic_ns() + LOOK_EVERY_NS));
}

static void give_up_reference(sidetrace_remote *remote)
{
    if (atomic_fetch_sub(&remote->references, 1) != 1)
        return;
    for (size_t at = 0; at < report_count(remote) && !atomic_load(&remote->is_seen); at++) {
        const struct sidetrace_report *report = &remote->crew.members[at].news.report;
        if (report->outcome != SIDETRACE_OUTCOME_COMPLETE)
            notify_log(SIDETRACE_LOG_WARNING, "capture of %s %s (%s): %s", report->host,
                       sidetrace_outcome_name(report->outcome), report->reason, report->message);
    }
    crew_free(&remote->crew);
    process_list_free(&remote->targets);
    trace_plan_free(&remote->plan);
    free(remote);
}

static void *run_remote(void *argument)
{
    sidetrace_remote *remote = argument;
    thread_become_background("sidetrace-trace");
    int64_t attempts = 0;
    do {
        attempt(remote);
        attempts++;
        if (attempts % remote->plan.attempts == 0 &&
            attempts / remote->plan.attempts < remote->plan.rounds)
            rest(remote);
    } while (attempts / remote->plan.attempts < remote->plan.rounds && is_worth_repeating(remote));
    atomic_store(&remote->is_done, true);
    give_up_reference(remote);
    atomic_fetch_sub(&running, 1);
    bell_ring(&changed);
    return NULL;
}

/* The attempt under way is seen through. This process's own capture ends first, or it might not. */
static void finish_at_exit(void)
{
    if (lock_is_held() || atomic_load(&running) == 0)
        return;
    sidetrace_finish();
    for (uint32_t rings = bell_count(&changed); atomic_load(&running) > 0;
         rings = bell_count(&changed))
        bell_wait(&changed, rings, NEVER);
    notify_flush(monotonic_ns() + SECOND);
}

int sidetrace_trace_detached(const char *service_addr, const char *logdir,
                             const struct sidetrace_trace_options *options,
                             sidetrace_remote **handle, char *message, size_t message_size)
{
    KEEP_ERRNO();
    static _Atomic bool has_exit_handler;
    struct fault fault = {0};
    sidetrace_remote *remote = handle ? calloc(1, sizeof *remote) : NULL;
    if (handle)
        *handle = NULL;
    if (!remote) {
        fault_system(&fault, handle ? -ENOMEM : -EINVAL, "cannot start a capture");
    } else if (trace_plan_make(&remote->plan, service_addr, logdir, options, &fault) == 0) {
        if (!atomic_exchange(&has_exit_handler, true))
            atexit(finish_at_exit);
        remote->fork_depth = fork_depth();
        remote->references = 2;
        atomic_fetch_add(&running, 1);
        int err = thread_start(run_remote, remote);
        if (err == 0) {
            *handle = remote;
            return fault_export(&fault, message, message_size);
        }
        atomic_fetch_sub(&running, 1);
        fault_system(&fault, err, "cannot start a thread");
    }
    if (remote)
        trace_plan_free(&remote->plan);
    free(remote);
    return fault_export(&fault, message, message_size);
}

int sidetrace_trace(const char *service_addr, const char *logdir,
                    const struct sidetrace_trace_options *options, sidetrace_remote **handle,
                    char *message, size_t message_size)
{
    int err =
        sidetrace_trace_detached(service_addr, logdir, options, handle, message, message_size);
    if (err)
        return err;
    KEEP_ERRNO();
    struct fault fault = {0};
    err = sidetrace_remote_wait(*handle, -1);
    if (err == -ECANCELED)
        fault_set(&fault, err, "%.700s", (*handle)->crew.members->news.report.message);
    else if (err)
        fault_system(&fault, err, "cannot capture %.200s", service_addr);
    return fault_export(&fault, message, message_size);
}

static bool is_ours(const sidetrace_remote *remote)
{
    return remote && remote->fork_depth == fork_depth();
}

int sidetrace_remote_wait(sidetrace_remote *remote, int64_t timeout_ms)
{
    if (!is_ours(remote))
        return -EINVAL;
    int64_t deadline_ns = deadline_after_ms(timeout_ms);
    for (uint32_t rings = bell_count(&changed); !atomic_load(&remote->is_done);
         rings = bell_count(&changed))
        if (!bell_wait(&changed, rings, deadline_ns))
            return -ETIMEDOUT;
    atomic_store(&remote->is_seen, true);
    return remote->error != 0 ? remote->error : has_trace(remote) ? 0 : -ECANCELED;
}

void sidetrace_remote_stop(sidetrace_remote *remote)
{
    if (is_ours(remote))
        atomic_store(&remote->order, ORDER_STOP);
    bell_ring(&changed);
}

int sidetrace_remote_report(sidetrace_remote *remote, size_t index, struct sidetrace_report *report)
{
    if (!is_ours(remote) || !report || report->size < sizeof report->size)
        return -EINVAL;
    if (!atomic_load(&remote->is_done))
        return -EAGAIN;
    if (index >= report_count(remote))
        return -ENOENT;
    size_t size = MIN(report->size, sizeof *report);
    memcpy(report, &remote->crew.members[index].news.report, size);
    report->size = size;
    return 0;
}

void sidetrace_remote_release(sidetrace_remote *remote)
{
    KEEP_ERRNO();
    if (is_ours(remote))
        give_up_reference(remote);
}

static void forget_parent(void)
{
    atomic_store(&running, 0);
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}
