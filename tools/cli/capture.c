#include <inttypes.h>
#include <stdlib.h>

#include "base/files.h"
#include "cli/capture_reduce.h"
#include "cli/commands.h"
#include "cli/config_file.h"
#include "cli/interrupts.h"
#include "cli/mine_option.h"
#include "cli/targets.h"
#include "client/coordinator.h"
#include "findings/findings.h"
#include "findings/slow_step.h"
#include "model/report.h"
#include "render/findings_text.h"
#include "render/summary_text.h"
#include "request/fields.h"

enum { DEFAULT_STEPS = 3, TOP_OPERATORS = 10 };

struct capture_run {
    struct coordinator coordinator;
    struct target_options options;
    bool until_stopped;
    struct config_file config;
    process_list targets;
    struct mine_option mine;
    struct job job; /* at first with a trace for each target, unless it is reduced */
    struct reduced_capture reduced;
};

struct flag_name {
    char text[32];
};

static struct flag_name flag_of(const char *field)
{
    struct flag_name flag;
    snprintf(flag.text, sizeof flag.text, "--%s", field);
    for (char *underscore; (underscore = strchr(flag.text, '_'));)
        *underscore = '-';
    return flag;
}

static void print_help(void)
{
    static const char *const placeholders[] = {
        [FIELD_FLAG] = "",           [FIELD_COUNT] = "N",        [FIELD_RATE] = "HZ",
        [FIELD_DURATION] = "TIME",   [FIELD_WALL_TIME] = "WHEN", [FIELD_SIZE] = "SIZE",
        [FIELD_ACTIVITIES] = "LIST", [FIELD_PATH] = "PATH, -o"};
    puts("Usage: sidetrace capture [OPTIONS]\n\n"
         "Captures every rank of a running job, says what is slow and at which line, and prints "
         "each\n"
         "trace's path. "
         "By default it takes 3 steps if the job steps, and else 1 s. Ctrl-C stops the\n"
         "capture and keeps the trace; a second one leaves the writing to the job.\n");
    for (const struct field *field = request_fields; field->name; field++) {
        struct flag_name flag = flag_of(field->name);
        printf("  %s %-*s %s\n", flag.text, 20 - (int)strlen(flag.text), placeholders[field->type],
               field->help);
    }
    puts(CONFIG_HELP
         "  --until-stopped       record until Ctrl-C or 'sidetrace stop'\n"
         "  --detach              return once the job has accepted; the job writes the "
         "trace\n" MINE_HELP TARGET_HELP REDUCE_HELP
         "  --json                print the reports, one to a line\n\n"
         "Examples:\n"
         "  sidetrace capture --steps 3\n"
         "  sidetrace capture --hosts 'node[01-16]:9012' --ranks 0-7 --steps 3\n"
         "  sidetrace capture --duration 500ms --delay 10s -o traces/\n"
         "  sidetrace capture --start-step 1000 --steps 5 --warmup-steps 2 --detach -o t.json.gz");
}

static bool take_field(struct arguments *arguments, struct sidetrace_request *request,
                       struct config_file *config)
{
    const char *name = NULL;
    const char *value = NULL;
    for (const struct field *field = request_fields; field->name && !name; field++)
        if (field->type == FIELD_FLAG
                ? take_flag(arguments, flag_of(field->name).text)
                : take_value(arguments, flag_of(field->name).text, &value) ||
                      (field->type == FIELD_PATH && take_value(arguments, "-o", &value)))
            name = field->name;
    struct error error = {0};
    if (name && request_set(request, name, value ? value : "true", &error) != 0)
        refuse_usage(arguments, "%s", error.text);
    if (name)
        config_file_note_flag(config, name, value ? value : "true");
    return name != NULL;
}

static void read_arguments(struct arguments *arguments, struct capture_run *run)
{
    struct sidetrace_request *request = &run->coordinator.command.request;
    sidetrace_request_init(request);
    while (arguments_left(arguments)) {
        if (take_flag(arguments, "--detach"))
            run->coordinator.command.detach = true;
        else if (take_flag(arguments, "--reduce"))
            run->coordinator.command.reduce = true;
        else if (take_flag(arguments, "--until-stopped"))
            run->until_stopped = true;
        else if (!take_target_option(arguments, &run->options) &&
                 !take_mine(arguments, &run->mine) &&
                 !take_value(arguments, "--config", &run->config.path) &&
                 !take_field(arguments, request, &run->config))
            refuse_argument(arguments);
    }
    if (run->until_stopped && (request->steps != 0 || request->duration_ns != 0))
        refuse_usage(arguments, "--until-stopped cannot be combined with --steps or --duration");
    config_file_apply(&run->config, arguments, request, run->until_stopped);
    if (run->coordinator.command.detach && run->options.hosts.count > 0)
        refuse_usage(arguments,
                     "--detach cannot be combined with --hosts: the trace streams back here");
    if (run->coordinator.command.reduce && run->options.hosts.count == 0)
        refuse_usage(arguments, "--reduce needs --hosts: it is each node's port that reduces");
    int err =
        path_absolute(run->coordinator.command.output, request->output ? request->output : ".");
    if (err)
        refuse_usage(arguments, "output: cannot find the path from the working directory: %s",
                     strerror(-err));
    request->output = run->coordinator.command.output;
    struct error error = {0};
    if (request_accept(&(struct sidetrace_request){0}, request, &error) != 0)
        refuse_usage(arguments, "%s", error.text);
}

static void choose_default_length(struct capture_run *run)
{
    struct sidetrace_request *request = &run->coordinator.command.request;
    if (run->until_stopped || request->steps != 0 || request->duration_ns != 0 ||
        request_looks_back(request))
        return;
    bool by_steps =
        request->start_step != SIDETRACE_UNSET || request->align != 0 || request->warmup_steps != 0;
    for (size_t at = 0; at < run->targets.count; at++)
        by_steps |= run->targets.items[at].status.step >= 0;
    if (by_steps)
        request->steps = DEFAULT_STEPS;
    else
        request->duration_ns = SECOND;
}

/* Shows the rank that is furthest behind. */
static void show_progress(const struct coordinator *coordinator, int percent)
{
    const struct sidetrace_report *slowest = NULL;
    for (size_t at = 0; at < coordinator->targets->count; at++)
        if (coordinator->is_followed[at] &&
            (!slowest || coordinator->clients[at].progress.report.stage < slowest->stage))
            slowest = &coordinator->clients[at].progress.report;
    if (!slowest && percent >= 0)
        progress_show("write: %d%%", percent);
    if (!slowest || slowest->stage == SIDETRACE_STAGE_DONE)
        return;
    double seconds = (double)slowest->stages[slowest->stage].duration_ns / SECOND;
    if (slowest->stage == SIDETRACE_STAGE_PENDING)
        progress_show("pending: %.1f s, waiting for the sources or the start", seconds);
    else
        progress_show("%s: %.1f s, %" PRId64 " events (Ctrl-C stops and keeps the trace)",
                      sidetrace_stage_name(slowest->stage), seconds, slowest->events);
}

static enum coordinator_order check_interrupts(const struct coordinator *coordinator, int percent)
{
    if (coordinator->shows_progress)
        show_progress(coordinator, percent);
    return interrupts_count() > 1    ? ORDER_LEAVE
           : interrupts_count() == 1 ? ORDER_STOP
                                     : ORDER_GO_ON;
}

static struct event_consumer *begin_summary(void *run, size_t target)
{
    return &((struct capture_run *)run)->job.traces.items[target].summary.sink;
}

static void end_summary(void *run, size_t target, const struct trace_info *info)
{
    struct job_trace *trace = &((struct capture_run *)run)->job.traces.items[target];
    trace->info = *info;
    trace->error.code = summary_finish(&trace->summary);
}

static int prepare_summaries(struct capture_run *run)
{
    static struct trace_observer observer = {begin_summary, .end = end_summary};
    for (size_t at = 0; at < run->targets.count; at++) {
        struct job_trace *trace = ARRAY_PUSH(&run->job.traces);
        if (!trace)
            return -ENOMEM;
        trace->error.code = -ENODATA; /* until it has been written */
        summary_init_for_job(&trace->summary, (struct model_options){.mine = run->mine.patterns});
    }
    observer.context = run;
    run->coordinator.observer = &observer;
    return 0;
}

static void print_paths(const struct capture_run *run)
{
    const struct rank_client *clients = run->coordinator.clients;
    bool are_alike = run->targets.count > 1;
    for (size_t at = 0; at < run->targets.count; at++)
        are_alike &= are_partial_alike(&clients->progress.report, &clients[at].progress.report);
    if (are_alike) {
        char who[256];
        snprintf(who, sizeof who, "all %zu ranks, such as %.200s", run->targets.count,
                 process_label(clients->process).text);
        complain_of_outcome(who, &clients->progress.report);
    }
    for (const struct rank_client *client = clients; client < clients + run->targets.count;
         client++) {
        const struct sidetrace_report *report = &client->progress.report;
        bool needs_label = run->targets.count > 1 && (report->rank >= 0 || report->pid >= 0);
        if (!are_alike)
            complain_of_outcome(needs_label ? process_label(client->process).text : "", report);
        if (report->output[0] && client->state == RANK_DONE)
            say("%s", report->output);
        if (report->trigger[0] && report->output[0])
            say("  the ring reached back %.3f s", (double)report->reach_ns / SECOND);
    }
}

/* The 90th percentile of the steps before the capture, if that is slow; else 0. */
static int64_t recent_slow_step_ns(const process_list *targets)
{
    enum { MIN_STEP = 20 }; /* until then, the job's first steps may be that percentile */
    ARRAY_EACH (target, targets) {
        const struct recent_steps *recent = &target->status.vitals.recent;
        if (target->status.step >= MIN_STEP &&
            step_counts_as_slow(recent->p90_ns, recent->median_ns))
            return recent->p90_ns;
    }
    return 0;
}

static void print_results(struct capture_run *run)
{
    struct job *job = &run->job;
    bool is_reduced = run->coordinator.command.reduce;
    if (is_reduced)
        reduced_capture_print(&run->reduced);
    bool has_summary =
        (is_reduced || job_compare(job) == 0) && job->traces.count > 0 && findings_draw(job) == 0;
    struct buffer text = {0};
    if (has_summary)
        job_add_headlines(&text, job, recent_slow_step_ns(&run->targets));
    print_buffer(&text);
    print_paths(run);
    if (!has_summary)
        return;
    const struct job_trace *leading = job_leading_trace(job);
    buffer_add_byte(&text, '\n');
    if (run->targets.count > 1)
        buffer_printf(&text, "On rank %" PRId64 " (pid %" PRId64 "):\n", leading->info.report.rank,
                      leading->info.report.pid);
    trace_add_table(&text, leading, TOP_OPERATORS);
    print_buffer(&text);
}

static enum exit_status conclude(struct capture_run *run, bool wants_json)
{
    const struct rank_client *clients = run->coordinator.clients;
    size_t complete = 0;
    bool has_trace = false;
    for (const struct rank_client *client = clients; client < clients + run->targets.count;
         client++) {
        const struct sidetrace_report *report = &client->progress.report;
        bool is_done = client->state == RANK_DONE;
        bool is_accepted = is_done && report->outcome == SIDETRACE_OUTCOME_RUNNING;
        complete += is_accepted || (is_done && report->outcome == SIDETRACE_OUTCOME_COMPLETE);
        has_trace |= is_accepted || (is_done && outcome_has_trace(report->outcome));
        if (!is_done && client->process->address[0])
            complain("%s: left unconverted in %s", process_label(client->process).text,
                     client->progress.journal);
        else if (!is_done)
            complain("%s: left to the job, which writes %s; if the job is gone, convert %s",
                     process_label(client->process).text, report->output, client->progress.journal);
        if (wants_json && run->coordinator.command.reduce)
            reduced_capture_print_json(&run->reduced, client->position);
        else if (wants_json)
            print_report_json(report);
    }
    if (!wants_json)
        print_results(run);
    if (interrupts_count() > 1 && !has_trace)
        return EXIT_FAILED;
    return complete == run->targets.count ? EXIT_COMPLETE
           : has_trace                    ? EXIT_INCOMPLETE
                                          : exit_status_of(clients->progress.report.outcome);
}

static enum exit_status capture_targets(struct capture_run *run, bool wants_json)
{
    choose_default_length(run);
    for (size_t at = 0; at < run->targets.count; at++)
        config_catch_up(&run->config.config, &run->coordinator.command.request,
                        run->targets.items[at].status.step);
    run->coordinator.targets = &run->targets;
    run->coordinator.command.yields = run->options.wants_tree; /* the monitor's */
    run->coordinator.check = check_interrupts;
    run->coordinator.shows_progress = progress_is_shown();
    interrupts_catch();
    bool reduces = run->coordinator.command.reduce;
    struct model_options options = {.mine = run->mine.patterns};
    int err = reduces      ? reduced_capture_init(&run->reduced, &run->coordinator, options)
              : wants_json ? 0
                           : prepare_summaries(run);
    if (err == 0)
        err = coordinator_run(&run->coordinator);
    if (err == 0 && reduces)
        err = reduced_capture_finish(&run->reduced, &run->job);
    if (err)
        complain("cannot follow the capture: %s", strerror(-err));
    return err ? EXIT_FAILED : conclude(run, wants_json);
}

static int run_capture(struct arguments *arguments)
{
    static struct capture_run run;
    read_arguments(arguments, &run);
    enum exit_status status = choose_targets(&run.targets, &run.options, ONLY_JOB);
    if (status == EXIT_COMPLETE)
        status = capture_targets(&run, arguments->wants_json);
    coordinator_free(&run.coordinator);
    reduced_capture_free(&run.reduced);
    job_free(&run.job);
    process_list_free(&run.targets);
    return (int)status;
}

const struct subcommand capture_command = {"capture", "record a running job", print_help,
                                           run_capture};
