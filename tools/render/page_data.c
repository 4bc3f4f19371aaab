#include "render/page_data.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json_emit.h"
#include "findings/finding.h"
#include "model/report.h"
#include "render/findings_text.h"
#include "render/page_memory.h"
#include "render/page_stacks.h"
#include "sidetrace_source.h"

enum { LONGEST_NAME = 400, MAX_CHART_COLUMNS = 500 };

static void add_integers(struct json_emitter *json, const int64_t *values, size_t count)
{
    json_emit_array(json, NULL);
    for (size_t at = 0; at < count; at++)
        json_emit_integer(json, NULL, values[at]);
    json_end_array(json);
}

static void add_name(struct json_emitter *json, const char *key, struct text name)
{
    char cut[LONGEST_NAME + sizeof "..."];
    if (name.length > LONGEST_NAME) {
        size_t length = utf8_start(name, LONGEST_NAME).length;
        memcpy(cut, name.bytes, length);
        memcpy(cut + length, "...", sizeof "...");
        name = (struct text){cut, length + strlen("...")};
    }
    json_emit_text(json, key, name);
}

static void add_kernel_name(struct json_emitter *json, const char *key, struct text name)
{
    struct buffer shortened = {0};
    kernel_add_short_name(&shortened, name);
    add_name(json, key, buffer_text(&shortened));
    buffer_free(&shortened);
}

/* The directories stay out of a page that is passed on. */
static void add_label(struct json_emitter *json, const struct job *job,
                      const struct job_trace *trace)
{
    char rank[32];
    snprintf(rank, sizeof rank, "rank %" PRId64, trace->info.report.rank);
    if (job->has_ranks)
        json_emit_string(json, "label", rank);
    else
        add_name(json, "label", text_of(basename(trace->path)));
}

static void add_capture(struct json_emitter *json, const struct sidetrace_report *report)
{
    json_emit_object(json, "capture");
    json_emit_string(json, "outcome", sidetrace_outcome_name(report->outcome));
    json_emit_string(json, "reason", report->reason);
    json_emit_string(json, "message", report->message);
    json_emit_integer(json, "events", report->events);
    json_emit_integer(json, "dropped", report->dropped);
    json_emit_array(json, "sources");
    for (size_t at = 0; at < report->source_count; at++) {
        json_emit_object(json, NULL);
        json_emit_string(json, "name", report->sources[at].name);
        json_emit_string(json, "status", status_name(report->sources[at].status));
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

static void add_breakdown(struct json_emitter *json, const struct summary *summary)
{
    json_emit_integer(json, "measured", summary->measured_ns);
    json_emit_integer(json, "data_wait", summary->data_wait_ns);
    json_emit_integer(json, "communication", summary->communication_ns);
    json_emit_object(json, "phases");
    for (enum phase phase = 0; phase < PHASES; phase++)
        json_emit_integer(json, phase_name(phase), summary->model.phases_ns[phase]);
    json_end_object(json);
    if (summary->model.gpu.devices == 0)
        return;
    json_emit_object(json, "gpu");
    json_emit_integer(json, "compute", summary->model.gpu.compute_ns);
    json_emit_integer(json, "communication", summary->model.gpu.communication_ns);
    json_emit_integer(json, "memory", summary->model.gpu.memory_ns);
    json_emit_integer(json, "idle", summary->model.gpu.idle_ns);
    json_emit_integer(json, "overlap", summary->model.gpu.overlap_ns);
    json_end_object(json);
}

/* A column of the charts holds `stride` of the step numbers that any trace has. */
struct columns {
    ARRAY(int64_t) first_numbers;
    size_t stride;
    size_t numbers;
};

static bool plan_columns(struct columns *columns, const step_list *steps, size_t limit)
{
    for (size_t at = 0; at < steps->count; at++)
        columns->numbers += at == 0 || steps->items[at].number != steps->items[at - 1].number;
    columns->stride = MAX((columns->numbers + limit - 1) / limit, 1);
    for (size_t at = 0, seen = 0; at < steps->count; at++) {
        bool is_new = at == 0 || steps->items[at].number != steps->items[at - 1].number;
        if (!is_new || seen++ % columns->stride != 0)
            continue;
        int64_t *first = ARRAY_PUSH(&columns->first_numbers);
        if (!first)
            return false;
        *first = steps->items[at].number;
    }
    return true;
}

/* For each column, the trace's slowest step in it, or null. */
static void add_steps(struct json_emitter *json, const step_list *steps,
                      const struct columns *columns)
{
    json_emit_array(json, "steps");
    for (size_t next = 1, at = 0; next <= columns->first_numbers.count; next++) {
        const struct step_time *slowest = NULL;
        for (; at < steps->count; at++) {
            const struct step_time *step = &steps->items[at];
            if (next < columns->first_numbers.count &&
                step->number >= columns->first_numbers.items[next])
                break;
            if (step->is_whole && (!slowest || step->duration_ns > slowest->duration_ns))
                slowest = step;
        }
        if (slowest)
            add_integers(json,
                         (int64_t[]){slowest->number, slowest->duration_ns, slowest->data_wait_ns,
                                     slowest->communication_ns},
                         4);
        else
            json_emit_null(json, NULL);
    }
    json_end_array(json);
}

static bool is_singled_out(const struct page_content *content, const struct job_trace *trace)
{
    for (size_t at = 0; at < content->job->findings.count; at++)
        if (content->job->findings.items[at].trace == trace)
            return true;
    return trace == content->traces[SLOWEST];
}

static void add_traces(struct json_emitter *json, const struct page_content *content)
{
    const struct job *job = content->job;
    size_t stride = (job->traces.count + content->max_traces - 1) / content->max_traces;
    size_t max_columns = content->max_cells * stride / job->traces.count;
    struct columns columns = {0};
    if (!plan_columns(&columns, &content->job_totals.steps,
                      MAX(MIN(max_columns, MAX_CHART_COLUMNS), 1)))
        json->out->failed = true;
    json_emit_integer(json, "step_count", (int64_t)columns.numbers);
    json_emit_integer(json, "steps_per_column", (int64_t)columns.stride);
    json_emit_array(json, "columns");
    for (size_t at = 0; at < columns.first_numbers.count; at++)
        json_emit_integer(json, NULL, columns.first_numbers.items[at]);
    json_end_array(json);
    json_emit_array(json, "traces");
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        if (at % stride != 0 && !is_singled_out(content, trace))
            continue;
        json_emit_object(json, NULL);
        add_label(json, job, trace);
        json_emit_string(json, "file", basename(trace->path));
        json_emit_string(json, "warning", trace->info.warning);
        if (trace->info.report.id[0])
            add_capture(json, &trace->info.report);
        add_breakdown(json, &trace->summary);
        add_steps(json, &trace->summary.steps, &columns);
        json_end_object(json);
    }
    json_end_array(json);
    free(columns.first_numbers.items);
}

static void add_totals(struct json_emitter *json, const char *key, const struct total_list *list,
                       size_t limit)
{
    int64_t self_ns = 0;
    json_emit_object(json, key);
    json_emit_array(json, "rows");
    for (size_t at = 0; at < list->count; at++) {
        const struct operator_total *total = &list->items[at];
        self_ns = saturating_add(self_ns, total->self.time_ns);
        if (at >= limit)
            continue;
        json_emit_object(json, NULL);
        (total->kind == CALL_DEVICE_WORK ? add_kernel_name : add_name)(json, "name", *total->name);
        if (total->module)
            add_name(json, "module", *total->module);
        if (total->kind == CALL_DEVICE_WORK)
            json_emit_string(json, "kind", work_class_name(total->work_class));
        json_emit_integer(json, "calls", total->calls);
        json_emit_integer(json, "self", total->self.time_ns);
        json_emit_integer(json, "total", total->total.time_ns);
        json_end_object(json);
    }
    json_end_array(json);
    json_emit_integer(json, "count", (int64_t)list->count);
    json_emit_integer(json, "self", self_ns);
    json_end_object(json);
}

/* The starts and durations of the critical path's stays on the span's row. */
static void add_path(struct json_emitter *json, const struct timeline_sample *sample,
                     const path_segments *path, const struct timeline_sample_span *span)
{
    size_t room = sample->max_spans;
    json_emit_array(json, "path");
    ARRAY_EACH (segment, path) {
        struct interval time = interval_common(segment->time, sample->window);
        if (segment->pid != span->pid || segment->tid != span->tid || interval_length(time) <= 0 ||
            room == 0)
            continue;
        room--;
        add_integers(json,
                     (int64_t[]){saturating_subtract(time.start_ns, sample->window.start_ns),
                                 interval_length(time)},
                     2);
    }
    json_end_array(json);
}

static void begin_row(struct json_emitter *json, const struct timeline_sample *sample,
                      const path_segments *path, const struct timeline_sample_span *span)
{
    const struct text *name = timeline_sample_row_name(sample, span);
    char title[64];
    if (span->is_on_device)
        snprintf(title, sizeof title, "GPU %" PRId64 ", stream %" PRId64,
                 span->pid % SPARE_PID_OFFSET, span->tid);
    else
        snprintf(title, sizeof title, "thread %" PRId64, span->tid);
    json_emit_object(json, NULL);
    if (!span->is_on_device && name && name->length > 0)
        add_name(json, "name", *name);
    else
        json_emit_string(json, "name", title);
    add_path(json, sample, path, span);
    json_emit_array(json, "spans");
}

/* A span is its start, its duration and the position of its name. */
static void add_rows(struct json_emitter *json, const struct timeline_sample *sample,
                     const path_segments *path)
{
    struct buffer names = {0};
    struct json_emitter names_json = json_compact(&names, json_add_text);
    struct map positions = {0};
    json_emit_array(json, "rows");
    for (size_t at = 0; at < sample->spans.count; at++) {
        const struct timeline_sample_span *span = &sample->spans.items[at];
        uint64_t position = map_get(&positions, (uintptr_t)span->name);
        if (position == 0) {
            position = positions.count + 1;
            names.failed |= !map_put(&positions, (uintptr_t)span->name, position);
            (span->is_on_device ? add_kernel_name : add_name)(&names_json, NULL, *span->name);
        }
        if (at == 0 || timeline_sample_compare_rows(span - 1, span) != 0)
            begin_row(json, sample, path, span);
        add_integers(json, (int64_t[]){span->start_ns, span->duration_ns, (int64_t)position - 1},
                     3);
        if (at + 1 == sample->spans.count || timeline_sample_compare_rows(span, span + 1) != 0) {
            json_end_array(json);
            json_end_object(json);
        }
    }
    json_end_array(json);
    json_emit_array(json, "names");
    json_emit_raw(json, NULL, buffer_text(&names));
    json_end_array(json);
    json->out->failed |= names.failed;
    buffer_free(&names);
    map_free(&positions);
}

static void add_timelines(struct json_emitter *json, const struct page_content *content)
{
    json_emit_array(json, "timelines");
    for (size_t at = 0; at < content->timelines; at++) {
        const struct timeline_sample *sample = &content->samples[at];
        json_emit_object(json, NULL);
        add_label(json, content->job, content->traces[at]);
        json_emit_string(json, "title",
                         !content->steps[at] ? "Whole trace"
                         : at == TYPICAL     ? "Typical"
                                             : "Slowest");
        if (content->steps[at])
            json_emit_integer(json, "step", content->steps[at]->number);
        json_emit_integer(json, "duration",
                          saturating_subtract(sample->window.end_ns, sample->window.start_ns));
        if (content->steps[at])
            json_emit_integer(json, "host", interval_length(content->steps[at]->host));
        json_emit_integer(json, "left_out", (int64_t)sample->left_out);
        add_rows(json, sample, &content->traces[at]->summary.model.critical_path);
        json_end_object(json);
    }
    json_end_array(json);
}

static void add_overview(struct json_emitter *json, const struct page_content *content)
{
    const struct job *job = content->job;
    int64_t incomplete = 0;
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct trace_info *info = &job->traces.items[at].info;
        incomplete += info->report.outcome > SIDETRACE_OUTCOME_COMPLETE || info->warning[0];
    }
    json_emit_string(json, "version", SIDETRACE_VERSION);
    json_emit_string(json, "noun", job->has_ranks ? "rank" : "trace");
    json_emit_integer(json, "trace_count", (int64_t)job->traces.count);
    json_emit_integer(json, "incomplete", incomplete);
    json_emit_integer(json, "unreadable", (int64_t)job->failures.count);
    json_emit_integer(json, "median_step", content->job_totals.spread.median_ns);
    json_emit_integer(json, "median_host_step", content->job_totals.spread.host_median_ns);
    json_emit_integer(json, "longest_step", content->job_totals.spread.longest_ns);
    json_emit_array(json, "findings");
    for (size_t at = 0; at < job->findings.count; at++)
        json_emit_string(json, NULL, job->findings.items[at].text);
    json_end_array(json);
}

/* Of the trace that the first finding names, since that is where to look. */
static void add_stacks(struct json_emitter *json, const struct page_content *content)
{
    const struct job_trace *trace = job_leading_trace(content->job);
    json_emit_object(json, "stacks");
    add_label(json, content->job, trace);
    page_add_stacks(json, &trace->summary.model, content->max_frames);
    json_end_object(json);
}

static void add_memory(struct json_emitter *json, const struct job *job)
{
    const struct job_trace *trace = job_fullest_trace(job, SIDETRACE_UNSET);
    json_emit_object(json, "memory");
    add_label(json, job, trace);
    page_add_memory(json, &trace->summary);
    json_end_object(json);
}

static void add_job(struct json_emitter *json, const struct job_trace *trace)
{
    if (job_facts_are_known(&trace->info.job))
        job_facts_emit(json, "job", &trace->info.job);
    json_emit_array(json, "devices");
    for (size_t at = 0; at < MIN(trace->summary.devices.count, SIDETRACE_MAX_DEVICES); at++) {
        json_emit_object(json, NULL);
        add_name(json, "name", *trace->summary.devices.items[at].name);
        json_emit_integer(json, "memory", trace->summary.devices.items[at].memory);
        json_end_object(json);
    }
    json_end_array(json);
}

void page_add_data(struct buffer *out, const struct page_content *content)
{
    struct json_emitter json = json_compact(out, json_add_text);
    json_emit_object(&json, NULL);
    add_overview(&json, content);
    add_traces(&json, content);
    add_totals(&json, "operators", &content->job_totals.operators, content->max_totals);
    add_totals(&json, "kernels", &content->job_totals.kernels, content->max_totals);
    add_timelines(&json, content);
    add_stacks(&json, content);
    add_memory(&json, content->job);
    add_job(&json, job_leading_trace(content->job));
    json_end_object(&json);
}
