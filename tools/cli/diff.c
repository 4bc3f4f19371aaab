#include "base/number.h"
#include "cli/commands.h"
#include "render/diff_text.h"
#include "tables/inputs.h"

enum { DEFAULT_TOP = 20, PARTS_OF_A_PERCENT = 1000000 };

struct options {
    const char *paths[SIDES];
    int64_t top;
    const char *limit; /* as typed, or NULL */
    double limit_share;
    unsigned checked; /* a bit for each statistic */
    bool wants_json;
};

static void print_help(void)
{
    puts("Usage: sidetrace diff BEFORE AFTER [OPTIONS]\n\n"
         "Prints the lines, operators and kernels that became slower or faster per step, largest\n"
         "change first, with what is new or gone. Each side is a trace, or a directory of "
         "traces.\n\n"
         "  --fail-over PERCENT   exit with 1 if the median step grew by more than this\n"
         "  --fail-on LIST        check these instead: median, mean, p90, separated by commas\n"
         "  --json                one object\n"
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

static bool take_statistics(struct arguments *arguments, struct options *options)
{
    const char *list;
    if (!take_value(arguments, "--fail-on", &list))
        return false;
    for (const char *next = list; next;) {
        struct text name = {next, strcspn(next, ",")};
        enum statistic at = 0;
        while (at < STATISTICS && !text_is(name, statistic_name(at)))
            at++;
        if (at == STATISTICS)
            refuse_usage(arguments, "--fail-on: '%s' is not a list of median, mean and p90", list);
        options->checked |= 1U << at;
        next = next[name.length] ? next + name.length + 1 : NULL;
    }
    return true;
}

static void read_options(struct arguments *arguments, struct options *options)
{
    while (arguments_left(arguments))
        if (!take_limit(arguments, options) && !take_statistics(arguments, options) &&
            !take_positive(arguments, "--top", &options->top) &&
            (options->paths[AFTER] ||
             !take_operand(arguments, &options->paths[options->paths[BEFORE] ? AFTER : BEFORE])))
            refuse_argument(arguments);
    if (!options->paths[AFTER])
        refuse_usage(arguments, "two traces are needed");
    if (options->checked && !options->limit)
        refuse_usage(arguments, "--fail-on needs --fail-over");
    options->checked = options->checked ? options->checked : 1U << STATISTIC_MEDIAN;
    options->wants_json = arguments->wants_json;
    if (options->top == 0)
        options->top = options->wants_json ? INT64_MAX : DEFAULT_TOP;
}

/* With a rank missing, the comparison would mislead. */
static bool read_whole(const char *path, struct inputs *inputs, struct job *job)
{
    struct error error = {0};
    if (inputs_add_all(inputs, path, &error) != 0) {
        complain("%s", error.text);
        return false;
    }
    bool has_read = inputs_analyse(inputs, job, (struct model_options){0});
    complain_of_notes(&inputs->notes);
    return has_read && job->failures.count == 0;
}

static bool compare(const struct job jobs[SIDES], const struct options *options)
{
    struct diff diff = {0};
    struct error error = {0};
    if (diff_jobs(&diff, jobs, &error) == 0) {
        struct buffer out = {0};
        (options->wants_json ? diff_add_json : diff_add_table)(&out, &diff, (size_t)options->top);
        print_buffer(&out);
        static const char *const subjects[STATISTICS] = {"the median step", "the mean step",
                                                         "the 90th percentile of the steps"};
        for (enum statistic at = 0; options->limit && error.code == 0 && at < STATISTICS; at++)
            if ((options->checked & 1U << at) &&
                growth_share(diff.time_ns[at]) > options->limit_share)
                error_set(&error, -ERANGE, "%s is %.2f%% slower, which is over %s",
                          diff.is_per_step ? subjects[at] : "the trace",
                          100 * growth_share(diff.time_ns[at]), options->limit);
    }
    if (error.code != 0)
        complain("%s", error.text);
    diff_free(&diff);
    return error.code == 0;
}

static int run(struct arguments *arguments)
{
    arrays_use_huge_pages = true;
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

const struct subcommand diff_command = {"diff", "compare two traces", print_help, run};
