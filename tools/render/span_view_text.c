#include "render/span_view_text.h"

#include <inttypes.h>

#include "analysis/duration_text.h"
#include "analysis/idle.h"
#include "render/table_names.h"
#include "render/view_cells.h"

static void add_time(struct buffer *out, int64_t time_ns)
{
    buffer_printf(out, "%10s ", time_ns > 0 ? duration_text(time_ns).text : "0");
}

static void add_amount(struct buffer *out, double amount, const char *unit)
{
    buffer_printf(out, "%10s ", amount > 0 ? amount_text(amount, unit).text : "-");
}

static void add_share(struct buffer *out, double share)
{
    if (share > 0)
        buffer_printf(out, "%5.1f%% ", 100 * share);
    else
        buffer_printf(out, "%6s ", "-");
}

static bool any_has(const struct view_table *table, enum figure figure)
{
    ARRAY_EACH (row, &table->rows)
        if (row->figures[figure] > 0)
            return true;
    return false;
}

/* Which columns a table of operators or modules has. */
struct cost_columns {
    bool is_of_modules;
    bool has_device;
    bool has_backward;
    bool has_rates;
    bool has_peak;
};

static void add_cost_row(struct buffer *out, const struct view_row *row, int64_t total_ns,
                         struct cost_columns columns)
{
    const int64_t *figures = row->figures;
    int64_t time_ns =
        columns.has_device && !columns.is_of_modules ? figures[FIGURE_DEVICE_NS] : row->time_ns;
    add_time(out, time_ns);
    add_share(out, share_of(time_ns, total_ns));
    if (columns.has_backward)
        add_time(out, figures[FIGURE_BACKWARD_NS]);
    if (columns.has_device)
        add_time(out, figures[columns.is_of_modules ? FIGURE_DEVICE_NS : FIGURE_TOTAL_DEVICE_NS]);
    add_time(
        out,
        figures[columns.is_of_modules == columns.has_device ? FIGURE_TOTAL_NS : FIGURE_SELF_NS]);
    buffer_printf(out, "%8" PRId64 " ", figures[FIGURE_CALLS]);
    if (columns.has_rates) {
        add_amount(out, row_per_second(row, FIGURE_FLOPS), "");
        add_amount(out, row_per_second(row, FIGURE_BYTES), "B");
    }
    if (columns.has_peak)
        add_share(out, share_of(figures[FIGURE_PEAK_FLOPS_NS], figures[FIGURE_RATED_NS]));
    buffer_add_byte(out, ' ');
    table_add_name(out, row->name);
    struct text detail = row->details[DETAIL_SHAPES];
    if (detail.length > 0) {
        buffer_add_string(out, columns.is_of_modules ? " in " : " ");
        table_add_name(out, detail);
    }
    buffer_add_byte(out, '\n');
}

static void add_costs(struct buffer *out, const struct view_table *table, enum view view,
                      size_t top)
{
    struct cost_columns columns = {view == VIEW_MODULE, any_has(table, FIGURE_DEVICE_NS),
                                   any_has(table, FIGURE_BACKWARD_NS), any_has(table, FIGURE_FLOPS),
                                   any_has(table, FIGURE_PEAK_FLOPS_NS)};
    bool of_modules = columns.is_of_modules;
    buffer_printf(out, "%10s %6s %s%s%10s %8s %s%s %s\n",
                  columns.has_device ? "GPU"
                  : of_modules       ? "TOTAL"
                                     : "SELF",
                  "%", columns.has_backward ? "  BACKWARD " : "",
                  !columns.has_device ? ""
                  : of_modules        ? "  GPU SELF "
                                      : " GPU TOTAL ",
                  columns.has_device ? (of_modules ? "HOST" : "HOST SELF")
                                     : (of_modules ? "SELF" : "TOTAL"),
                  "CALLS", columns.has_rates ? "    FLOP/S    BYTES/S " : "",
                  columns.has_peak ? "  PEAK " : "", of_modules ? "MODULE" : "OPERATOR");
    for (size_t at = 0; at < MIN(top, table->rows.count); at++)
        add_cost_row(out, &table->rows.items[at], table->total_ns, columns);
    buffer_printf(out, "Times are of the whole trace, and %% is of %s, %s.%s\n",
                  columns.has_device ? "all work on the GPU"
                  : of_modules       ? "all modules' time"
                                     : "all spans' own time",
                  duration_text(table->total_ns).text,
                  columns.has_rates ? "" : " For FLOP/s, capture with --shapes.");
}

static void add_collectives(struct buffer *out, const struct view_table *table, size_t top)
{
    buffer_printf(out, "%10s %8s %10s %10s %10s  %s\n", "TIME", "CALLS", "SIZE", "BUS/S", "SKEW",
                  "COLLECTIVE");
    for (size_t at = 0; at < MIN(top, table->rows.count); at++) {
        const struct view_row *row = &table->rows.items[at];
        int64_t matched = row->figures[FIGURE_MATCHED];
        add_time(out, row->time_ns);
        buffer_printf(out, "%8" PRId64 " ", row->figures[FIGURE_CALLS]);
        add_amount(out, (double)row->message_bytes, "B");
        add_amount(out, row_bus_bytes_per_second(row), "B");
        buffer_printf(out, "%10s  ",
                      matched > 0 ? duration_text(row->figures[FIGURE_SKEW_NS] / matched).text
                                  : "-");
        table_add_kernel(out, row->name);
        struct text description = row->details[DETAIL_DESCRIPTION];
        if (row->details[DETAIL_GROUP].length > 0) {
            buffer_add_string(out, " in group ");
            table_add_operation(out, row->details[DETAIL_GROUP],
                                text_is(description, "undefined") ? NULL : &description);
        }
        if (row->group_size > 0)
            buffer_printf(out, ", %" PRId64 " ranks", row->group_size);
        buffer_add_byte(out, '\n');
    }
    buffer_add_string(out, "TIME is of the whole trace; SIZE and SKEW are of one call. SKEW needs "
                           "the traces of two ranks of the group.\n");
}

static void add_site(struct buffer *out, const struct view_row *row)
{
    const char *separator = "";
    for (enum detail detail = DETAIL_OPERATOR; detail <= DETAIL_COPY; detail++) {
        if (row->details[detail].length == 0)
            continue;
        buffer_add_string(out, separator);
        table_add_name(out, row->details[detail]);
        separator = " > ";
    }
    if (row->frame) {
        buffer_add_string(out, *separator ? " at " : "");
        table_add_line(out, row->frame);
    }
}

static void add_timed_row(struct buffer *out, const struct view_row *row, enum view view,
                          int64_t steps)
{
    if (view == VIEW_CRITICAL_PATH) {
        buffer_printf(out, " %-13s  ", row->details[DETAIL_KIND].bytes);
        if (row->frame)
            table_add_line(out, row->frame);
        else if (text_is(row->details[DETAIL_KIND], "host") ||
                 text_is(row->details[DETAIL_KIND], "python"))
            table_add_name(out, row->name);
        else
            table_add_kernel(out, row->name);
        return;
    }
    buffer_printf(out, " %s", row->name.bytes);
    if (!row->frame && row->details[DETAIL_OPERATOR].length + row->details[DETAIL_CALL].length == 0)
        return;
    buffer_printf(out, "%*s", 20 - (int)row->name.length, "");
    if (view == VIEW_IDLE)
        buffer_printf(out, "%s in ", duration_text(row->figures[FIGURE_SITE_NS] / steps).text);
    add_site(out, row);
}

static void add_times(struct buffer *out, const struct view_table *table, enum view view,
                      size_t steps, size_t top)
{
    buffer_printf(out, "%10s %6s  %s\n", steps > 0 ? "PER STEP" : "TIME", "%",
                  view == VIEW_CRITICAL_PATH ? "KIND           ON THE CRITICAL PATH"
                  : view == VIEW_IDLE        ? "CAUSE               WHERE THE HOST WAS MOST"
                                             : "CAUSE               WHERE THE HOST WAS");
    int64_t divisor = (int64_t)MAX(steps, 1);
    int64_t rest_ns = 0;
    for (size_t at = 0; at < table->rows.count; at++) {
        const struct view_row *row = &table->rows.items[at];
        if (at >= top) {
            add_to(&rest_ns, row->time_ns);
            continue;
        }
        add_time(out, row->time_ns / divisor);
        add_share(out, share_of(row->time_ns, table->total_ns));
        add_timed_row(out, row, view, divisor);
        buffer_add_byte(out, '\n');
    }
    if (rest_ns > 0) {
        add_time(out, rest_ns / divisor);
        add_share(out, share_of(rest_ns, table->total_ns));
        buffer_add_string(out, " (the rest)\n");
    }
}

/* "The path is 70% host, 28% compute, 2% delay." */
static void add_path_kinds(struct buffer *out, const struct view_table *table)
{
    struct view_table kinds = {0};
    ARRAY_EACH (row, &table->rows)
        view_absorb(&kinds, hash_text(row->details[DETAIL_KIND]), row);
    view_sort(&kinds);
    buffer_add_string(out, "The path is");
    ARRAY_EACH (row, &kinds.rows)
        buffer_printf(out, "%s %.1f%% %s", row == kinds.rows.items ? "" : ",",
                      100 * share_of(row->time_ns, table->total_ns),
                      row->details[DETAIL_KIND].bytes);
    buffer_add_string(out, ".\n");
    view_free(&kinds);
}

static const char *why_empty(const struct view_table *table, enum view view)
{
    return view == VIEW_MODULE       ? "No modules: they are named by Python's calls. Capture with "
                                       "--stacks, or torch.profiler's with_stack=True.\n"
           : view == VIEW_COLLECTIVE ? "No collectives.\n"
           : view < VIEW_GAP         ? "No operators or spans.\n"
           : table->total_ns > 0     ? "The GPU is never idle.\n"
                                     : "No work on a GPU.\n";
}

void span_view_add_table(struct buffer *out, const struct view_table *table, enum view view,
                         size_t steps, size_t top)
{
    if (table->rows.count == 0) {
        buffer_add_string(out, why_empty(table, view));
    } else if (view == VIEW_OPERATOR || view == VIEW_MODULE) {
        add_costs(out, table, view, top);
    } else if (view == VIEW_COLLECTIVE) {
        add_collectives(out, table, top);
    } else {
        add_times(out, table, view, steps, top);
        if (view == VIEW_CRITICAL_PATH)
            add_path_kinds(out, table);
        else
            buffer_add_string(out, "% is of the GPU's time, busy and idle.\n");
    }
}
