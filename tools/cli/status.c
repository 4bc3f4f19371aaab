#include <inttypes.h>

#include "cli/commands.h"
#include "cli/status_threads.h"
#include "cli/targets.h"

static void print_help(void)
{
    puts("Usage: sidetrace status [OPTIONS] [--json]\n\n"
         "Shows each job's capture: the one under way, or else the last. It also shows the\n"
         "line where each thread is and, with the flight recorder on, the spans that it is "
         "inside.\n\n" TARGET_HELP "\n"
         "Example:\n"
         "  sidetrace capture --duration 1m --detach; sidetrace status");
}

static void print_text(const struct rank_stacks *stacks)
{
    const struct found_process *process = stacks->rank;
    const struct job_status *status = &process->status;
    const struct sidetrace_report *capture = &status->capture;
    if (process->error.code != 0) {
        say("%s: %s", process_label(process).text, process->error.text);
        return;
    }
    char step[40] = "no steps yet";
    if (status->step >= 0)
        snprintf(step, sizeof step, "at step %" PRId64, status->step);
    say("%s: %s, %s", process_label(process).text, job_status_stage(status), step);
    print_thread_lines(stacks);
    if (!status->has_capture)
        return;
    bool is_running = capture->outcome == SIDETRACE_OUTCOME_RUNNING;
    say("  %s %.8s: %s, %" PRId64 " events, %" PRId64 " dropped",
        is_running ? "capture" : "last capture", capture->id,
        sidetrace_outcome_name(capture->outcome), capture->events, capture->dropped);
    if (status->paused[0])
        say("  paused: %s", status->paused);
    if (capture->message[0])
        say("  %s: %s", capture->reason, capture->message);
    if (capture->output[0])
        say("  output: %s", capture->output);
}

static void print_json(const struct rank_stacks *stacks)
{
    if (stacks->rank->error.code != 0) {
        print_status_json(stacks->rank);
        return;
    }
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_bytes);
    job_status_emit_members(&json, &stacks->rank->status);
    emit_thread_lines(&json, stacks);
    print_json_line(&json);
}

static int run(struct arguments *arguments)
{
    static struct target_options options;
    while (arguments_left(arguments))
        if (!take_target_option(arguments, &options))
            refuse_argument(arguments);
    process_list targets = {0};
    int status = choose_targets(&targets, &options, ALL_JOBS);
    struct rank_stacks *stacks = status == EXIT_COMPLETE ? fetch_stacks(&targets) : NULL;
    if (status == EXIT_COMPLETE && !stacks) {
        complain("out of memory");
        status = EXIT_FAILED;
    }
    for (size_t at = 0; stacks && at < targets.count; at++) {
        (arguments->wants_json ? print_json : print_text)(&stacks[at]);
        if (targets.items[at].error.code != 0)
            status = EXIT_FAILED;
    }
    rank_stacks_free(stacks, targets.count);
    process_list_free(&targets);
    return status;
}

const struct subcommand status_command = {"status", "show the latest capture", print_help, run};
