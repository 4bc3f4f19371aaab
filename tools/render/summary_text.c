#include "render/summary_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/escape.h"
#include "render/findings_text.h"
#include "render/memory_text.h"

enum { TOP_LINES = 5 };

static void add_step_line(struct buffer *out, const struct summary *summary)
{
    if (summary->spread.count == 0) {
        buffer_add_string(out, "No whole steps.\n");
        return;
    }
    const struct step_time *first = summary->steps.items;
    const struct step_time *last = first + summary->steps.count - 1;
    while (!first->is_whole)
        first++;
    while (!last->is_whole)
        last--;
    if (summary->infers_steps)
        buffer_add_string(out, "No steps are marked, so the optimizer's calls stand for them.\n");
    if (summary->runs_ahead)
        buffer_add_string(out, "The loop runs ahead of XLA, so XLA's runs time the steps.\n");
    if (first == last) {
        buffer_printf(out, "Step %" PRId64 ": %s\n", first->number,
                      duration_text(first->duration_ns).text);
        return;
    }
    const struct step_spread *spread = &summary->spread;
    buffer_printf(out, "Steps %" PRId64 " to %" PRId64 ": median %s, shortest %s, longest %s",
                  first->number, last->number, duration_text(spread->median_ns).text,
                  duration_text(spread->shortest_ns).text, duration_text(spread->longest_ns).text);
    buffer_printf(out, "; mean %s, deviation %s\n", duration_text(spread->mean_ns).text,
                  duration_text(spread->deviation_ns).text);
}

static void add_host_step_line(struct buffer *out, const struct summary *summary)
{
    bool differs = false;
    ARRAY_EACH (step, &summary->steps)
        differs |= step->is_whole && step->duration_ns != interval_length(step->host);
    if (differs)
        buffer_printf(
            out, "A step lasts until its work on the device ends. On the host, the median is %s.\n",
            duration_text(summary->spread.host_median_ns).text);
}

static double percent(int64_t part, int64_t whole)
{
    return 100 * share_of(part, whole);
}

static void add_wait_line(struct buffer *out, const char *title, int64_t wait_ns,
                          const struct summary *summary)
{
    size_t steps = summary->spread.count;
    if (wait_ns > 0)
        buffer_printf(out, "%s: %s %s (%.1f%% of %s)\n", title,
                      duration_text(wait_ns / (int64_t)MAX(steps, 1)).text,
                      steps > 0 ? "a step" : "in all", percent(wait_ns, summary->measured_ns),
                      steps > 0 ? "the step" : "the trace");
}

static bool communicates(const struct gpu_time *gpu)
{
    return gpu->overlap_ns > 0 || gpu->communication_ns > 0;
}

static void add_idle_line(struct buffer *out, const struct model *model)
{
    struct view_table causes = view_of(model, VIEW_IDLE);
    size_t shown = 0;
    ARRAY_EACH (row, &causes.rows)
        if (percent(row->time_ns, causes.total_ns) >= 1)
            buffer_printf(out, "%s %s %.1f%%", shown++ == 0 ? "Idle for:" : ",", row->name.bytes,
                          percent(row->time_ns, causes.total_ns));
    if (shown > 0)
        buffer_add_string(out, ". --by idle says where.\n");
    view_free(&causes);
}

static void add_gpu_lines(struct buffer *out, const struct model *model)
{
    const struct gpu_time *gpu = &model->gpu;
    if (gpu->devices == 0)
        return;
    buffer_printf(out, "GPU time, %s", duration_text(gpu->total_ns).text);
    if (gpu->devices > 1)
        buffer_printf(out, " on %zu devices", gpu->devices);
    buffer_printf(out, ": compute %.1f%%, communication %.1f%%, memory %.1f%%, idle %.1f%%\n",
                  percent(gpu->compute_ns, gpu->total_ns),
                  percent(gpu->communication_ns, gpu->total_ns),
                  percent(gpu->memory_ns, gpu->total_ns), percent(gpu->idle_ns, gpu->total_ns));
    add_idle_line(out, model);
    if (communicates(gpu))
        buffer_printf(out, "Overlap: compute hides %s of communication (%.1f%%)\n",
                      duration_text(gpu->overlap_ns).text, 100 * gpu_overlap_share(gpu));
}

/* XLA's operations run beside the program's threads, so they have a table of their own. */
static size_t add_operators(struct buffer *out, const struct summary *summary, bool are_xlas,
                            size_t top)
{
    int64_t all_ns = are_xlas ? summary->hlo_ns : summary->self_ns;
    size_t rows = 0;
    for (size_t at = 0; at < summary->operators.count && rows < top; at++) {
        const struct operator_total *total = &summary->operators.items[at];
        if ((total->kind == CALL_XLA_OP) != are_xlas)
            continue;
        if (rows++ == 0)
            buffer_printf(out, "\n%10s %7s %10s %10s %9s  %s\n", "SELF", "SELF %", "TOTAL", "MEAN",
                          "CALLS", are_xlas ? "HLO OPERATION (MODULE)" : "OPERATOR");
        buffer_printf(out, "%10s %6.1f%% %10s %10s %9" PRId64 "  ",
                      duration_text(total->self.time_ns).text, percent(total->self.time_ns, all_ns),
                      duration_text(total->total.time_ns).text,
                      duration_text(total_mean_ns(total)).text, total->calls);
        table_add_operation(out, *total->name, total->module);
        if (total->shapes->length > 0) {
            buffer_add_byte(out, ' ');
            table_add_name(out, *total->shapes);
        }
        buffer_add_byte(out, '\n');
    }
    if (rows > 0)
        buffer_printf(out, "SELF %% is of all %s own time, %s.\n",
                      are_xlas ? "HLO operations'" : "operators' and spans'",
                      duration_text(all_ns).text);
    return rows;
}

static void add_modules(struct buffer *out, const struct summary *summary, size_t top)
{
    buffer_printf(out, "\n%10s %7s %10s  %s\n", "SELF", "SELF %", "OPERATIONS", "HLO MODULE");
    for (size_t at = 0; at < MIN(top, summary->modules.count); at++) {
        const struct operator_total *total = &summary->modules.items[at];
        buffer_printf(out, "%10s %6.1f%% %10" PRId64 "  ", duration_text(total->self.time_ns).text,
                      percent(total->self.time_ns, summary->hlo_ns), total->calls);
        table_add_name(out, total->name->length > 0 ? *total->name : TEXT("(unnamed)"));
        buffer_add_byte(out, '\n');
    }
}

static void add_kernels(struct buffer *out, const struct summary *summary, size_t top)
{
    buffer_printf(out, "\n%10s %7s %10s %9s  %-13s  %s\n", "TOTAL", "TOTAL %", "MEAN", "CALLS",
                  "CLASS", "KERNEL");
    for (size_t at = 0; at < MIN(top, summary->kernels.count); at++) {
        const struct operator_total *total = &summary->kernels.items[at];
        buffer_printf(out, "%10s %6.1f%% %10s %9" PRId64 "  %-13s  ",
                      duration_text(total->total.time_ns).text,
                      percent(total->total.time_ns, summary->kernel_ns),
                      duration_text(total_mean_ns(total)).text, total->calls,
                      total_category(total));
        table_add_kernel(out, *total->name);
        buffer_add_byte(out, '\n');
    }
    buffer_printf(out, "TOTAL %% is of all kernels' time, %s.\n",
                  duration_text(summary->kernel_ns).text);
}

void summary_add_totals(struct buffer *out, const struct summary *summary, size_t top)
{
    if (add_operators(out, summary, true, top) > 0)
        add_modules(out, summary, top);
    add_operators(out, summary, false, top);
    if (summary->kernels.count > 0)
        add_kernels(out, summary, top);
    if (summary->operators.count == 0 && summary->kernels.count == 0)
        buffer_add_string(out, "No operators or spans.\n");
}

static void add_compilation_line(struct buffer *out, const compilation_list *compilations)
{
    if (compilations->count == 0)
        return;
    const struct compilation *longest = compilations->items;
    int64_t all_ns = 0;
    ARRAY_EACH (one, compilations) {
        all_ns = saturating_add(all_ns, interval_length(one->time));
        longest = interval_length(one->time) > interval_length(longest->time) ? one : longest;
    }
    buffer_printf(out, "Compilations: %zu, taking %s", compilations->count,
                  duration_text(all_ns).text);
    if (longest->function) {
        buffer_add_string(out, "; the longest is of ");
        table_add_name(out, *longest->function);
    }
    buffer_add_byte(out, '\n');
}

/* What each framework's source says of a capture that has none of its events. */
static void add_why_empty(struct buffer *out, const struct sidetrace_report *report)
{
    static const struct {
        const char *name;
        const char *if_ok;
    } frameworks[] = {{"pytorch", "It ran no operator in the window."},
                      {XLA_SOURCE, "It ran no operation in the window."}};
    bool has_framework = false;
    for (size_t at = 0; at < MIN(report->source_count, COUNT_OF(report->sources)); at++) {
        const struct sidetrace_source_report *source = &report->sources[at];
        for (size_t known = 0; known < COUNT_OF(frameworks); known++) {
            if (strcmp(source->name, frameworks[known].name) != 0)
                continue;
            buffer_printf(out, "  %s: ", frameworks[known].name);
            terminal_add_text(out, text_of(source->status == SIDETRACE_STATUS_OK
                                               ? frameworks[known].if_ok
                                               : source->message));
            buffer_add_byte(out, '\n');
            has_framework = true;
        }
    }
    if (!has_framework && report->id[0])
        buffer_add_string(out, "  The capture had no source for PyTorch, JAX or torch_xla, and the "
                               "job marked no span in the window.\n");
}

void trace_add_table(struct buffer *out, const struct job_trace *trace, size_t top)
{
    const struct summary *summary = &trace->summary;
    struct selection waits = selection_of(CAUSE_SYNC);
    if (text_starts(text_of(trace->info.report.step_source), "jit(")) {
        buffer_add_string(out, "A step is a call of ");
        table_add_name(out, text_of(trace->info.report.step_source));
        buffer_add_string(out, ". 'sidetrace run --step-on NAME' counts another function.\n");
    }
    add_step_line(out, summary);
    add_host_step_line(out, summary);
    add_wait_line(out, "Waiting for data", summary->data_wait_ns, summary);
    add_wait_line(out, "In collectives", summary->communication_ns, summary);
    add_wait_line(out, "XLA at work", summary->model.xla_work_ns, summary);
    add_wait_line(out, "Waiting for its results", selection_time_ns(&waits, &summary->model),
                  summary);
    add_compilation_line(out, &summary->model.compilations);
    add_gpu_lines(out, &summary->model);
    memory_add_peaks(out, summary);
    struct view_table lines = view_of(&summary->model, VIEW_LINE);
    if (lines.rows.count > 0) {
        buffer_add_byte(out, '\n');
        view_add_table(out, &lines, VIEW_LINE, summary->spread.count, MIN(top, TOP_LINES));
    }
    view_free(&lines);
    summary_add_totals(out, summary, top);
    if (summary->operators.count + summary->kernels.count == 0 && summary->self_ns == 0 &&
        summary->hlo_ns == 0 && summary->kernel_ns == 0) /* not filtered out */
        add_why_empty(out, &trace->info.report);
}

void job_add_trace(struct buffer *out, const struct job *job, const struct job_trace *trace,
                   size_t top)
{
    terminal_add_text(out, text_of(trace->path));
    buffer_printf(out, " (rank %" PRId64 ")\n", trace->info.report.rank);
    if (trace != job_leading_trace(job))
        summary_add_phase_line(out, &trace->summary, "");
    trace_add_table(out, trace, top);
    buffer_add_byte(out, '\n');
}

static void add_cell(struct buffer *out, bool is_known, int64_t duration_ns)
{
    buffer_printf(out, " %9s",
                  !is_known          ? "-"
                  : duration_ns == 0 ? "0"
                                     : duration_text(duration_ns).text);
}

static void add_rank_row(struct buffer *out, const struct job *job, const struct job_trace *trace)
{
    const struct summary *summary = &trace->summary;
    const struct gpu_time *gpu = &summary->model.gpu;
    int64_t steps = (int64_t)summary->spread.count;
    buffer_printf(out, "%5" PRId64 " %5" PRId64, trace->info.report.rank, steps);
    add_cell(out, steps > 0, summary->spread.median_ns);
    add_cell(out, steps > 1, summary->spread.deviation_ns);
    add_cell(out, steps > 0, summary->data_wait_ns / MAX(steps, 1));
    add_cell(out, job->compared_steps > 0, trace->lateness.waited_ns);
    add_cell(out, job->compared_steps > 0, trace->lateness.late_ns);
    buffer_printf(out, " %5zu", trace->lateness.last_steps);
    if (gpu->devices > 0)
        buffer_printf(out, " %6.1f%% %6.1f%% %6.1f%% %6.1f%%",
                      percent(gpu->compute_ns, gpu->total_ns),
                      percent(gpu->communication_ns, gpu->total_ns),
                      percent(gpu->memory_ns, gpu->total_ns), percent(gpu->idle_ns, gpu->total_ns));
    if (communicates(gpu))
        buffer_printf(out, " %6.1f%%", 100 * gpu_overlap_share(gpu));
    buffer_add_byte(out, '\n');
}

void job_add_rank_table(struct buffer *out, const struct job *job)
{
    bool has_gpu = false;
    for (size_t at = 0; at < job->traces.count; at++)
        has_gpu |= job->traces.items[at].summary.model.gpu.devices > 0;
    buffer_printf(out, "%5s %5s %9s %9s %9s %9s %9s %5s%s\n", "RANK", "STEPS", "MEDIAN",
                  "DEVIATION", "DATA", "WAITED", "LATE", "LAST",
                  has_gpu ? " COMPUTE    COMM  MEMORY    IDLE OVERLAP" : "");
    for (size_t at = 0; at < job->traces.count; at++)
        add_rank_row(out, job, &job->traces.items[at]);
    buffer_add_string(
        out,
        job->compared_steps > 0
            ? "Times are per step. A rank WAITED in collectives for the one that came LAST.\n\n"
            : "The ranks share no whole step with collectives, so who waited is not known.\n\n");
}
