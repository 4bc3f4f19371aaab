#include <inttypes.h>

#include "cli/commands.h"
#include "cli/targets.h"

static void print_help(void)
{
    puts("Usage: sidetrace status [OPTIONS] [--json]\n\n"
         "Shows each job's capture: the one under way, or else the last. With the flight\n"
         "recorder on, it also shows what each thread is inside.\n\n" TARGET_HELP "\n"
         "Example:\n"
         "  sidetrace capture --duration 1m --detach; sidetrace status");
}

static void print_status(const struct found_process *process)
{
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
    for (size_t at = 0; at < status->threads.count; at++) {
        const struct thread_place *place = &status->threads.items[at];
        struct buffer text = {0};
        place_add_text(&text, place);
        if (buffer_string(&text))
            say("  thread %" PRId64 " (%s): %s", place->tid, place->name, text.bytes);
        buffer_free(&text);
    }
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

static int run(struct arguments *arguments)
{
    static struct target_options options;
    while (arguments_left(arguments))
        if (!take_target_option(arguments, &options))
            refuse_argument(arguments);
    process_list targets = {0};
    int status = choose_targets(&targets, &options, ALL_JOBS);
    for (size_t at = 0, count = status == EXIT_COMPLETE ? targets.count : 0; at < count; at++) {
        (arguments->wants_json ? print_status_json : print_status)(&targets.items[at]);
        if (targets.items[at].error.code != 0)
            status = EXIT_FAILED;
    }
    process_list_free(&targets);
    return status;
}

const struct subcommand status_command = {"status", "show each job's present or last capture",
                                          print_help, run};
