#include "render/summary_text.h"

#include <inttypes.h>
#include <stdio.h>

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

static void add_gpu_lines(struct buffer *out, const struct gpu_time *gpu)
{
    if (gpu->devices == 0)
        return;
    buffer_printf(out, "GPU time, %s", duration_text(gpu->total_ns).text);
    if (gpu->devices > 1)
        buffer_printf(out, " on %zu devices", gpu->devices);
    buffer_printf(out, ": compute %.1f%%, communication %.1f%%, memory %.1f%%, idle %.1f%%\n",
                  percent(gpu->compute_ns, gpu->total_ns),
                  percent(gpu->communication_ns, gpu->total_ns),
                  percent(gpu->memory_ns, gpu->total_ns), percent(gpu->idle_ns, gpu->total_ns));
    if (communicates(gpu))
        buffer_printf(out, "Overlap: compute hides %s of communication (%.1f%%)\n",
                      duration_text(gpu->overlap_ns).text, 100 * gpu_overlap_share(gpu));
}

static void add_operators(struct buffer *out, const struct summary *summary, size_t top)
{
    buffer_printf(out, "\n%10s %7s %10s %10s %9s  %s\n", "SELF", "SELF %", "TOTAL", "MEAN", "CALLS",
                  "OPERATOR");
    for (size_t at = 0; at < MIN(top, summary->operators.count); at++) {
        const struct operator_total *total = &summary->operators.items[at];
        buffer_printf(out, "%10s %6.1f%% %10s %10s %9" PRId64 "  ",
                      duration_text(total->self.time_ns).text,
                      percent(total->self.time_ns, summary->self_ns),
                      duration_text(total->total.time_ns).text,
                      duration_text(total_mean_ns(total)).text, total->calls);
        table_add_name(out, *total->name);
        if (total->shapes->length > 0) {
            buffer_add_byte(out, ' ');
            table_add_name(out, *total->shapes);
        }
        buffer_add_byte(out, '\n');
    }
    buffer_printf(out, "SELF %% is of all operators' and spans' own time, %s.\n",
                  duration_text(summary->self_ns).text);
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
        table_add_name(out, *total->name);
        buffer_add_byte(out, '\n');
    }
    buffer_printf(out, "TOTAL %% is of all kernels' time, %s.\n",
                  duration_text(summary->kernel_ns).text);
}

void summary_add_totals(struct buffer *out, const struct summary *summary, size_t top)
{
    if (summary->operators.count > 0)
        add_operators(out, summary, top);
    if (summary->kernels.count > 0)
        add_kernels(out, summary, top);
    if (summary->operators.count == 0 && summary->kernels.count == 0)
        buffer_add_string(out, "No operators or spans.\n");
}

void summary_add_table(struct buffer *out, const struct summary *summary, size_t top)
{
    add_step_line(out, summary);
    add_wait_line(out, "Waiting for data", summary->data_wait_ns, summary);
    add_wait_line(out, "In collectives", summary->communication_ns, summary);
    add_gpu_lines(out, &summary->gpu);
    struct view_table lines = view_of(&summary->model, VIEW_LINE);
    if (lines.rows.count > 0) {
        buffer_add_byte(out, '\n');
        view_add_table(out, &lines, VIEW_LINE, summary->spread.count, MIN(top, TOP_LINES));
    }
    view_free(&lines);
    summary_add_totals(out, summary, top);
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
    const struct gpu_time *gpu = &summary->gpu;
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
        has_gpu |= job->traces.items[at].summary.gpu.devices > 0;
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
