#include "render/summary_json.h"

#include <inttypes.h>

#include "base/escape.h"
#include "model/report.h"

static void add_seconds(struct buffer *out, const char *key, int64_t duration_ns)
{
    buffer_printf(out, ", \"%s\": ", key);
    buffer_add_fixed(out, duration_ns, 9);
}

static void add_steps(struct buffer *out, const struct summary *summary)
{
    buffer_add_string(out, ", \"steps\": [");
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        buffer_printf(out, "%s{\"step\": %" PRId64 ", \"whole\": %s", at > 0 ? ", " : "",
                      step->number, json_bool_text(step->is_whole));
        add_seconds(out, "seconds", step->duration_ns);
        if (step->data_wait_ns > 0)
            add_seconds(out, "data_wait_seconds", step->data_wait_ns);
        if (step->communication_ns > 0)
            add_seconds(out, "collective_seconds", step->communication_ns);
        buffer_add_byte(out, '}');
    }
    buffer_add_byte(out, ']');
}

static void add_spread(struct buffer *out, const struct summary *summary)
{
    const struct step_spread *spread = &summary->spread;
    if (spread->count == 0) {
        buffer_add_string(out, ", \"step_time\": null");
        return;
    }
    buffer_printf(out, ", \"step_time\": {\"steps\": %zu, \"inferred\": %s", spread->count,
                  json_bool_text(summary->infers_steps));
    add_seconds(out, "median_seconds", spread->median_ns);
    add_seconds(out, "mean_seconds", spread->mean_ns);
    add_seconds(out, "deviation_seconds", spread->deviation_ns);
    add_seconds(out, "shortest_seconds", spread->shortest_ns);
    add_seconds(out, "p90_seconds", spread->p90_ns);
    add_seconds(out, "longest_seconds", spread->longest_ns);
    buffer_add_byte(out, '}');
}

static void add_gpu(struct buffer *out, const struct gpu_time *gpu)
{
    if (gpu->devices == 0) {
        buffer_add_string(out, ", \"gpu\": null");
        return;
    }
    buffer_printf(out, ", \"gpu\": {\"devices\": %zu", gpu->devices);
    add_seconds(out, "total_seconds", gpu->total_ns);
    add_seconds(out, "compute_seconds", gpu->compute_ns);
    add_seconds(out, "communication_seconds", gpu->communication_ns);
    add_seconds(out, "memory_seconds", gpu->memory_ns);
    add_seconds(out, "idle_seconds", gpu->idle_ns);
    add_seconds(out, "overlap_seconds", gpu->overlap_ns);
    buffer_printf(out, ", \"overlap_share\": %.6f}", gpu_overlap_share(gpu));
}

static void add_lateness(struct buffer *out, const struct rank_lateness *lateness, size_t steps)
{
    if (steps == 0) {
        buffer_add_string(out, ", \"among_ranks\": null");
        return;
    }
    buffer_printf(out, ", \"among_ranks\": {\"steps\": %zu, \"last_steps\": %zu", steps,
                  lateness->last_steps);
    add_seconds(out, "waited_seconds", lateness->waited_ns);
    add_seconds(out, "late_seconds", lateness->late_ns);
    buffer_add_byte(out, '}');
}

static void add_totals(struct buffer *out, const char *key, const struct total_list *list,
                       size_t top)
{
    buffer_printf(out, ", \"%s\": [", key);
    for (size_t at = 0; at < MIN(top, list->count); at++) {
        const struct operator_total *total = &list->items[at];
        buffer_printf(out, "%s{\"name\": ", at > 0 ? ", " : "");
        json_add_text(out, *total->name);
        if (total->shapes->length > 0) {
            buffer_add_string(out, ", \"shapes\": ");
            json_add_text(out, *total->shapes);
        }
        buffer_printf(out, ", \"category\": \"%s\", \"calls\": %" PRId64, total_category(total),
                      total->calls);
        add_seconds(out, "self_seconds", total->self.time_ns);
        add_seconds(out, "total_seconds", total->total.time_ns);
        buffer_add_byte(out, '}');
    }
    buffer_add_byte(out, ']');
}

static void add_findings(struct buffer *out, const struct job *job, const struct job_trace *trace)
{
    buffer_add_string(out, ", \"findings\": [");
    const char *separator = "";
    for (size_t at = 0; at < job->findings.count; at++) {
        const struct finding *finding = &job->findings.items[at];
        if (finding->trace != trace)
            continue;
        buffer_printf(out, "%s{\"kind\": \"%s\", \"share\": %.6f", separator,
                      finding_kind_name(finding->kind), finding->share);
        add_seconds(out, "seconds", finding->cost_ns);
        buffer_add_string(out, ", \"text\": ");
        json_add_text(out, text_of(finding->text));
        buffer_add_byte(out, '}');
        separator = ", ";
    }
    buffer_add_byte(out, ']');
}

void summary_add_json(struct buffer *out, const struct job *job, const struct job_trace *trace,
                      size_t top)
{
    const struct sidetrace_report *report = &trace->info.report;
    const struct summary *summary = &trace->summary;
    buffer_add_string(out, "{\"trace\": ");
    json_add_bytes(out, text_of(trace->path));
    buffer_printf(out, ", \"rank\": %" PRId64 ", \"report\": %s", report->rank,
                  report->id[0] ? "" : "null");
    if (report->id[0])
        report_add_json(out, report, json_add_bytes);
    add_steps(out, summary);
    add_spread(out, summary);
    add_seconds(out, "measured_seconds", summary->measured_ns);
    add_seconds(out, "data_wait_seconds", summary->data_wait_ns);
    add_seconds(out, "collective_seconds", summary->communication_ns);
    add_gpu(out, &summary->gpu);
    add_lateness(out, &trace->lateness, job->compared_steps);
    add_totals(out, "operators", &summary->operators, top);
    add_totals(out, "kernels", &summary->kernels, top);
    add_findings(out, job, trace);
    buffer_add_string(out, "}\n");
}
