/* stop, cancel and toggle: one command to each rank of a job, which answers at once. */
#include <inttypes.h>

#include "base/json_emit.h"
#include "cli/commands.h"
#include "cli/targets.h"

static void print_stop_help(void)
{
    puts("Usage: sidetrace stop [OPTIONS] [--json]\n\n"
         "Ends the capture now. The trace is kept, and goes where its request said.\n\n" TARGET_HELP
         "\nExample:\n"
         "  sidetrace capture --until-stopped --detach -o t.json; sleep 5; sidetrace stop");
}

static void print_cancel_help(void)
{
    puts("Usage: sidetrace cancel [OPTIONS] [--json]\n\n"
         "Ends the capture now and discards its trace.\n\n" TARGET_HELP "\nExample:\n"
         "  sidetrace cancel --pid 4242");
}

static void print_toggle_help(void)
{
    puts("Usage: sidetrace toggle on|off ACTIVITIES [OPTIONS] [--json]\n\n"
         "Switches activities of the capture under way. The trace shows the paused intervals.\n"
         "ACTIVITIES is a list of cpu, gpu, all, cpu_op, user_annotation and Kineto's other "
         "names.\n\n" TARGET_HELP "\nExample:\n"
         "  sidetrace toggle off cpu_op; sleep 5; sidetrace toggle on cpu_op");
}

static void print_answer_json(const struct found_process *process, const char *error)
{
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_text);
    emit_identity(&json, process);
    json_emit_bool(&json, "ok", !error);
    if (error)
        json_emit_string(&json, "error", error);
    else
        json_emit_null(&json, "error");
    print_json_line(&json);
}

static int send_to_ranks(const struct arguments *arguments, const struct target_options *options,
                         const struct command *command, const char *done)
{
    process_list targets = {0};
    int status = choose_targets(&targets, options, ONLY_CAPTURING_JOB);
    size_t count = status == EXIT_COMPLETE ? targets.count : 0;
    for (struct found_process *process = targets.items; process != targets.items + count; process++)
        if (process->error.code == 0)
            client_send(&process->stream, command, &process->error);
    int64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    size_t obeyed = 0;
    for (struct found_process *process = targets.items; process != targets.items + count;
         process++) {
        struct answer answer;
        bool has_answer =
            process->error.code == 0 &&
            client_receive(&process->stream, &answer, deadline_ns, &process->error) == 0;
        const char *error = !has_answer                ? process->error.text
                            : answer.type != ANSWER_OK ? answer.message
                                                       : NULL;
        if (arguments->wants_json)
            print_answer_json(process, error);
        else if (error)
            complain("%s: %s", process_label(process).text, error);
        else
            say("%s: %s", process_label(process).text, done);
        obeyed += !error;
        if (error && status == EXIT_COMPLETE)
            status = has_answer ? EXIT_REJECTED : EXIT_FAILED;
    }
    process_list_free(&targets);
    return obeyed > 0 && obeyed < count ? EXIT_INCOMPLETE : status;
}

static int end_capture(struct arguments *arguments, enum operation operation, const char *done)
{
    static struct target_options options;
    while (arguments_left(arguments))
        if (!take_target_option(arguments, &options))
            refuse_argument(arguments);
    return send_to_ranks(arguments, &options, &(struct command){.operation = operation}, done);
}

static int run_stop(struct arguments *arguments)
{
    return end_capture(arguments, OP_STOP, "stopped");
}

static int run_cancel(struct arguments *arguments)
{
    return end_capture(arguments, OP_CANCEL, "cancelled");
}

static int run_toggle(struct arguments *arguments)
{
    struct command command = {.operation = OP_TOGGLE};
    const char *state = NULL;
    static struct target_options options;
    while (arguments_left(arguments)) {
        const char *operand;
        uint64_t activities = 0;
        struct error error = {0};
        if (take_target_option(arguments, &options))
            continue;
        if (!take_operand(arguments, &operand))
            refuse_argument(arguments);
        if (!state && strcmp(operand, "on") != 0 && strcmp(operand, "off") != 0)
            refuse_usage(arguments, "expected on or off, not '%s'", operand);
        if (!state)
            state = operand;
        else if (activities_parse(text_of(operand), &activities, &error) != 0)
            refuse_usage(arguments, "%s", error.text);
        command.activities |= activities;
    }
    if (!state || command.activities == 0)
        refuse_usage(arguments, "on or off, and a list of activities, are needed");
    command.on = strcmp(state, "on") == 0;
    return send_to_ranks(arguments, &options, &command, command.on ? "toggled on" : "toggled off");
}

const struct subcommand stop_command = {"stop", "end a capture and keep it", print_stop_help,
                                        run_stop};
const struct subcommand cancel_command = {"cancel", "end a capture and discard it",
                                          print_cancel_help, run_cancel};
const struct subcommand toggle_command = {"toggle", "switch activities on or off",
                                          print_toggle_help, run_toggle};
