#include "base/files.h"
#include "base/json_emit.h"
#include "cli/commands.h"
#include "cli/mine_option.h"
#include "cli/trace_output.h"
#include "findings/findings.h"
#include "render/page.h"
#include "tables/inputs.h"

static void print_help(void)
{
    puts("Usage: sidetrace report TRACE... -o PAGE.html [--json]\n\n"
         "Writes one page, under 5 MB, that works offline: findings, step times and phases,\n"
         "a flame graph, timelines of a typical step and of the slowest, and operators.\n"
         "A directory stands for the traces in it, or for the newest of several sets.\n\n"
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

static int run(struct arguments *arguments)
{
    struct inputs inputs = {0};
    struct error error = {0};
    const char *output = NULL;
    struct mine_option mine = {0};
    while (arguments_left(arguments)) {
        const char *input;
        if (take_value(arguments, "-o", &output) || take_value(arguments, "--output", &output) ||
            take_mine(arguments, &mine))
            continue;
        if (!take_operand(arguments, &input))
            refuse_argument(arguments);
        if (inputs_add(&inputs, input, &error) != 0)
            complain("%s", error.text);
    }
    if (!output || (inputs.paths.count == 0 && error.code == 0))
        refuse_usage(arguments, "a trace and -o PAGE.html are needed");
    /* Else "-o *.json" would replace a trace. */
    char path[PATH_MAX];
    if ((!ends_with(output, ".html") && !ends_with(output, ".htm")) ||
        path_absolute(path, output) != 0)
        refuse_usage(arguments, "-o needs a path that ends in .html");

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

const struct subcommand report_command = {
    "report", "write one HTML page about a trace, or a job's ranks", print_help, run};
