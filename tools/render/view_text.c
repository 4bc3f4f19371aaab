#include "render/view_text.h"

#include "analysis/duration_text.h"
#include "render/span_view_text.h"

static void add_times(struct buffer *out, int64_t time_ns, int64_t total_ns, size_t steps)
{
    buffer_printf(out, "%10s %9.1f%% ",
                  time_ns > 0 ? duration_text(time_ns / (int64_t)MAX(steps, 1)).text : "0",
                  100 * share_of(time_ns, total_ns));
}

static void add_row(struct buffer *out, const struct view_row *row, enum view view, size_t steps,
                    bool has_device)
{
    int64_t beside_ns = view == VIEW_PHASE ? row->figures[FIGURE_DEVICE_NS] : row->python_ns;
    if (view != VIEW_PHASE || has_device)
        buffer_printf(out, "%10s ",
                      view != VIEW_PHASE && row->lacks_operators ? "-"
                      : beside_ns > 0 ? duration_text(beside_ns / (int64_t)MAX(steps, 1)).text
                                      : "0");
    buffer_add_byte(out, ' ');
    if (view == VIEW_PHASE) {
        buffer_add_string(out, phase_name(row->phase));
        return;
    }
    if (view == VIEW_LINE) {
        table_add_line(out, row->frame);
    } else {
        table_add_name(out, row->frame->place.function);
        buffer_add_string(out, ", most at ");
        table_add_place(out, row->frame);
    }
    if (row->xla_ns > row->time_ns / 2)
        buffer_add_string(out, " (waiting for XLA)");
    else if (row->autograd_ns > row->time_ns / 2)
        buffer_add_string(out, " (waiting for the backward pass)");
    else if (view_row_state(row) != THREAD_RUNS)
        buffer_printf(out, " (%s)", thread_state_text(view_row_state(row)));
}

void view_add_table(struct buffer *out, const struct view_table *table, enum view view,
                    size_t steps, size_t top)
{
    static const char *const titles[VIEWS] = {" PHASE", "    PYTHON  LINE", "    PYTHON  FUNCTION"};
    if (view > VIEW_FUNCTION) {
        span_view_add_table(out, table, view, steps, top);
        return;
    }
    bool has_device = false;
    ARRAY_EACH (row, &table->rows)
        has_device |= row->figures[FIGURE_DEVICE_NS] > 0;
    if (table->rows.count == 0) {
        buffer_add_string(out, "No lines: the trace has neither samples nor Python calls.\n");
        return;
    }
    buffer_printf(out, "%10s %10s %s\n", steps > 0 ? "PER STEP" : "TIME",
                  steps > 0 ? "% OF STEP" : "% OF TRACE",
                  has_device ? "       GPU  PHASE" : titles[view]);
    int64_t rest_ns = 0;
    int64_t unknown_ns = table->total_ns;
    for (size_t at = 0; at < table->rows.count; at++) {
        const struct view_row *row = &table->rows.items[at];
        unknown_ns -= MIN(row->time_ns, unknown_ns);
        if (at >= top && view != VIEW_PHASE) {
            rest_ns = saturating_add(rest_ns, row->time_ns);
            continue;
        }
        add_times(out, row->time_ns, table->total_ns, steps);
        add_row(out, row, view, steps, has_device);
        buffer_add_byte(out, '\n');
    }
    const struct {
        int64_t time_ns;
        const char *name;
    } remainders[] = {{rest_ns, "(the rest)"}, {unknown_ns, "(no stack known)"}};
    for (size_t at = 0; at < COUNT_OF(remainders); at++) {
        if (share_of(remainders[at].time_ns, table->total_ns) < 0.0005)
            continue;
        add_times(out, remainders[at].time_ns, table->total_ns, steps);
        buffer_printf(out, "%10s  %s\n", "", remainders[at].name);
    }
}
