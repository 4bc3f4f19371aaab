#include "render/page_data.h"

#include <inttypes.h>

#include "base/escape.h"
#include "model/report.h"

enum { LONGEST_NAME = 400, MAX_COLUMNS = 500 };

/* Starts an item of a list, or a member of an object. */
static void separate(struct buffer *out)
{
    if (out->length > 0 && !strchr("[{:", out->bytes[out->length - 1]))
        buffer_add_byte(out, ',');
}

static void add_syntax(struct buffer *out, const char *syntax)
{
    separate(out);
    buffer_add_string(out, syntax);
}

static void add_key(struct buffer *out, const char *key, const char *opening)
{
    separate(out);
    buffer_printf(out, "\"%s\":%s", key, opening);
}

static void add_number(struct buffer *out, const char *key, int64_t value)
{
    add_key(out, key, "");
    buffer_add_integer(out, value);
}

static void add_string(struct buffer *out, const char *key, const char *value)
{
    add_key(out, key, "");
    json_add_text(out, text_of(value));
}

static void add_name(struct buffer *out, struct text name)
{
    char cut[LONGEST_NAME + sizeof "..."];
    if (name.length > LONGEST_NAME) {
        size_t length = LONGEST_NAME;
        while (length > LONGEST_NAME - 3 && (name.bytes[length] & 0xc0) == 0x80)
            length--; /* not inside a character */
        memcpy(cut, name.bytes, length);
        memcpy(cut + length, "...", sizeof "...");
        name = (struct text){cut, length + strlen("...")};
    }
    separate(out);
    json_add_text(out, name);
}

/* The directories stay out of a page that is passed on. */
static void add_label(struct buffer *out, const struct job *job, const struct job_trace *trace)
{
    add_key(out, "label", "");
    if (job->has_ranks)
        buffer_printf(out, "\"rank %" PRId64 "\"", trace->info.report.rank);
    else
        add_name(out, text_of(basename(trace->path)));
}

static void add_capture(struct buffer *out, const struct sidetrace_report *report)
{
    add_key(out, "capture", "{");
    add_string(out, "outcome", sidetrace_outcome_name(report->outcome));
    add_string(out, "reason", report->reason);
    add_string(out, "message", report->message);
    add_number(out, "events", report->events);
    add_number(out, "dropped", report->dropped);
    add_key(out, "sources", "[");
    for (size_t at = 0; at < report->source_count; at++) {
        add_syntax(out, "{");
        add_string(out, "name", report->sources[at].name);
        add_string(out, "status", status_name(report->sources[at].status));
        buffer_add_byte(out, '}');
    }
    buffer_add_string(out, "]}");
}

static void add_breakdown(struct buffer *out, const struct summary *summary)
{
    add_number(out, "measured", summary->measured_ns);
    add_number(out, "data_wait", summary->data_wait_ns);
    add_number(out, "communication", summary->communication_ns);
    if (summary->gpu.devices == 0)
        return;
    add_key(out, "gpu", "{");
    add_number(out, "compute", summary->gpu.compute_ns);
    add_number(out, "communication", summary->gpu.communication_ns);
    add_number(out, "memory", summary->gpu.memory_ns);
    add_number(out, "idle", summary->gpu.idle_ns);
    add_number(out, "overlap", summary->gpu.overlap_ns);
    buffer_add_byte(out, '}');
}

/* A column of the charts holds `stride` of the step numbers that any trace has. */
struct columns {
    ARRAY(int64_t) first_numbers;
    size_t stride;
    size_t numbers;
};

static bool plan_columns(struct columns *columns, const step_list *steps, size_t most)
{
    for (size_t at = 0; at < steps->count; at++)
        columns->numbers += at == 0 || steps->items[at].number != steps->items[at - 1].number;
    columns->stride = MAX((columns->numbers + most - 1) / most, 1);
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
static void add_steps(struct buffer *out, const step_list *steps, const struct columns *columns)
{
    add_key(out, "steps", "[");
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
        add_syntax(out, slowest ? "" : "null");
        if (slowest)
            buffer_printf(out, "[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]", slowest->number,
                          slowest->duration_ns, slowest->data_wait_ns, slowest->communication_ns);
    }
    buffer_add_byte(out, ']');
}

static bool is_singled_out(const struct page_content *content, const struct job_trace *trace)
{
    for (size_t at = 0; at < content->job->findings.count; at++)
        if (content->job->findings.items[at].trace == trace)
            return true;
    return trace == content->traces[SLOWEST];
}

static void add_traces(struct buffer *out, const struct page_content *content)
{
    const struct job *job = content->job;
    size_t stride = (job->traces.count + content->most_traces - 1) / content->most_traces;
    size_t most_columns = content->most_cells * stride / job->traces.count;
    struct columns columns = {0};
    if (!plan_columns(&columns, &content->job_totals.steps, MAX(MIN(most_columns, MAX_COLUMNS), 1)))
        out->failed = true;
    add_number(out, "step_count", (int64_t)columns.numbers);
    add_number(out, "steps_per_column", (int64_t)columns.stride);
    add_key(out, "columns", "[");
    for (size_t at = 0; at < columns.first_numbers.count; at++) {
        separate(out);
        buffer_add_integer(out, columns.first_numbers.items[at]);
    }
    buffer_add_byte(out, ']');
    add_key(out, "traces", "[");
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        if (at % stride != 0 && !is_singled_out(content, trace))
            continue;
        add_syntax(out, "{");
        add_label(out, job, trace);
        add_string(out, "file", basename(trace->path));
        add_string(out, "warning", trace->info.warning);
        if (trace->info.report.id[0])
            add_capture(out, &trace->info.report);
        add_breakdown(out, &trace->summary);
        add_steps(out, &trace->summary.steps, &columns);
        buffer_add_byte(out, '}');
    }
    buffer_add_byte(out, ']');
    free(columns.first_numbers.items);
}

static void add_totals(struct buffer *out, const char *key, const struct total_list *list,
                       size_t most)
{
    int64_t self_ns = 0;
    add_key(out, key, "{\"rows\":[");
    for (size_t at = 0; at < list->count; at++) {
        const struct operator_total *total = &list->items[at];
        self_ns = saturating_add(self_ns, total->self.time_ns);
        if (at >= most)
            continue;
        add_syntax(out, "{\"name\":");
        add_name(out, *total->name);
        if (total->kind == CALL_DEVICE_WORK)
            add_string(out, "kind", work_class_name(total->work_class));
        add_number(out, "calls", total->calls);
        add_number(out, "self", total->self.time_ns);
        add_number(out, "total", total->total.time_ns);
        buffer_add_byte(out, '}');
    }
    buffer_add_byte(out, ']');
    add_number(out, "count", (int64_t)list->count);
    add_number(out, "self", self_ns);
    buffer_add_byte(out, '}');
}

static void begin_row(struct buffer *out, const struct timeline_sample *timeline_sample,
                      const struct timeline_sample_span *span)
{
    const struct text *name = timeline_sample_row_name(timeline_sample, span);
    add_syntax(out, "{\"name\":");
    if (span->is_on_device)
        buffer_printf(out, "\"GPU %" PRId64 ", stream %" PRId64 "\"", span->pid % SPARE_PID_OFFSET,
                      span->tid);
    else if (name && name->length > 0)
        add_name(out, *name);
    else
        buffer_printf(out, "\"thread %" PRId64 "\"", span->tid);
    add_key(out, "spans", "[");
}

/* A span is its start, its duration and the position of its name. */
static void add_rows(struct buffer *out, const struct timeline_sample *timeline_sample)
{
    struct buffer names = {0};
    struct map positions = {0};
    add_key(out, "rows", "[");
    for (size_t at = 0; at < timeline_sample->spans.count; at++) {
        const struct timeline_sample_span *span = &timeline_sample->spans.items[at];
        uint64_t position = map_get(&positions, (uintptr_t)span->name);
        if (position == 0) {
            position = positions.count + 1;
            names.failed |= !map_put(&positions, (uintptr_t)span->name, position);
            add_name(&names, *span->name);
        }
        if (at == 0 || timeline_sample_compare_rows(span - 1, span) != 0)
            begin_row(out, timeline_sample, span);
        separate(out);
        buffer_printf(out, "[%" PRId64 ",%" PRId64 ",%" PRIu64 "]", span->start_ns,
                      span->duration_ns, position - 1);
        if (at + 1 == timeline_sample->spans.count ||
            timeline_sample_compare_rows(span, span + 1) != 0)
            buffer_add_string(out, "]}");
    }
    buffer_add_string(out, "],\"names\":[");
    buffer_add(out, names.bytes, names.length);
    buffer_add_byte(out, ']');
    out->failed |= names.failed;
    buffer_free(&names);
    map_free(&positions);
}

static void add_timelines(struct buffer *out, const struct page_content *content)
{
    add_key(out, "timelines", "[");
    for (size_t at = 0; at < content->timelines; at++) {
        const struct timeline_sample *timeline_sample = &content->timeline_samples[at];
        add_syntax(out, "{");
        add_label(out, content->job, content->traces[at]);
        add_string(out, "title",
                   !content->steps[at] ? "Whole trace"
                   : at == TYPICAL     ? "Typical"
                                       : "Slowest");
        if (content->steps[at])
            add_number(out, "step", content->steps[at]->number);
        add_number(
            out, "duration",
            saturating_subtract(timeline_sample->window.end_ns, timeline_sample->window.start_ns));
        add_number(out, "left_out", (int64_t)timeline_sample->left_out);
        add_rows(out, timeline_sample);
        buffer_add_byte(out, '}');
    }
    buffer_add_byte(out, ']');
}

static void add_overview(struct buffer *out, const struct page_content *content)
{
    const struct job *job = content->job;
    int64_t incomplete = 0;
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct trace_info *info = &job->traces.items[at].info;
        incomplete += info->report.outcome > SIDETRACE_OUTCOME_COMPLETE || info->warning[0];
    }
    add_string(out, "version", SIDETRACE_VERSION);
    add_string(out, "noun", job->has_ranks ? "rank" : "trace");
    add_number(out, "trace_count", (int64_t)job->traces.count);
    add_number(out, "incomplete", incomplete);
    add_number(out, "unreadable", (int64_t)job->failures.count);
    add_number(out, "median_step", content->job_totals.spread.median_ns);
    add_number(out, "longest_step", content->job_totals.spread.longest_ns);
    add_key(out, "findings", "[");
    for (size_t at = 0; at < job->findings.count; at++) {
        separate(out);
        json_add_text(out, text_of(job->findings.items[at].text));
    }
    buffer_add_byte(out, ']');
}

void page_add_data(struct buffer *out, const struct page_content *content)
{
    buffer_add_byte(out, '{');
    add_overview(out, content);
    add_traces(out, content);
    add_totals(out, "operators", &content->job_totals.operators, content->most_totals);
    add_totals(out, "kernels", &content->job_totals.kernels, content->most_totals);
    add_timelines(out, content);
    buffer_add_byte(out, '}');
}
