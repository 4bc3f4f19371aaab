#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/stacks_native.h"
#include "cli/stacks_text.h"
#include "cli/targets.h"
#include "model/place_json.h"

static void print_help(void)
{
    puts("Usage: sidetrace stacks [OPTIONS] [--json]\n\n"
         "Shows where every thread of every rank and worker is now. Equal stacks are shown once,\n"
         "the rarest first, and '>' marks the lines of your own code.\n\n" TARGET_HELP
         "  --native              also C frames and threads; it needs libdw and the right to "
         "ptrace\n\n"
         "Example:\n"
         "  sidetrace stacks --hosts 'node[01-16]'");
}

static void emit_places(struct json_emitter *json, const struct code_place *places, size_t count)
{
    for (size_t at = 0; at < count; at++)
        place_emit(json, NULL, &places[at]);
}

static void print_thread_json(struct job_thread who)
{
    const struct dumped_thread *thread = who.thread;
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_bytes);
    json_emit_string(&json, "host", who.rank->status.process.host);
    job_thread_emit(&json, who);
    json_emit_array(&json, "frames");
    emit_places(&json, thread->native.items, thread->native_callees);
    emit_places(&json, thread->frames.items, thread->frames.count);
    json_end_array(&json);
    if (thread->native.count > 0) {
        json_emit_array(&json, "native_frames");
        emit_places(&json, thread->native.items, thread->native.count);
        json_end_array(&json);
    }
    print_json_line(&json);
}

static void print_json(const struct rank_stacks *stacks, size_t count)
{
    for (const struct rank_stacks *rank = stacks; rank < stacks + count; rank++) {
        for (size_t at = 0; at < rank->dump.processes.count; at++) {
            const struct dumped_process *process = &rank->dump.processes.items[at];
            for (size_t thread = 0; thread < process->threads.count; thread++)
                print_thread_json(
                    (struct job_thread){rank->rank, process, &process->threads.items[thread]});
        }
    }
}

static void print_text(const struct rank_stacks *stacks, size_t count)
{
    const char *terminal = getenv("TERM");
    bool uses_bold =
        isatty(STDOUT_FILENO) && !getenv("NO_COLOR") && terminal && strcmp(terminal, "dumb") != 0;
    group_list groups = {0};
    struct buffer text = {.failed = group_stacks(stacks, count, &groups) != 0};
    for (size_t at = 0; at < groups.count && !text.failed; at++) {
        buffer_add_string(&text, at > 0 ? "\n" : "");
        stack_group_add_text(&text, &groups.items[at], uses_bold);
    }
    group_list_free(&groups);
    print_buffer(&text);
}

/* Last, where it does not scroll away. */
static enum exit_status complain_of_problems(const struct rank_stacks *stacks, size_t count)
{
    bool has_threads = false;
    bool is_whole = true;
    for (const struct rank_stacks *rank = stacks; rank < stacks + count; rank++) {
        struct process_label label = process_label(rank->rank);
        is_whole &= rank->error.code == 0;
        if (rank->error.code != 0)
            complain("%s: %s", label.text, rank->error.text);
        for (size_t at = 0; at < rank->dump.processes.count; at++) {
            const struct dumped_process *process = &rank->dump.processes.items[at];
            has_threads |= process->threads.count > 0;
            is_whole &= process->problem == DUMP_IS_WHOLE || process->problem == DUMP_EXITED;
            if (process->problem != DUMP_IS_WHOLE && process->is_worker)
                complain("worker %" PRId64 " of %s: %s", process->pid, label.text,
                         process->message);
            else if (process->problem != DUMP_IS_WHOLE)
                complain("%s: %s", label.text, process->message);
        }
    }
    if (is_whole && !has_threads)
        complain("no thread is running Python");
    return is_whole ? EXIT_COMPLETE : has_threads ? EXIT_INCOMPLETE : EXIT_FAILED;
}

static void complain_of_native(struct buffer *problems)
{
    char *rest = buffer_string(problems);
    while (rest && *rest)
        complain("C frames are missing: %s", strsep(&rest, "\n"));
    buffer_free(problems);
}

static enum exit_status show(process_list *ranks, bool wants_json, bool wants_native)
{
    struct rank_stacks *stacks = fetch_stacks(ranks);
    if (!stacks) {
        complain("out of memory");
        return EXIT_FAILED;
    }
    struct buffer problems = {0};
    if (wants_native && ranks->count > 0 && ranks->items->address[0])
        buffer_add_string(&problems, "--native cannot reach through --hosts; run it on the node\n");
    else if (wants_native)
        add_native_frames(ranks, stacks, &problems);
    (wants_json ? print_json : print_text)(stacks, ranks->count);
    enum exit_status status = complain_of_problems(stacks, ranks->count);
    if (problems.length > 0 && status == EXIT_COMPLETE)
        status = EXIT_INCOMPLETE;
    complain_of_native(&problems);
    rank_stacks_free(stacks, ranks->count);
    return status;
}

static int run(struct arguments *arguments)
{
    static struct target_options options;
    bool wants_native = false;
    while (arguments_left(arguments)) {
        if (take_flag(arguments, "--native"))
            wants_native = true;
        else if (!take_target_option(arguments, &options))
            refuse_argument(arguments);
    }
    process_list ranks = {0};
    enum exit_status status = choose_targets(&ranks, &options, ONLY_JOB);
    if (status == EXIT_COMPLETE)
        status = show(&ranks, arguments->wants_json, wants_native);
    process_list_free(&ranks);
    return status;
}

const struct subcommand stacks_command = {"stacks", "show where each thread is", print_help, run};
