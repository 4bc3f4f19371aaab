#include "render/page_memory.h"

#include "render/memory_text.h"

enum { MAX_DEVICES = 8, MAX_STEP_MARKS = 100 };

static void add_owners(struct json_emitter *json, const struct view_table *lines)
{
    struct buffer name = {0};
    json_emit_array(json, "owners");
    for (size_t at = 0; at < MIN(lines->rows.count, CHART_OWNERS); at++) {
        const struct view_row *line = &lines->rows.items[at];
        name.length = 0;
        memory_add_owner(&name, line);
        json_emit_object(json, NULL);
        json_emit_text(json, "name", buffer_text(&name));
        json_emit_integer(json, "bytes", line->time_ns);
        json_emit_integer(json, "growth", line->figures[FIGURE_GROWTH]);
        json_end_object(json);
    }
    json_end_array(json);
    buffer_free(&name);
}

static void add_chart(struct json_emitter *json, const struct memory_device *device,
                      const step_list *steps)
{
    const struct memory_chart *chart = device->chart;
    int64_t start_ns = chart->time.start_ns;
    json_emit_integer(json, "duration", interval_length(chart->time));
    json_emit_integer(json, "peak_time", saturating_subtract(device->peak.time_ns, start_ns));
    json_emit_count_or_null(json, "peak_step", device->peak_step);
    json_emit_array(json, "step_ends");
    ARRAY_EACH (step, steps)
        if (steps->count <= MAX_STEP_MARKS && !step->is_unfinished)
            json_emit_integer(json, NULL, saturating_subtract(step->host.end_ns, start_ns));
    json_end_array(json);
    json_emit_array(json, "columns");
    for (size_t column = 0; column < CHART_COLUMNS; column++) {
        json_emit_array(json, NULL);
        for (size_t owner = 0; owner <= chart->owners; owner++)
            json_emit_integer(json, NULL, chart->columns[column][owner]);
        json_end_array(json);
    }
    json_end_array(json);
}

void page_add_memory(struct json_emitter *json, const struct summary *summary)
{
    const struct memory *memory = &summary->model.memory;
    json_emit_array(json, "devices");
    for (size_t at = 0; at < MIN(memory->devices.count, MAX_DEVICES); at++) {
        const struct memory_device *device = &memory->devices.items[at];
        struct view_table lines = memory_lines(&summary->model.views[VIEW_MEMORY], device);
        json_emit_object(json, NULL);
        json_emit_text(json, "name", *device->name);
        json_emit_integer(json, "peak", device->peak.bytes);
        add_owners(json, &lines);
        if (device->chart)
            add_chart(json, device, &summary->steps);
        json_end_object(json);
        json->out->failed |= lines.has_failed;
        view_free(&lines);
    }
    json_end_array(json);
}
