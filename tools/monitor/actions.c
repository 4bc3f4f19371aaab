#include "monitor/actions.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "analysis/duration_text.h"
#include "base/escape.h"
#include "model/report.h"
#include "monitor/child.h"
#include "monitor/growth.h"
#include "monitor/rotation.h"
#include "render/output.h"
#include "runtime/thread.h"

#define COMMAND_TIMEOUT_NS (60 * SECOND)
enum { MAX_WAITING = 1024, PERIODIC_STEPS = 3, MAX_COMPARED_STEPS = 100 };

static const char *const triggers[] = {"periodic", "healthy", "slowdown", "late_rank"};

/* Only the thread uses these. */
static struct {
    const struct monitor_options *options;
    pid_t job;
    void (*on_trace)(const struct sidetrace_report *report);
    struct rotation periodic, snapshots;
    report_list healthy; /* which is not rotated until another replaces it */
} own;

/* Guards what follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct action) queue; /* the first is under way */
static bool has_thread;

static void read_reports(struct text lines, report_list *reports)
{
    for (const char *end; (end = memchr(lines.bytes, '\n', lines.length));) {
        struct text line = {lines.bytes, (size_t)(end - lines.bytes)};
        struct sidetrace_report *report = ARRAY_PUSH(reports);
        if (report && !report_decode(line, report)) {
            reports->count--;
        } else if (report && !outcome_has_trace(report->outcome)) {
            complain_of_outcome("the monitor's capture", report);
            reports->count--;
        }
        lines = text_from(lines, line.length + 1);
    }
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
    int status = child_run(&(struct child){words, own.options->environment, "/", .output = &output,
                                           .timeout_ns = NEVER});
    if (status < 0)
        complain("the monitor cannot capture the job: %s", strerror(-status));
    read_reports(buffer_text(&output), &reports);
    buffer_free(&output);
    return reports;
}

static void run_users_command(const struct sidetrace_report *report)
{
    if (!own.options->on_trigger)
        return;
    struct buffer json = {0};
    report_add_json(&json, report, json_add_text);
    buffer_add_byte(&json, '\n');
    char *words[] = {"/bin/sh", "-c", (char *)own.options->on_trigger, NULL};
    int status = child_run(&(struct child){words, own.options->environment, own.options->directory,
                                           buffer_text(&json), .timeout_ns = COMMAND_TIMEOUT_NS});
    if (status == -ETIMEDOUT)
        complain("--on-trigger: the command was killed after 60 s");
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
    if (reports->count > 0) {
        complain("%s The monitor saved %s", text, telling->output);
        run_users_command(telling);
    } else {
        complain("%s It could not be captured.", text);
    }
    buffer_free(&message);
}

static void rotate(struct rotation *rotation, report_list *reports)
{
    ARRAY_EACH (report, reports)
        rotation_add(rotation, report->output, report->rank);
    free(reports->items);
}

static void perform(const struct action *action)
{
    if (action->kind == ACTION_SNAPSHOT) {
        own.on_trace(&action->report);
        run_users_command(&action->report);
        rotation_add(&own.snapshots, action->report.output, action->report.rank);
        return;
    }
    report_list reports = capture(action);
    ARRAY_EACH (report, &reports)
        COPY_STRING(report->trigger, triggers[action->kind]);
    if (action->kind >= ACTION_SLOWDOWN)
        announce(action, &reports);
    ARRAY_EACH (report, &reports)
        own.on_trace(report);
    if (action->kind != ACTION_HEALTHY || reports.count == 0) {
        rotate(action->kind == ACTION_PERIODIC ? &own.periodic : &own.snapshots, &reports);
        return;
    }
    static struct rotation replaced;
    replaced.keep = own.options->keep;
    rotate(&replaced, &own.healthy);
    own.healthy = reports;
}

static void *work(void *unused)
{
    static struct action action;
    pthread_mutex_lock(&lock);
    while (queue.count > 0) {
        action = queue.items[0];
        pthread_mutex_unlock(&lock);
        perform(&action);
        pthread_mutex_lock(&lock);
        memmove(queue.items, queue.items + 1, --queue.count * sizeof *queue.items);
    }
    has_thread = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

void actions_begin(const struct monitor_options *options, pid_t job,
                   void (*on_trace)(const struct sidetrace_report *report))
{
    own.options = options;
    own.job = job;
    own.on_trace = on_trace;
    own.periodic.keep = own.snapshots.keep = options->keep;
}

void actions_add(const struct action *action)
{
    pthread_mutex_lock(&lock);
    struct action *place = queue.count < MAX_WAITING ? ARRAY_PUSH(&queue) : NULL;
    if (place)
        *place = *action;
    has_thread = has_thread || thread_start(work, NULL) == 0;
    bool is_taken = place && has_thread;
    pthread_mutex_unlock(&lock);
    if (!is_taken)
        complain("the monitor is too busy, or has no resources, to act on a trigger now");
}

bool actions_include(enum action_kind kind)
{
    bool is_there = false;
    pthread_mutex_lock(&lock);
    ARRAY_EACH (action, &queue)
        is_there |= action->kind == kind;
    pthread_mutex_unlock(&lock);
    return is_there;
}

bool actions_are_done(void)
{
    pthread_mutex_lock(&lock);
    bool are_done = !has_thread;
    pthread_mutex_unlock(&lock);
    return are_done;
}
