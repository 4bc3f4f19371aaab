/* sidetrace_trace and its handle: a capture of other processes, run by a thread of this one. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/eventcount.h"
#include "client/connect_hosts.h"
#include "client/coordinator.h"
#include "client/trace_options.h"
#include "model/report.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

#define LOOK_EVERY_NS (100 * MILLISECOND)
#define EXIT_MARGIN_NS (10 * SECOND)
#define EXIT_WRITE_TIMEOUT_NS (120 * SECOND)

struct sidetrace_remote {
    struct trace_plan plan; /* fixed */
    unsigned fork_depth;
    /* The thread's own, until it sets is_done. */
    process_list targets;
    struct coordinator coordinator;
    int error;
    /* Sequentially consistent. */
    _Atomic enum coordinator_order order;
    _Atomic bool is_done;
    _Atomic bool is_seen;
    _Atomic int references;
};

/* Sequentially consistent. The eventcount is notified when any handle changes. */
static _Atomic int running;
static _Atomic int64_t expected_end_ns; /* of the window that ends last, as far as requests say */
static _Atomic enum coordinator_order order_at_exit;
static struct eventcount changed;

static enum coordinator_order check_order(const struct coordinator *coordinator, int percent)
{
    (void)percent;
    enum coordinator_order own = atomic_load(&((sidetrace_remote *)coordinator->context)->order);
    return MAX(own, atomic_load(&order_at_exit));
}

static size_t report_count(const sidetrace_remote *remote)
{
    return remote->error == 0 ? remote->targets.count : 0;
}

static bool has_trace(const sidetrace_remote *remote)
{
    for (size_t at = 0; at < report_count(remote); at++)
        if (outcome_has_trace(remote->coordinator.clients[at].progress.report.outcome))
            return true;
    return false;
}

/* A wrong token or request would be as wrong the next time. */
static bool is_worth_repeating(const sidetrace_remote *remote)
{
    bool may_pass = false;
    for (size_t at = 0; at < report_count(remote); at++) {
        const struct sidetrace_report *report = &remote->coordinator.clients[at].progress.report;
        may_pass |= report_has_code_of(report, REASON_NOT_REACHED) ||
                    report_has_code_of(report, REASON_BUSY);
    }
    return may_pass && !has_trace(remote) && atomic_load(&remote->order) == ORDER_GO_ON &&
           !captures_are_finishing();
}

static void expect_end(const struct sidetrace_request *request)
{
    int64_t wait_ns = request->start_at_ns != 0 ? request->start_at_ns - clock_ns(CLOCK_REALTIME)
                                                : request->delay_ns;
    int64_t end_ns = monotonic_ns() + wait_ns + request->warmup_ns + request->duration_ns;
    for (int64_t known = 0; known < end_ns;)
        if (atomic_compare_exchange_strong(&expected_end_ns, &known, end_ns))
            return;
}

static void attempt(sidetrace_remote *remote)
{
    const struct trace_plan *plan = &remote->plan;
    expect_end(&plan->command.request);
    coordinator_free(&remote->coordinator);
    process_list_free(&remote->targets);
    remote->coordinator = (struct coordinator){.targets = &remote->targets,
                                               .command = plan->command,
                                               .check = check_order,
                                               .context = remote};
    remote->error = connect_hosts(&plan->hosts, &plan->token, &plan->ranks, &remote->targets);
    if (remote->error == 0)
        remote->error = coordinator_run(&remote->coordinator);
    for (size_t at = 0; at < remote->targets.count; at++)
        client_close(&remote->targets.items[at].stream);
}

static void rest(const sidetrace_remote *remote)
{
    int64_t deadline_ns = monotonic_ns() + remote->plan.interval_ns;
    while (is_worth_repeating(remote) && monotonic_ns() < deadline_ns)
        eventcount_wait(&changed, eventcount_read(&changed),
                        MIN(deadline_ns, monotonic_ns() + LOOK_EVERY_NS));
}

static void give_up_reference(sidetrace_remote *remote)
{
    if (atomic_fetch_sub(&remote->references, 1) != 1)
        return;
    for (size_t at = 0; at < report_count(remote) && !atomic_load(&remote->is_seen); at++) {
        const struct sidetrace_report *report = &remote->coordinator.clients[at].progress.report;
        if (report->outcome != SIDETRACE_OUTCOME_COMPLETE)
            notify_log(SIDETRACE_LOG_WARNING, "capture of %s %s (%s): %s", report->host,
                       sidetrace_outcome_name(report->outcome), report->reason, report->message);
    }
    coordinator_free(&remote->coordinator);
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
    eventcount_notify(&changed);
    return NULL;
}

static bool await_all(int64_t deadline_ns)
{
    return eventcount_await_zero(&changed, &running, deadline_ns);
}

/* The attempts under way get the time that they asked for. Then their windows are stopped, and at
 * last their journals are left as they are. */
static void finish_at_exit(void)
{
    if (atomic_load(&order_at_exit) != ORDER_GO_ON ||
        await_all(MAX(atomic_load(&expected_end_ns), monotonic_ns()) + EXIT_MARGIN_NS))
        return;
    atomic_store(&order_at_exit, ORDER_STOP);
    if (await_all(monotonic_ns() + EXIT_WRITE_TIMEOUT_NS))
        return;
    atomic_store(&order_at_exit, ORDER_LEAVE);
    notify_log(SIDETRACE_LOG_ERROR, "the job exits without the remote traces that were still being "
                                    "written. 'sidetrace convert' reads what has arrived");
    await_all(monotonic_ns() + SECOND);
}

int sidetrace_trace_detached(const char *service_addr, const char *logdir,
                             const struct sidetrace_trace_options *options,
                             sidetrace_remote **handle, char *message, size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    sidetrace_remote *remote = handle ? calloc(1, sizeof *remote) : NULL;
    if (handle)
        *handle = NULL;
    if (!remote) {
        error_system(&error, handle ? -ENOMEM : -EINVAL, "cannot start a capture");
    } else if (trace_plan_make(&remote->plan, service_addr, logdir, options, &error) == 0) {
        hooks_run_at_exit();
        expect_end(&remote->plan.command.request);
        remote->fork_depth = fork_depth();
        remote->references = 2;
        atomic_fetch_add(&running, 1);
        int err = thread_start(run_remote, remote);
        if (err == 0) {
            *handle = remote;
            return error_export(&error, message, message_size);
        }
        atomic_fetch_sub(&running, 1);
        error_system(&error, err, "cannot start a thread");
    }
    if (remote)
        trace_plan_free(&remote->plan);
    free(remote);
    return error_export(&error, message, message_size);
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
    struct error error = {0};
    err = sidetrace_remote_wait(*handle, -1);
    if (err == -ECANCELED)
        error_set(&error, err, "%.700s", (*handle)->coordinator.clients->progress.report.message);
    else if (err)
        error_system(&error, err, "cannot capture %.200s", service_addr);
    return error_export(&error, message, message_size);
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
    for (uint32_t seen = eventcount_read(&changed); !atomic_load(&remote->is_done);
         seen = eventcount_read(&changed))
        if (!eventcount_wait(&changed, seen, deadline_ns))
            return -ETIMEDOUT;
    atomic_store(&remote->is_seen, true);
    return remote->error != 0 ? remote->error : has_trace(remote) ? 0 : -ECANCELED;
}

void sidetrace_remote_stop(sidetrace_remote *remote)
{
    if (is_ours(remote))
        atomic_store(&remote->order, ORDER_STOP);
    eventcount_notify(&changed);
}

int sidetrace_remote_report(sidetrace_remote *remote, size_t index, struct sidetrace_report *report)
{
    if (!is_ours(remote) || !report || report->size < sizeof report->size)
        return -EINVAL;
    if (!atomic_load(&remote->is_done))
        return -EAGAIN;
    if (index >= report_count(remote))
        return -ENOENT;
    report_export(report, &remote->coordinator.clients[index].progress.report);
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
    atomic_store(&order_at_exit, ORDER_GO_ON);
}

ON_FORK(FORK_REMOTE_TRACES, forget_parent)
ON_EXIT(EXIT_REMOTE_TRACES, finish_at_exit)
