#include "base/number.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "render/diff_text.h"

enum { DEFAULT_TOP = 20, PARTS_OF_A_PERCENT = 1000000 };

struct options {
    const char *paths[SIDES];
    int64_t top;
    const char *limit; /* as typed, or NULL */
    double limit_share;
    bool wants_json;
};

static void print_help(void)
{
    puts("Usage: sidetrace diff BEFORE AFTER [--fail-over PERCENT] [--top N] [--json]\n\n"
         "Prints what became slower or faster per step, largest change first, with what is new or\n"
         "gone. Each side is a trace, or a directory of traces.\n\n"
         "  --fail-over PERCENT   exit with 1 if the median step grew by more than this\n"
         "  --top N               how many changes (20; with --json, all)\n\n"
         "Example:\n"
         "  sidetrace diff main.json branch.json --fail-over 5%");
}

/* The sign is needed, since a bare 0.05 could mean either. */
static bool take_limit(struct arguments *arguments, struct options *options)
{
    if (!take_value(arguments, "--fail-over", &options->limit))
        return false;
    int64_t parts;
    if (!ends_with(options->limit, "%") ||
        number_scaled((struct text){options->limit, strlen(options->limit) - 1}, PARTS_OF_A_PERCENT,
                      &parts) != 0 ||
        parts < 0)
        refuse_usage(arguments, "--fail-over: '%s' is not a percentage, such as 5%%",
                     options->limit);
    options->limit_share = (double)parts / (100.0 * PARTS_OF_A_PERCENT);
    return true;
}

static void read_options(struct arguments *arguments, struct options *options)
{
    while (arguments_left(arguments))
        if (!take_limit(arguments, options) && !take_positive(arguments, "--top", &options->top) &&
            (options->paths[AFTER] ||
             !take_operand(arguments, &options->paths[options->paths[BEFORE] ? AFTER : BEFORE])))
            refuse_argument(arguments);
    if (!options->paths[AFTER])
        refuse_usage(arguments, "two traces are needed");
    options->wants_json = arguments->wants_json;
    if (options->top == 0)
        options->top = options->wants_json ? INT64_MAX : DEFAULT_TOP;
}

/* With a rank missing, the comparison would mislead. */
static bool read_whole(const char *path, struct inputs *inputs, struct job *job)
{
    struct error error = {0};
    if (inputs_add_all(inputs, path, &error) == 0)
        return inputs_analyse(inputs, job, (struct summary_options){0}) && job->failures.count == 0;
    complain("%s", error.text);
    return false;
}

static bool compare(const struct job jobs[SIDES], const struct options *options)
{
    struct diff diff = {0};
    struct error error = {0};
    if (diff_jobs(&diff, jobs, &error) == 0) {
        struct buffer out = {0};
        (options->wants_json ? diff_add_json : diff_add_table)(&out, &diff, (size_t)options->top);
        print_buffer(&out);
        if (options->limit && growth_share(diff.time_ns) > options->limit_share)
            error_set(&error, -ERANGE, "%s is %.2f%% slower, which is over %s",
                      diff.is_per_step ? "the median step" : "the trace",
                      100 * growth_share(diff.time_ns), options->limit);
    }
    if (error.code != 0)
        complain("%s", error.text);
    diff_free(&diff);
    return error.code == 0;
}

static int run(struct arguments *arguments)
{
    struct options options = {0};
    read_options(arguments, &options);
    struct inputs inputs[SIDES] = {0};
    struct job jobs[SIDES] = {0};
    bool passes = read_whole(options.paths[BEFORE], &inputs[BEFORE], &jobs[BEFORE]) &&
                  read_whole(options.paths[AFTER], &inputs[AFTER], &jobs[AFTER]) &&
                  compare(jobs, &options);
    for (enum side side = BEFORE; side < SIDES; side++) {
        job_free(&jobs[side]);
        inputs_free(&inputs[side]);
    }
    return passes ? EXIT_COMPLETE : EXIT_FAILED;
}

const struct subcommand diff_command = {
    "diff", "say what became slower or faster between two traces", print_help, run};
