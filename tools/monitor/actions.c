#include "monitor/actions.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "analysis/duration_text.h"
#include "base/escape.h"
#include "model/report.h"
#include "monitor/child.h"
#include "monitor/growth.h"
#include "monitor/rotation.h"
#include "render/output.h"
#include "runtime/thread.h"

#define COMMAND_TIMEOUT_NS (60 * SECOND)
enum { MAX_WAITING = 1024, PERIODIC_STEPS = 3, MAX_COMPARED_STEPS = 100, EXIT_NOTICED_US = 300000 };

static const char *const triggers[] = {"periodic", "healthy", "slowdown", "late_rank"};

static struct {
    const struct monitor_options *options;
    pid_t job;
    void (*on_trace)(const struct sidetrace_report *report);
    _Atomic int64_t job_ended_ns; /* orders nothing */
    /* Only the thread that captures uses these. */
    struct rotation periodic, baselines;
    report_list healthy;
    /* Only the other. */
    struct rotation snapshots;
} own;

/* Guards the queues. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue {
    ARRAY(struct action) actions; /* the first is under way */
    bool has_thread;
} captures, snapshots;

/* Gives the last line that is no report, which is the command's complaint. */
static struct text read_reports(struct text lines, report_list *reports)
{
    struct text complaint = {"", 0};
    for (const char *end; lines.length > 0 && (end = memchr(lines.bytes, '\n', lines.length));) {
        struct text line = {lines.bytes, (size_t)(end - lines.bytes)};
        struct sidetrace_report *report = ARRAY_PUSH(reports);
        if (report && !report_decode(line, report)) {
            complaint = line;
            reports->count--;
        } else if (report && !outcome_has_trace(report->outcome)) {
            if (report->outcome == SIDETRACE_OUTCOME_FAILED)
                complain_of_outcome("the monitor's capture", report);
            reports->count--; /* or the job was ending, or had a capture of its own */
        }
        lines = text_from(lines, line.length + 1);
    }
    return complaint;
}

/* Those that are to be compared take about a second, for enough samples. */
static report_list capture(const struct action *action)
{
    char job[24];
    char steps[24];
    int64_t count = action->kind == ACTION_PERIODIC ? 0 : SECOND / MAX(action->step_ns, 1);
    snprintf(job, sizeof job, "%d", own.job);
    snprintf(steps, sizeof steps, "%" PRId64, MIN(MAX(count, PERIODIC_STEPS), MAX_COMPARED_STEPS));
    char *words[] = {"/proc/self/exe",
                     "capture",
                     "--json",
                     "--private-tree",
                     job,
                     "-o",
                     (char *)own.options->output,
                     action->step_ns ? "--steps" : NULL,
                     steps,
                     NULL};
    struct buffer output = {0};
    report_list reports = {0};
    int status = child_run(&(struct child){words, own.options->environment, own.options->directory,
                                           .output = &output, .timeout_ns = NEVER});
    if (status < 0)
        complain("the monitor cannot capture the job: %s", strerror(-status));
    struct text complaint = read_reports(buffer_text(&output), &reports);
    bool found_none = status > 0 && output.length > 0 && !memchr(output.bytes, '{', output.length);
    if (found_none && usleep(EXIT_NOTICED_US) == 0 && own.job_ended_ns == 0)
        complain("the monitor cannot capture the job: %.*s", (int)complaint.length,
                 complaint.bytes);
    buffer_free(&output);
    return reports;
}

static void run_users_command(const struct sidetrace_report *report)
{
    if (!own.options->on_trigger)
        return;
    int64_t ended_ns = own.job_ended_ns;
    int64_t timeout_ns = COMMAND_TIMEOUT_NS - (ended_ns ? monotonic_ns() - ended_ns : 0);
    if (timeout_ns <= 0) {
        complain("--on-trigger: not run for %s, since the job ended 60 s ago", report->output);
        return;
    }
    struct buffer json = {0};
    report_add_json(&json, report, json_add_text);
    buffer_add_byte(&json, '\n');
    char *words[] = {"/bin/sh", "-c", (char *)own.options->on_trigger, NULL};
    int status = child_run(&(struct child){words, own.options->environment, own.options->directory,
                                           buffer_text(&json), .timeout_ns = timeout_ns});
    if (status == -ETIMEDOUT)
        complain("--on-trigger: the command was killed at its time limit");
    else if (status < 0)
        complain("--on-trigger: the command could not be run: %s", strerror(-status));
    else if (status != 0)
        complain("--on-trigger: the command ended with status %d",
                 WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    buffer_free(&json);
}

/* Gives the rank whose report tells of it. */
static int64_t explain(struct buffer *out, const struct action *action, const report_list *reports)
{
    const struct slowdown *slowdown = &action->slowdown;
    if (action->kind == ACTION_LATE_RANK) {
        buffer_printf(out, "The other ranks wait %s of each step for rank %" PRId64 ".",
                      duration_text(action->late_ns).text, action->rank);
        growth_describe_rank(out, reports, action->rank, action->late_ns);
        return action->rank;
    }
    int64_t increase_ns = slowdown->after_ns - slowdown->before_ns;
    buffer_printf(out, "Steps %" PRId64 " to %" PRId64 " take %s, %.0f%% more than before.",
                  slowdown->since_step, slowdown->noticed_step,
                  duration_text(slowdown->after_ns).text,
                  100.0 * (double)increase_ns / (double)slowdown->before_ns);
    int64_t rank = reports->count > 0 ? growth_describe(out, &own.healthy, reports, increase_ns)
                                      : SIDETRACE_UNSET;
    return rank != SIDETRACE_UNSET ? rank : action->rank;
}

static void announce(const struct action *action, report_list *reports)
{
    struct buffer message = {0};
    int64_t rank = explain(&message, action, reports);
    const char *text = buffer_string(&message) ? message.bytes : "";
    struct sidetrace_report *telling = reports->items;
    ARRAY_EACH (report, reports) {
        COPY_STRING(report->trigger_message, text);
        telling = report->rank == rank ? report : telling;
    }
    if (reports->count > 0)
        complain("%s The monitor saved %s", text, telling->output);
    else
        complain("%s It could not be captured.", text);
    ARRAY_EACH (report, reports)
        actions_add(
            &(struct action){ACTION_SNAPSHOT, .report = *report, .is_untold = report != telling});
    buffer_free(&message);
}

static void tell_of_snapshot(const struct action *action)
{
    own.on_trace(&action->report);
    if (!action->is_untold)
        run_users_command(&action->report);
    rotation_add(&own.snapshots, action->report.output, action->report.rank, &action->as_written);
}

static void take_capture(const struct action *action)
{
    report_list reports = own.job_ended_ns == 0 ? capture(action) : (report_list){0};
    ARRAY_EACH (report, &reports) {
        COPY_STRING(report->trigger, triggers[action->kind]);
        struct stat file;
        if (action->kind >= ACTION_SLOWDOWN || lstat(report->output, &file) != 0)
            continue;
        own.on_trace(report);
        rotation_add(action->kind == ACTION_PERIODIC ? &own.periodic : &own.baselines,
                     report->output, report->rank, &file);
    }
    if (action->kind >= ACTION_SLOWDOWN)
        announce(action, &reports);
    if (action->kind == ACTION_HEALTHY && reports.count > 0) {
        free(own.healthy.items);
        own.healthy = reports;
    } else {
        free(reports.items);
    }
}

static void *work(void *context)
{
    struct queue *queue = context;
    pthread_mutex_lock(&lock);
    while (queue->actions.count > 0) {
        struct action action = queue->actions.items[0];
        pthread_mutex_unlock(&lock);
        (queue == &snapshots ? tell_of_snapshot : take_capture)(&action);
        pthread_mutex_lock(&lock);
        memmove(queue->actions.items, queue->actions.items + 1,
                --queue->actions.count * sizeof action);
    }
    queue->has_thread = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

void actions_begin(const struct monitor_options *options, pid_t job,
                   void (*on_trace)(const struct sidetrace_report *report))
{
    own.options = options;
    own.job = job;
    own.on_trace = on_trace;
    own.periodic.keep = own.snapshots.keep = own.baselines.keep = options->keep;
}

void actions_note_end_of_job(void)
{
    own.job_ended_ns = monotonic_ns();
}

void actions_add(const struct action *action)
{
    struct queue *queue = action->kind == ACTION_SNAPSHOT ? &snapshots : &captures;
    struct stat file = {0};
    if (queue == &snapshots)
        lstat(action->report.output, &file);
    pthread_mutex_lock(&lock);
    struct action *place = queue->actions.count < MAX_WAITING ? ARRAY_PUSH(&queue->actions) : NULL;
    if (place) {
        *place = *action;
        place->as_written = file;
    }
    queue->has_thread = queue->has_thread || thread_start(work, queue) == 0;
    bool is_taken = place && queue->has_thread;
    pthread_mutex_unlock(&lock);
    if (!is_taken)
        complain("the monitor is too busy, or has no resources, to act on a trigger now");
}

bool actions_include(enum action_kind kind)
{
    bool is_there = false;
    pthread_mutex_lock(&lock);
    ARRAY_EACH (action, &captures.actions)
        is_there |= action->kind == kind;
    pthread_mutex_unlock(&lock);
    return is_there;
}

bool actions_are_done(void)
{
    pthread_mutex_lock(&lock);
    bool are_done = !captures.has_thread && !snapshots.has_thread;
    pthread_mutex_unlock(&lock);
    return are_done;
}
