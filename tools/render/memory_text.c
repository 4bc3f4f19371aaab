#include "render/memory_text.h"

#include <inttypes.h>

#include "analysis/duration_text.h"
#include "render/table_names.h"

static struct duration_text bytes_text(int64_t bytes)
{
    return bytes > 0 ? amount_text((double)bytes, "B") : (struct duration_text){"0"};
}

static void add_peak(struct buffer *out, const struct memory *memory,
                     const struct memory_device *device)
{
    const struct memory_owner *owner = &memory->owners.items[device->peak_owner];
    buffer_add_string(out, "Memory on ");
    table_add_name(out, *device->name);
    buffer_printf(out, ": %s%s", bytes_text(device->peak.bytes).text,
                  !memory->is_snapshot         ? " at its peak"
                  : device->request.has_failed ? " when a request failed"
                                               : " at the snapshot");
    if (device->peak_step != SIDETRACE_UNSET)
        buffer_printf(out, ", in step %" PRId64, device->peak_step);
    if (!memory->is_snapshot && owner->stack) {
        buffer_add_string(out, ", at ");
        table_add_line(out, owner->stack->shown);
        if (owner->phase != MEMORY_IN_OTHER)
            buffer_printf(out, " (%s)", memory_phase_name(owner->phase));
    }
    buffer_add_byte(out, '.');
}

void memory_add_peaks(struct buffer *out, const struct summary *summary)
{
    const struct memory *memory = &summary->model.memory;
    ARRAY_EACH (device, &memory->devices) {
        add_peak(out, memory, device);
        buffer_add_string(out, device == memory->devices.items ? " --by memory says who holds it.\n"
                                                               : "\n");
    }
}

void memory_add_owner(struct buffer *out, const struct view_row *line)
{
    buffer_printf(out, "%s%s", line->details[DETAIL_KIND].bytes, line->frame ? ", " : "");
    if (line->frame)
        table_add_line(out, line->frame);
}

static void add_details(struct buffer *out, const struct view_row *row)
{
    if (row->stack && row->stack != row->frame) {
        buffer_add_string(out, " > ");
        table_add_line(out, row->stack);
    }
    const struct text parts[] = {row->details[DETAIL_MODULE], row->details[DETAIL_OPERATOR]};
    for (size_t at = 0; at < COUNT_OF(parts); at++) {
        buffer_add_string(out, parts[at].length > 0 ? " > " : "");
        table_add_name(out, parts[at]);
    }
    buffer_add_byte(out, '\n');
}

/* One line may call the whole model, so a large one is followed by its largest parts. */
static void add_line(struct buffer *out, const struct view_table *view, const struct view_row *line,
                     int64_t peak)
{
    enum { MAX_PARTS = 5 };
    int64_t growth = line->figures[FIGURE_GROWTH];
    buffer_printf(out, "%10s %5.1f%% %10s  %-16s ", bytes_text(line->time_ns).text,
                  100 * share_of(line->time_ns, peak), growth > 0 ? bytes_text(growth).text : "-",
                  line->details[DETAIL_KIND].bytes);
    if (line->frame)
        table_add_line(out, line->frame);
    else
        buffer_add_byte(out, '-');
    add_details(out, line);
    struct view_table parts = memory_parts(view, line);
    for (size_t at = 0; at < MIN(parts.rows.count, MAX_PARTS); at++) {
        const struct view_row *part = &parts.rows.items[at];
        if (part->time_ns < peak / 20 || share_of(part->time_ns, line->time_ns) >= 0.8)
            break;
        buffer_printf(out, "%47s%8s", "", bytes_text(part->time_ns).text);
        add_details(out, part);
    }
    view_free(&parts);
}

static void add_device(struct buffer *out, const struct model *model,
                       const struct memory_device *device, size_t top)
{
    bool is_snapshot = model->memory.is_snapshot;
    const char *title = is_snapshot ? "HELD" : "AT PEAK";
    add_peak(out, &model->memory, device);
    buffer_printf(out, "\n%10s %6s %10s  KIND\n", title, "%", is_snapshot ? "" : "AT MOST");
    for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
        if (device->kinds_at_most[kind] > 0)
            buffer_printf(out, "%10s %5.1f%% %10s  %s\n",
                          bytes_text(device->kinds_at_peak[kind]).text,
                          100 * share_of(device->kinds_at_peak[kind], device->peak.bytes),
                          is_snapshot ? "" : bytes_text(device->kinds_at_most[kind]).text,
                          memory_kind_name(kind));
    buffer_printf(out, "\n%10s %6s %10s  %-16s MADE AT\n", title, "%", "GROWTH", "KIND");
    struct view_table lines = memory_lines(&model->views[VIEW_MEMORY], device);
    int64_t rest = 0;
    for (size_t at = 0; at < lines.rows.count; at++) {
        const struct view_row *line = &lines.rows.items[at];
        if (at < top || line->figures[FIGURE_GROWTH] > device->growth / 10)
            add_line(out, &model->views[VIEW_MEMORY], line, device->peak.bytes);
        else
            add_to(&rest, line->time_ns);
    }
    if (rest > 0)
        buffer_printf(out, "%10s %5.1f%% %10s  (the rest)\n", bytes_text(rest).text,
                      100 * share_of(rest, device->peak.bytes), "");
    out->failed |= lines.has_failed;
    view_free(&lines);
}

void memory_add_tables(struct buffer *out, const struct summary *summary, size_t top)
{
    const struct memory *memory = &summary->model.memory;
    bool has_earlier = false;
    ARRAY_EACH (device, &memory->devices) {
        buffer_add_string(out, device == memory->devices.items ? "" : "\n");
        add_device(out, &summary->model, device, top);
        has_earlier |= device->earlier > 0;
    }
    if (memory->devices.count == 0)
        buffer_add_string(out, "No allocations. Capture with --memory, or run the job with "
                               "--flight-memory.\n");
    else
        buffer_printf(out, "GROWTH is per step.%s\n",
                      has_earlier ? " What was made before the capture has no line." : "");
}
