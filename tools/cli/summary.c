#include <inttypes.h>

#include "cli/commands.h"
#include "cli/mine_option.h"
#include "findings/findings.h"
#include "history/directory.h"
#include "render/findings_text.h"
#include "render/history_json.h"
#include "render/history_text.h"
#include "render/memory_text.h"
#include "render/summary_csv.h"
#include "render/summary_json.h"
#include "render/summary_text.h"
#include "request/units.h"
#include "tables/inputs.h"

enum { DEFAULT_TOP = 15 };

struct name_filter {
    const char *text;
    bool excludes;
};

struct options {
    struct inputs inputs;
    const char *history;
    int64_t top;
    int64_t rank; /* or SIDETRACE_UNSET */
    enum total_order order;
    ARRAY(struct name_filter) filters;
    bool by_shape;
    enum view view; /* or VIEWS */
    struct mine_option mine;
    bool wants_json;
    const struct csv_table *csv;
    bool lacks_input;
};

static void print_help(void)
{
    puts(
        "Usage: sidetrace summary TRACE... [OPTIONS]\n\n"
        "Says what is slow or stuck and at which line, and then gives step times, the top lines,\n"
        "operators and kernels, and which rank the others waited for. A trace is a journal, JSON\n"
        "from sidetrace or Kineto (plain or gzipped), an .xplane.pb file or sidetrace's .pftrace.\n"
        "A directory stands for the traces in it. Of the directory of `run --history`, it says\n"
        "when the step time changed, on which rank, and which part of the step did.\n\n"
        "  --by VIEW             only one table:\n"
        "                          phase, line, function   the training thread's time\n"
        "                          operator, module        host and GPU time, and FLOP/s\n"
        "                          idle, gap               why the GPU has no work, and where\n"
        "                          collective              sizes, bus bandwidth and skew\n"
        "                          memory                  who holds it at the peak, and what "
        "grows\n"
        "                          critical-path           what sets the length of a "
        "step\n" MINE_HELP "  --top N               how many rows (15; with --json or --csv, all)\n"
        "  --sort KEY            self (the default), total, calls, mean or name\n"
        "  --filter TEXT         only names that contain this, in any case; may be repeated\n"
        "  --exclude TEXT        no names that contain this; may be repeated\n"
        "  --by-shape            a row for each operator and shape of its inputs\n"
        "  --rank N              this rank in full, in place of the sum of all ranks\n"
        "  --json                one object for each trace\n"
        "  --csv[=TABLE]         operators and kernels, or one table:\n"
        "                        " CSV_TABLE_NAMES "\n\n"
        "Examples:\n"
        "  sidetrace summary traces/\n"
        "  sidetrace summary traces/ --by line --mine transformers/\n"
        "  sidetrace summary t.json --filter conv --by-shape --sort total");
}

static _Noreturn void fail_without_memory(void)
{
    complain("out of memory");
    exit(EXIT_FAILED);
}

static bool take_order(struct arguments *arguments, enum total_order *order)
{
    static const char *const names[] = {
        [BY_SELF_TIME] = "self", [BY_TOTAL_TIME] = "total", [BY_CALLS] = "calls",
        [BY_MEAN_TIME] = "mean", [BY_NAME] = "name",
    };
    const char *name;
    if (!take_value(arguments, "--sort", &name))
        return false;
    for (*order = BY_SELF_TIME; *order < COUNT_OF(names); ++*order)
        if (strcmp(name, names[*order]) == 0)
            return true;
    refuse_usage(arguments, "--sort: '%s' is not self, total, calls, mean or name", name);
}

static bool take_view(struct arguments *arguments, enum view *view)
{
    const char *name;
    if (!take_value(arguments, "--by", &name))
        return false;
    *view = view_named(name);
    if (*view != VIEWS)
        return true;
    refuse_usage(arguments, "--by: '%s' is not " VIEW_NAMES, name);
}

static bool take_filter(struct arguments *arguments, struct options *options)
{
    const char *text;
    bool excludes = take_value(arguments, "--exclude", &text);
    if (!excludes && !take_value(arguments, "--filter", &text))
        return false;
    struct name_filter *filter = ARRAY_PUSH(&options->filters);
    if (!filter)
        fail_without_memory();
    *filter = (struct name_filter){text, excludes};
    return true;
}

static bool take_csv(struct arguments *arguments, const struct csv_table **table)
{
    const char *name = "";
    if (!take_flag(arguments, "--csv") && !take_value(arguments, "--csv", &name))
        return false;
    *table = csv_table_named(name);
    if (!*table)
        refuse_usage(arguments, "--csv: '%s' is not " CSV_TABLE_NAMES, name);
    return true;
}

static bool take_rank(struct arguments *arguments, int64_t *rank)
{
    const char *text;
    if (!take_value(arguments, "--rank", &text))
        return false;
    if (parse_count(text, rank) != 0 || *rank < 0)
        refuse_usage(arguments, "--rank: '%s' is not a rank", text);
    return true;
}

static bool take_input(struct arguments *arguments, struct options *options)
{
    const char *path;
    struct error error = {0};
    if (!take_operand(arguments, &path))
        return false;
    if (is_history_directory(path)) {
        if (options->history)
            refuse_usage(arguments, "one history is read at a time");
        options->history = path;
    } else if (inputs_add(&options->inputs, path, &error) != 0) {
        complain("%s", error.text);
        options->lacks_input = true;
    }
    return true;
}

static void read_options(struct arguments *arguments, struct options *options)
{
    while (arguments_left(arguments)) {
        if (take_flag(arguments, "--by-shape"))
            options->by_shape = true;
        else if (!take_input(arguments, options) && !take_view(arguments, &options->view) &&
                 !take_mine(arguments, &options->mine) &&
                 !take_positive(arguments, "--top", &options->top) &&
                 !take_order(arguments, &options->order) && !take_filter(arguments, options) &&
                 !take_csv(arguments, &options->csv) && !take_rank(arguments, &options->rank))
            refuse_argument(arguments);
    }
    options->wants_json = arguments->wants_json;
    if (options->history &&
        (options->inputs.paths.count > 0 || options->lacks_input || options->csv ||
         options->view != VIEWS || options->by_shape || options->mine.count > 0 ||
         options->filters.count > 0 || options->order != BY_SELF_TIME))
        refuse_usage(arguments, "%s is a history, which takes only --rank, --top and --json",
                     options->history);
    if (options->inputs.paths.count == 0 && !options->lacks_input && !options->history)
        refuse_usage(arguments, "a trace is needed");
    if (options->wants_json && options->csv)
        refuse_usage(arguments, "give --json or --csv, not both");
    if (options->view != VIEWS && ((options->csv && options->csv != csv_table_named("")) ||
                                   (options->by_shape && options->view != VIEW_OPERATOR) ||
                                   options->filters.count > 0 || options->order != BY_SELF_TIME))
        refuse_usage(arguments, "--by cannot be combined with --filter, --exclude, --sort or a "
                                "table for --csv, and only --by operator with --by-shape");
    if (options->view != VIEWS && options->csv)
        options->csv = csv_table_of_view(options->view);
    if (options->top == 0)
        options->top = options->wants_json || options->csv ? INT64_MAX : DEFAULT_TOP;
}

static bool passes_filters(const void *context, struct text name)
{
    const struct options *options = context;
    bool needs_match = false;
    bool has_match = false;
    for (size_t at = 0; at < options->filters.count; at++) {
        const struct name_filter *filter = &options->filters.items[at];
        bool matches = text_contains_in_any_case(name, filter->text);
        if (matches && filter->excludes)
            return false;
        needs_match |= !filter->excludes;
        has_match |= matches;
    }
    return has_match || !needs_match;
}

static void arrange(struct summary *summary, const struct options *options)
{
    struct total_list *lists[] = {&summary->operators, &summary->kernels};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        totals_keep(lists[at], passes_filters, options);
        totals_sort(lists[at], options->order);
    }
    totals_sort(&summary->modules, BY_SELF_TIME);
}

static bool is_shown(const struct job_trace *trace, const struct options *options)
{
    return options->rank == SIDETRACE_UNSET || options->rank == trace->info.report.rank;
}

static void print_trace(const struct job *job, const struct job_trace *trace,
                        const struct options *options)
{
    struct buffer out = {0};
    if (options->wants_json) {
        summary_add_json(&out, job, trace, options->view, (size_t)options->top);
    } else if (options->csv) {
        csv_add_rows(&out, options->csv, job, trace, (size_t)options->top);
    } else {
        job_add_trace(&out, job, trace, (size_t)options->top);
    }
    print_buffer(&out);
}

/* False if there is none to show. */
static bool print_traces(struct job *job, const struct options *options)
{
    bool has_printed = false;
    for (size_t at = 0; at < job->traces.count; at++) {
        struct job_trace *trace = &job->traces.items[at];
        if (is_shown(trace, options)) {
            arrange(&trace->summary, options);
            print_trace(job, trace, options);
            has_printed = true;
        }
    }
    if (!has_printed)
        complain("no trace is of rank %" PRId64, options->rank);
    return has_printed;
}

static void add_sum_of_ranks(struct buffer *out, const struct job *job,
                             const struct options *options)
{
    struct summary sum;
    summary_init(&sum);
    for (size_t at = 0; at < job->traces.count; at++)
        if (summary_absorb_totals(&sum, &job->traces.items[at].summary) != 0)
            fail_without_memory();
    arrange(&sum, options);
    buffer_add_string(out, "All ranks together (--rank N shows one):\n");
    summary_add_totals(out, &sum, (size_t)options->top);
    buffer_add_byte(out, '\n');
    summary_free(&sum);
}

/* Of all the traces that are shown, together. */
static bool print_view(const struct job *job, const struct options *options)
{
    struct view_table table = {0};
    size_t steps = 0;
    size_t traces = 0;
    bool all_step = true;
    bool is_of_samples = options->view == VIEW_LINE || options->view == VIEW_FUNCTION;
    struct buffer out = {0};
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct summary *summary = &job->traces.items[at].summary;
        if (!is_shown(&job->traces.items[at], options))
            continue;
        view_add(&table, options->view, &summary->model, &(struct selection){0});
        steps += summary->spread.count *
                 (options->view >= VIEW_GAP ? MAX(summary->model.gpu.devices, 1) : 1);
        all_step &= summary->spread.count > 0;
        traces++;
        if (is_of_samples && out.length == 0)
            warn_of_scarce_samples(&out, summary);
    }
    view_finish(&table, options->view);
    if (table.has_failed)
        fail_without_memory();
    if (traces > 1)
        buffer_printf(&out, "All %zu together (--rank N shows one):\n", traces);
    if (traces > 0)
        view_add_table(&out, &table, options->view, all_step ? steps : 0, (size_t)options->top);
    else
        complain("no trace is of rank %" PRId64, options->rank);
    if (is_of_samples && table.rows.count > 0 && options->mine.count == 0)
        buffer_add_string(
            &out, "A library's time counts where you call it. --mine PACKAGE/ looks inside.\n");
    print_buffer(&out);
    view_free(&table);
    return traces > 0;
}

/* Ranks' peaks do not add up, so this is of the one with the highest. */
static bool print_memory(const struct job *job, const struct options *options)
{
    size_t traces = 0;
    ARRAY_EACH (trace, &job->traces)
        traces += is_shown(trace, options);
    const struct job_trace *fullest = job_fullest_trace(job, options->rank);
    if (!fullest) {
        complain("no trace is of rank %" PRId64, options->rank);
        return false;
    }
    struct buffer out = {0};
    if (traces > 1)
        buffer_printf(&out, "Of %zu, rank %" PRId64 " has most (--rank N shows another):\n", traces,
                      fullest->info.report.rank);
    memory_add_tables(&out, &fullest->summary, (size_t)options->top);
    print_buffer(&out);
    return true;
}

static bool print_job(struct job *job, const struct options *options)
{
    if (findings_draw(job) != 0)
        fail_without_memory();
    bool is_text = !options->wants_json && !options->csv;
    if (is_text && options->view != VIEWS)
        return (options->view == VIEW_MEMORY ? print_memory : print_view)(job, options);
    struct buffer out = {0};
    if (options->csv)
        csv_add_header(&out, options->csv);
    if (is_text)
        job_add_headlines(&out, job, 0);
    if (is_text && job->has_ranks)
        job_add_rank_table(&out, job);
    print_buffer(&out);
    if (is_text && job->has_ranks && options->rank == SIDETRACE_UNSET)
        add_sum_of_ranks(&out, job, options);
    else if (!print_traces(job, options))
        return false;
    print_buffer(&out);
    return true;
}

static int print_history(const struct options *options)
{
    struct history history;
    struct error error = {0};
    struct buffer out = {0};
    int err = history_read(&history, options->history, options->rank, &error);
    if (err == 0 && options->wants_json) {
        history_add_json(&out, &history);
        buffer_add_byte(&out, '\n');
    } else if (err == 0) {
        history_add_text(&out, &history, (size_t)options->top);
    }
    complain_of_notes(&history.notes);
    if (err)
        complain("%s", error.text);
    print_buffer(&out);
    history_free(&history);
    return err ? EXIT_FAILED : EXIT_COMPLETE;
}

static int run(struct arguments *arguments)
{
    arrays_use_huge_pages = true;
    struct options options = {.rank = SIDETRACE_UNSET, .view = VIEWS};
    read_options(arguments, &options);
    if (options.history)
        return print_history(&options);
    struct job job;
    struct model_options how = {options.view < VIEWS ? 1U << options.view : 0, options.by_shape,
                                .mine = options.mine.patterns};
    bool has_read = inputs_analyse(&options.inputs, &job, how);
    complain_of_notes(&options.inputs.notes);
    bool is_complete =
        has_read && print_job(&job, &options) && job.failures.count == 0 && !options.lacks_input;
    job_free(&job);
    inputs_free(&options.inputs);
    free(options.filters.items);
    return is_complete ? EXIT_COMPLETE : EXIT_FAILED;
}

const struct subcommand summary_command = {"summary", "say where the time went", print_help, run};
