#include "base/files.h"
#include "base/json_emit.h"
#include "cli/commands.h"
#include "cli/mine_option.h"
#include "cli/trace_output.h"
#include "findings/findings.h"
#include "history/directory.h"
#include "render/history_json.h"
#include "render/page.h"
#include "tables/inputs.h"

static void print_help(void)
{
    puts("Usage: sidetrace report TRACE... -o PAGE.html [--json]\n\n"
         "Writes one page, under 5 MB, that works offline: findings, step times and phases,\n"
         "a flame graph, timelines of a typical step and of the slowest, and operators.\n"
         "A directory stands for the traces in it, or for the newest of several sets.\n"
         "Of the directory of `run --history`, it plots the whole run and marks its changes.\n\n"
         "  --output PATH, -o     the page to write\n" MINE_HELP "\n"
         "Example:\n"
         "  sidetrace report traces/ -o page.html");
}

static void announce(const char *path, size_t size, bool wants_json)
{
    if (!wants_json) {
        say("%s", path);
        return;
    }
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_bytes);
    json_emit_string(&json, "output", path);
    json_emit_integer(&json, "bytes", (int64_t)size);
    print_json_line(&json);
}

static bool write_report(struct job *job, const char *path, bool wants_json)
{
    if (findings_draw(job) != 0) {
        complain("out of memory");
        return false;
    }
    struct buffer page = {0};
    struct error error = {0};
    if (page_write(&page, job, &error) == 0 && save_text(path, buffer_text(&page), &error) == 0)
        announce(path, page.length, wants_json);
    else
        complain("%s", error.text);
    buffer_free(&page);
    return error.code == 0;
}

static int report_history(const char *directory, const char *path, bool wants_json)
{
    struct history history;
    struct buffer page = {0};
    struct error error = {0};
    if (history_read(&history, directory, SIDETRACE_UNSET, &error) == 0)
        history_add_page(&page, &history);
    if (page.failed)
        error_system(&error, -ENOMEM, "cannot make the page");
    complain_of_notes(&history.notes);
    if (error.code == 0 && save_text(path, buffer_text(&page), &error) == 0)
        announce(path, page.length, wants_json);
    else
        complain("%s", error.text);
    buffer_free(&page);
    history_free(&history);
    return error.code == 0 ? EXIT_COMPLETE : EXIT_FAILED;
}

static int run(struct arguments *arguments)
{
    arrays_use_huge_pages = true;
    struct inputs inputs = {0};
    struct error error = {0};
    const char *output = NULL;
    const char *history = NULL;
    size_t operands = 0;
    struct mine_option mine = {0};
    while (arguments_left(arguments)) {
        const char *input;
        if (take_value(arguments, "-o", &output) || take_value(arguments, "--output", &output) ||
            take_mine(arguments, &mine))
            continue;
        if (!take_operand(arguments, &input))
            refuse_argument(arguments);
        operands++;
        if (is_history_directory(input))
            history = input;
        else if (inputs_add(&inputs, input, &error) != 0)
            complain("%s", error.text);
    }
    if (history && operands > 1)
        refuse_usage(arguments, "%s is a history, which gets a page of its own", history);
    if (!output || operands == 0)
        refuse_usage(arguments, "a trace and -o PAGE.html are needed");
    /* Else "-o *.json" would replace a trace. */
    char path[PATH_MAX];
    if ((!ends_with(output, ".html") && !ends_with(output, ".htm")) ||
        path_absolute(path, output) != 0)
        refuse_usage(arguments, "-o needs a path that ends in .html");
    if (history)
        return report_history(history, path, arguments->wants_json);

    struct job job;
    bool has_read = inputs_analyse(
        &inputs, &job, (struct model_options){1U << VIEW_CRITICAL_PATH, .mine = mine.patterns});
    complain_of_notes(&inputs.notes);
    bool is_complete = has_read && write_report(&job, path, arguments->wants_json) &&
                       job.failures.count == 0 && error.code == 0;
    job_free(&job);
    inputs_free(&inputs);
    return is_complete ? EXIT_COMPLETE : EXIT_FAILED;
}

const struct subcommand report_command = {"report", "write an HTML page", print_help, run};
