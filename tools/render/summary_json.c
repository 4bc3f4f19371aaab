#include "render/summary_json.h"

#include "base/json_emit.h"
#include "findings/findings.h"
#include "model/place_json.h"
#include "model/report.h"
#include "render/view_cells.h"

static void add_seconds(struct json_emitter *json, const char *key, int64_t duration_ns)
{
    json_emit_fixed(json, key, duration_ns, 9);
}

static void add_share(struct json_emitter *json, const char *key, double share)
{
    buffer_printf(json_begin_value(json, key), "%.6f", share);
}

static void add_steps(struct json_emitter *json, const struct summary *summary)
{
    json_emit_array(json, "steps");
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        json_emit_object(json, NULL);
        json_emit_integer(json, "step", step->number);
        json_emit_bool(json, "whole", step->is_whole);
        add_seconds(json, "seconds", step->duration_ns);
        add_seconds(json, "host_seconds", interval_length(step->host));
        if (step->data_wait_ns > 0)
            add_seconds(json, "data_wait_seconds", step->data_wait_ns);
        if (step->communication_ns > 0)
            add_seconds(json, "collective_seconds", step->communication_ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void add_spread(struct json_emitter *json, const struct summary *summary)
{
    const struct step_spread *spread = &summary->spread;
    if (spread->count == 0) {
        json_emit_null(json, "step_time");
        return;
    }
    json_emit_object(json, "step_time");
    json_emit_integer(json, "steps", (int64_t)spread->count);
    json_emit_bool(json, "inferred", summary->infers_steps);
    add_seconds(json, "median_seconds", spread->median_ns);
    add_seconds(json, "host_median_seconds", spread->host_median_ns);
    add_seconds(json, "mean_seconds", spread->mean_ns);
    add_seconds(json, "deviation_seconds", spread->deviation_ns);
    add_seconds(json, "shortest_seconds", spread->shortest_ns);
    add_seconds(json, "p90_seconds", spread->p90_ns);
    add_seconds(json, "longest_seconds", spread->longest_ns);
    json_end_object(json);
}

static void add_gpu(struct json_emitter *json, const struct gpu_time *gpu)
{
    if (gpu->devices == 0) {
        json_emit_null(json, "gpu");
        return;
    }
    json_emit_object(json, "gpu");
    json_emit_integer(json, "devices", (int64_t)gpu->devices);
    add_seconds(json, "total_seconds", gpu->total_ns);
    add_seconds(json, "compute_seconds", gpu->compute_ns);
    add_seconds(json, "communication_seconds", gpu->communication_ns);
    add_seconds(json, "memory_seconds", gpu->memory_ns);
    add_seconds(json, "idle_seconds", gpu->idle_ns);
    add_seconds(json, "overlap_seconds", gpu->overlap_ns);
    add_share(json, "overlap_share", gpu_overlap_share(gpu));
    json_end_object(json);
}

static void add_memory_device(struct json_emitter *json, const struct summary *summary,
                              const struct memory_device *device)
{
    const struct memory *memory = &summary->model.memory;
    const struct frame *stack = memory->owners.items[device->peak_owner].stack;
    json_emit_object(json, NULL);
    json_emit_text(json, "device", *device->name);
    json_emit_bool(json, "snapshot", memory->is_snapshot);
    json_emit_integer(json, "peak_bytes", device->peak.bytes);
    json_emit_integer(json, "earlier_bytes", device->earlier);
    json_emit_count_or_null(json, "peak_step", device->peak_step);
    if (memory->is_snapshot)
        json_emit_null(json, "peak_seconds");
    else
        add_seconds(json, "peak_seconds",
                    saturating_subtract(device->peak.time_ns, summary->extent.start_ns));
    place_emit(json, "peak_place", stack && !memory->is_snapshot ? &stack->shown->place : NULL);
    json_emit_integer(json, "growth_bytes_per_step", device->growth);
    json_emit_count_or_null(json, "failed_bytes",
                            device->request.has_failed ? device->request.bytes : -1);
    json_emit_object(json, "kinds");
    for (enum memory_kind kind = MEMORY_PARAMETERS; kind < MEMORY_KINDS; kind++) {
        json_emit_object(json, memory_kind_name(kind));
        json_emit_integer(json, "bytes_at_peak", device->kinds_at_peak[kind]);
        json_emit_integer(json, "most_bytes", device->kinds_at_most[kind]);
        json_end_object(json);
    }
    json_end_object(json);
    json_end_object(json);
}

static void add_lateness(struct json_emitter *json, const struct rank_lateness *lateness,
                         size_t steps)
{
    if (steps == 0) {
        json_emit_null(json, "among_ranks");
        return;
    }
    json_emit_object(json, "among_ranks");
    json_emit_integer(json, "steps", (int64_t)steps);
    json_emit_integer(json, "last_steps", (int64_t)lateness->last_steps);
    add_seconds(json, "waited_seconds", lateness->waited_ns);
    add_seconds(json, "late_seconds", lateness->late_ns);
    json_end_object(json);
}

static void add_totals(struct json_emitter *json, const char *key, const struct total_list *list,
                       size_t top)
{
    json_emit_array(json, key);
    for (size_t at = 0; at < MIN(top, list->count); at++) {
        const struct operator_total *total = &list->items[at];
        json_emit_object(json, NULL);
        json_emit_text(json, "name", *total->name);
        if (total->shapes->length > 0)
            json_emit_text(json, "shapes", *total->shapes);
        if (total->module)
            json_emit_text(json, "module", *total->module);
        json_emit_string(json, "category", total_category(total));
        json_emit_integer(json, "calls", total->calls);
        add_seconds(json, "self_seconds", total->self.time_ns);
        add_seconds(json, "total_seconds", total->total.time_ns);
        if (total->kind == CALL_DEVICE_WORK)
            add_seconds(json, "launch_delay_seconds", total->launch_delay_ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void add_compilations(struct json_emitter *json, const compilation_list *compilations)
{
    json_emit_array(json, "compilations");
    ARRAY_EACH (one, compilations) {
        json_emit_object(json, NULL);
        if (one->function)
            json_emit_text(json, "function", *one->function);
        else
            json_emit_null(json, "function");
        add_seconds(json, "seconds", interval_length(one->time));
        json_emit_bool(json, "repeated", one->is_repeated);
        json_end_object(json);
    }
    json_end_array(json);
}

static void add_rows(struct json_emitter *json, const struct model *model, enum view view,
                     size_t top)
{
    struct view_table table = view_of(model, view);
    struct buffer name = {0};
    json_emit_array(json, "rows");
    for (size_t at = 0; at < table.rows.count && (at < top || view == VIEW_PHASE); at++) {
        struct cell cells[MAX_COLUMNS];
        view_row_cells(&table.rows.items[at], view, &name, cells);
        json_emit_object(json, NULL);
        cells_add_json(json, view_columns(view), cells);
        json_end_object(json);
    }
    json_end_array(json);
    json->out->failed |= table.has_failed || name.failed;
    buffer_free(&name);
    view_free(&table);
}

static void add_samples(struct json_emitter *json, const struct threads *threads)
{
    if (threads->source != FRAMES_FROM_SAMPLES) {
        json_emit_null(json, "samples");
        return;
    }
    json_emit_object(json, "samples");
    json_emit_integer(json, "count", threads->samples);
    json_emit_integer(json, "discarded", threads->discarded);
    json_end_object(json);
}

static void add_findings(struct json_emitter *json, const struct job *job,
                         const struct job_trace *trace)
{
    json_emit_array(json, "findings");
    for (size_t at = 0; at < job->findings.count; at++) {
        const struct finding *finding = &job->findings.items[at];
        if (finding->trace != trace)
            continue;
        json_emit_object(json, NULL);
        json_emit_string(json, "kind", finding_kind_name(finding->kind));
        json_emit_integer(json, "order", (int64_t)at + 1);
        place_emit(json, "place", finding->place.file.length > 0 ? &finding->place : NULL);
        add_share(json, "share", finding->share);
        add_seconds(json, "seconds", finding->cost_ns);
        json_emit_string(json, "text", finding->text);
        json_end_object(json);
    }
    json_end_array(json);
}

void summary_add_json(struct buffer *out, const struct job *job, const struct job_trace *trace,
                      enum view view, size_t top)
{
    const struct sidetrace_report *report = &trace->info.report;
    const struct summary *summary = &trace->summary;
    struct json_emitter json = json_spaced(out, json_add_bytes); /* for the paths */
    json_emit_object(&json, NULL);
    json_emit_string(&json, "trace", trace->path);
    json_emit_integer(&json, "rank", report->rank);
    if (report->id[0])
        report_emit_json(&json, "report", report);
    else
        json_emit_null(&json, "report");
    json.escape = json_add_text;
    add_steps(&json, summary);
    add_spread(&json, summary);
    add_seconds(&json, "measured_seconds", summary->measured_ns);
    add_seconds(&json, "data_wait_seconds", summary->data_wait_ns);
    add_seconds(&json, "collective_seconds", summary->communication_ns);
    add_gpu(&json, &summary->model.gpu);
    json_emit_array(&json, "memory");
    ARRAY_EACH (device, &summary->model.memory.devices)
        add_memory_device(&json, summary, device);
    json_end_array(&json);
    add_lateness(&json, &trace->lateness, job->compared_steps);
    add_totals(&json, "operators", &summary->operators, top);
    add_totals(&json, "kernels", &summary->kernels, top);
    add_totals(&json, "hlo_modules", &summary->modules, top);
    add_compilations(&json, &summary->model.compilations);
    add_samples(&json, &summary->model.threads);
    if (view != VIEWS)
        add_rows(&json, &summary->model, view, top);
    add_findings(&json, job, trace);
    json_end_object(&json);
    buffer_add_byte(out, '\n');
}
