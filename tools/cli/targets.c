#include "cli/targets.h"

#include <inttypes.h>

#include "base/escape.h"
#include "base/files.h"
#include "cli/unreached.h"
#include "client/connect_hosts.h"
#include "render/summary_text.h"

struct process_label process_label(const struct found_process *process)
{
    struct process_label label;
    const struct process_identity *who = &process->status.process;
    const char *on = process->address[0] ? " on " : "";
    if (who->rank >= 0 && who->pid >= 0)
        snprintf(label.text, sizeof label.text, "rank %" PRId64 " (pid %" PRId64 "%s%s)", who->rank,
                 who->pid, on, process->address);
    else if (who->rank >= 0 || who->pid >= 0)
        snprintf(label.text, sizeof label.text, "%s %" PRId64 "%s%s",
                 who->rank >= 0 ? "rank" : "pid", MAX(who->rank, who->pid), on, process->address);
    else
        COPY_STRING(label.text, process->address);
    return label;
}

struct count_text {
    char text[24];
};

static struct count_text count_text(int64_t count)
{
    struct count_text result = {"-"};
    if (count >= 0)
        snprintf(result.text, sizeof result.text, "%" PRId64, count);
    return result;
}

void print_process_table(FILE *stream, const process_list *processes)
{
    fprintf(stream, "%8s %5s %9s %10s  %-8s %s\n", "PID", "RANK", "STEP", "STEP TIME", "CAPTURE",
            "COMMAND");
    for (const struct found_process *process = processes->items;
         process < processes->items + processes->count; process++) {
        const struct job_status *status = &process->status;
        struct buffer command = {0};
        buffer_printf(&command, "%s%s", process->address, process->address[0] ? ": " : "");
        terminal_add_text(&command,
                          text_of(process->error.code ? process->error.text : status->command));
        fprintf(stream, "%8s %5s %9s %10s  %-8s %s\n", count_text(status->process.pid).text,
                count_text(status->process.rank).text, count_text(status->step).text,
                status->step_ns > 0 ? duration_text(status->step_ns).text : "-",
                process->error.code ? "?" : job_status_stage(status),
                buffer_string(&command) ? command.bytes : "");
        buffer_free(&command);
    }
}

void emit_identity(struct json_emitter *json, const struct found_process *process)
{
    const struct process_identity *who = &process->status.process;
    json_emit_count_or_null(json, "pid", who->pid);
    json_emit_count_or_null(json, "rank", who->rank);
    json_emit_string(json, "host", who->host);
}

void print_status_json(const struct found_process *process)
{
    struct buffer line = {0};
    if (process->error.code == 0) {
        struct json_emitter json = json_spaced(&line, json_add_bytes);
        job_status_emit(&json, NULL, &process->status);
        buffer_add_byte(&line, '\n');
        print_buffer(&line);
        return;
    }
    struct json_emitter json = begin_json_line(&line, json_add_text);
    emit_identity(&json, process);
    json_emit_string(&json, "error", process->error.text);
    print_json_line(&json);
}

typedef bool process_test(const struct found_process *process, int64_t value);

static bool is_rank(const struct found_process *process, int64_t unused)
{
    (void)unused;
    return !process->is_auxiliary;
}

static bool has_pid(const struct found_process *process, int64_t pid)
{
    return process->status.process.pid == pid || (pid != 0 && process->inner_pid == pid);
}

static bool is_rank_at_or_below(const struct found_process *process, int64_t pid)
{
    int64_t above = process->status.process.pid;
    for (int generation = 0; process->is_visible && above > 0 && above != pid && generation < 64;
         generation++)
        above = parent_of(above);
    return above == pid && !process->is_auxiliary;
}

static bool is_rank_with_pid(const struct found_process *process, int64_t pid)
{
    return has_pid(process, pid) && !process->is_auxiliary;
}

static bool is_capturing(const struct found_process *process, int64_t unused)
{
    (void)unused;
    return process->status.has_capture &&
           process->status.capture.outcome == SIDETRACE_OUTCOME_RUNNING;
}

/* Keeps those that pass, unless none does. Returns whether any did. */
static bool narrow(process_list *targets, process_test *passes, int64_t value)
{
    size_t kept = 0;
    for (size_t at = 0; at < targets->count; at++) {
        if (passes(&targets->items[at], value)) {
            struct found_process passed = targets->items[at];
            targets->items[at] = targets->items[kept];
            targets->items[kept++] = passed;
        }
    }
    while (kept > 0 && targets->count > kept)
        client_close(&targets->items[--targets->count].stream);
    return kept > 0;
}

static bool has_several_jobs(const process_list *targets)
{
    return targets->items[0].job != targets->items[targets->count - 1].job;
}

bool take_target_option(struct arguments *arguments, struct target_options *options)
{
    struct error error = {0};
    const char *list;
    if (take_value(arguments, "--hosts", &list))
        address_list_parse(list, &options->hosts, &error);
    else if (take_value(arguments, "--ranks", &list))
        rank_list_parse(list, &options->ranks, &error);
    else if (take_positive(arguments, "--private-tree", &options->pid))
        options->wants_tree = true;
    else if (!take_positive(arguments, "--pid", &options->pid) &&
             !take_value(arguments, "--token-file", &options->token_file))
        return false;
    if (error.code != 0)
        refuse_usage(arguments, "%s", error.text);
    if (options->pid != 0 && options->hosts.count > 0)
        refuse_usage(arguments, "--pid cannot be combined with --hosts; use --ranks");
    return true;
}

static enum exit_status find_remote_ranks(process_list *ranks, const struct target_options *options)
{
    struct token_source token;
    struct error error = {0};
    if (token_source_init(&token, options->token_file, &error) != 0) {
        complain("%s", error.text);
        return EXIT_USAGE;
    }
    if (connect_hosts(&options->hosts, &token, &options->ranks, ranks) == 0)
        return EXIT_COMPLETE;
    complain("out of memory");
    return EXIT_FAILED;
}

bool narrow_to_ranks(process_list *found, const struct target_options *options)
{
    int64_t pid = options->pid;
    if (pid == 0) {
        narrow(found, is_rank, 0);
        return true;
    }
    return (!options->wants_tree && narrow(found, is_rank_with_pid, pid)) ||
           narrow(found, is_rank_at_or_below, pid) || narrow(found, has_pid, pid);
}

enum exit_status find_ranks(process_list *ranks, const struct target_options *options)
{
    int64_t pid = options->pid;
    raise_descriptor_limit();
    if (options->hosts.count > 0)
        return find_remote_ranks(ranks, options);
    struct error error = {0};
    if (discover(ranks, &error) != 0) {
        complain("%s", error.text);
        return EXIT_FAILED;
    }
    if (!narrow_to_ranks(ranks, options)) {
        struct process_survey survey;
        struct buffer why = {0};
        process_survey(&survey, pid);
        unreached_explain(&why, &survey);
        complain("no job with pid %" PRId64 " can be captured: %s", pid,
                 buffer_string(&why) ? why.bytes : "");
        buffer_free(&why);
        return EXIT_REJECTED;
    }
    return EXIT_COMPLETE;
}

enum exit_status choose_targets(process_list *targets, const struct target_options *options,
                                enum target_choice choice)
{
    enum exit_status status = find_ranks(targets, options);
    if (status != EXIT_COMPLETE)
        return status;
    if (targets->count == 0) {
        complain("no job found; start one with 'sidetrace run -- PROGRAM', under the same user and "
                 "SIDETRACE_DIR");
        if (options->hosts.count == 0)
            complain_of_unreached(targets);
        return EXIT_REJECTED;
    }
    if (choice == ONLY_CAPTURING_JOB && has_several_jobs(targets))
        narrow(targets, is_capturing, 0);
    if (choice == ALL_JOBS || !has_several_jobs(targets)) {
        bool wants_all = choice == ONLY_JOB && !has_pid(targets->items, options->pid);
        return options->hosts.count > 0 || (!wants_all && options->ranks.count == 0) ||
                       choose_ranks(targets, &options->ranks, wants_all) == 0
                   ? EXIT_COMPLETE
                   : EXIT_FAILED;
    }
    complain("there are several jobs; choose one with --pid:");
    print_process_table(stderr, targets);
    return EXIT_USAGE;
}
