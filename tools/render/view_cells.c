#include "render/view_cells.h"

#include "analysis/frame_names.h"

#define DEMAND_COLUMNS                                                                 \
    {"flops", CELL_INTEGER}, {"bytes", CELL_INTEGER}, {"flops_per_second", CELL_REAL}, \
        {"bytes_per_second", CELL_REAL}, {"peak_flops_share", CELL_REAL},              \
    {                                                                                  \
        "peak_bytes_share", CELL_REAL                                                  \
    }
#define COST_COLUMNS                                                                          \
    {"calls", CELL_INTEGER}, {"self_seconds", CELL_SECONDS}, {"total_seconds", CELL_SECONDS}, \
        {"device_seconds", CELL_SECONDS}, {"total_device_seconds", CELL_SECONDS}, DEMAND_COLUMNS
#define GAP_COLUMNS                                                                               \
    {"name", CELL_TEXT}, {"seconds", CELL_SECONDS}, {"operator", CELL_TEXT}, {"call", CELL_TEXT}, \
        {"copy", CELL_TEXT},                                                                      \
    {                                                                                             \
        "place", CELL_PLACE                                                                       \
    }

const struct column *view_columns(enum view view)
{
    static const struct column columns[VIEWS][MAX_COLUMNS / 2] = {
        [VIEW_PHASE] = {{"name", CELL_TEXT},
                        {"seconds", CELL_SECONDS},
                        {"device_seconds", CELL_SECONDS}},
        [VIEW_LINE] = {{"name", CELL_TEXT},
                       {"seconds", CELL_SECONDS},
                       {"python_seconds", CELL_SECONDS},
                       {"place", CELL_PLACE}},
        [VIEW_OPERATOR] = {{"name", CELL_TEXT},
                           {"category", CELL_TEXT},
                           {"shapes", CELL_TEXT},
                           COST_COLUMNS},
        [VIEW_MODULE] = {{"name", CELL_TEXT},
                         {"parent", CELL_TEXT},
                         {"backward_device_seconds", CELL_SECONDS},
                         COST_COLUMNS},
        [VIEW_CRITICAL_PATH] = {{"name", CELL_TEXT},
                                {"seconds", CELL_SECONDS},
                                {"kind", CELL_TEXT},
                                {"place", CELL_PLACE}},
        [VIEW_COLLECTIVE] = {{"name", CELL_TEXT},
                             {"seconds", CELL_SECONDS},
                             {"group", CELL_TEXT},
                             {"group_description", CELL_TEXT},
                             {"group_ranks", CELL_TEXT},
                             {"group_size", CELL_INTEGER},
                             {"bytes", CELL_INTEGER},
                             {"calls", CELL_INTEGER},
                             {"bus_bytes_per_second", CELL_REAL},
                             {"skew_seconds", CELL_SECONDS}},
        [VIEW_GAP] = {GAP_COLUMNS},
        [VIEW_IDLE] = {GAP_COLUMNS, {"site_seconds", CELL_SECONDS}},
        [VIEW_MEMORY] = {{"name", CELL_TEXT},
                         {"bytes_at_peak", CELL_INTEGER},
                         {"growth_bytes_per_step", CELL_INTEGER},
                         {"device", CELL_TEXT},
                         {"kind", CELL_TEXT},
                         {"operator", CELL_TEXT},
                         {"module", CELL_TEXT},
                         {"phase", CELL_TEXT},
                         {"place", CELL_PLACE}},
    };
    return columns[view == VIEW_FUNCTION ? VIEW_LINE : view];
}

double row_per_second(const struct view_row *row, enum figure figure)
{
    return share_of(row->figures[figure], row->figures[FIGURE_RATED_NS]) * SECOND;
}

double row_bus_bytes_per_second(const struct view_row *row)
{
    return collective_bus_bytes(row) * row_per_second(row, FIGURE_CALLS);
}

static struct cell positive_integer(int64_t value)
{
    return integer_cell(value > 0, value);
}

static struct cell positive_real(double value)
{
    return real_cell(value > 0, value);
}

static void add_costs(struct cell *cell, const struct view_row *row)
{
    const int64_t *figures = row->figures;
    for (enum figure figure = FIGURE_CALLS; figure <= FIGURE_TOTAL_DEVICE_NS; figure++)
        *cell++ = integer_cell(true, figures[figure]);
    *cell++ = positive_integer(figures[FIGURE_FLOPS]);
    *cell++ = positive_integer(figures[FIGURE_BYTES]);
    *cell++ = positive_real(row_per_second(row, FIGURE_FLOPS));
    *cell++ = positive_real(row_per_second(row, FIGURE_BYTES));
    *cell++ = positive_real(share_of(figures[FIGURE_PEAK_FLOPS_NS], figures[FIGURE_RATED_NS]));
    *cell = positive_real(share_of(figures[FIGURE_PEAK_BYTES_NS], figures[FIGURE_RATED_NS]));
}

static void add_collective(struct cell *cell, const struct view_row *row)
{
    int64_t matched = row->figures[FIGURE_MATCHED];
    for (enum detail detail = DETAIL_GROUP; detail <= DETAIL_RANKS; detail++)
        *cell++ = text_cell(row->details[detail]);
    *cell++ = positive_integer(row->group_size);
    *cell++ = positive_integer(row->message_bytes);
    *cell++ = integer_cell(true, row->figures[FIGURE_CALLS]);
    *cell++ = positive_real(row_bus_bytes_per_second(row));
    *cell = integer_cell(matched > 0, row->figures[FIGURE_SKEW_NS] / MAX(matched, 1));
}

static struct text name_of(const struct view_row *row, enum view view, struct buffer *scratch)
{
    if (view == VIEW_MEMORY && !row->frame)
        return row->details[DETAIL_KIND];
    if ((view > VIEW_FUNCTION && view != VIEW_MEMORY) || !row->frame)
        return row->name;
    if (view == VIEW_FUNCTION)
        return row->frame->place.function;
    scratch->length = 0;
    place_add_line(scratch, &row->frame->place, row->frame->is_users);
    return buffer_text(scratch);
}

void view_row_cells(const struct view_row *row, enum view view, struct buffer *scratch,
                    struct cell *cells)
{
    struct cell place = place_cell(row->frame ? &row->frame->place : NULL);
    cells[0] = (struct cell){true, .text = name_of(row, view, scratch)};
    cells[1] = integer_cell(true, row->time_ns);
    switch (view) {
    case VIEW_PHASE:
        cells[2] = integer_cell(true, row->figures[FIGURE_DEVICE_NS]);
        break;
    case VIEW_LINE:
    case VIEW_FUNCTION:
        cells[2] = integer_cell(!row->lacks_operators, row->python_ns);
        cells[3] = place;
        break;
    case VIEW_OPERATOR:
        cells[1] = text_cell(row->details[DETAIL_KIND]);
        cells[2] = text_cell(row->details[DETAIL_SHAPES]);
        add_costs(cells + 3, row);
        break;
    case VIEW_MODULE:
        cells[1] = text_cell(row->details[DETAIL_PARENT]);
        cells[2] = integer_cell(true, row->figures[FIGURE_BACKWARD_NS]);
        add_costs(cells + 3, row);
        break;
    case VIEW_CRITICAL_PATH:
        cells[2] = text_cell(row->details[DETAIL_KIND]);
        cells[3] = place;
        break;
    case VIEW_COLLECTIVE:
        add_collective(cells + 2, row);
        break;
    case VIEW_MEMORY:
        cells[2] = integer_cell(true, row->figures[FIGURE_GROWTH]);
        cells[3] = text_cell(row->name);
        for (enum detail detail = 0; detail < DETAILS; detail++)
            cells[4 + detail] = text_cell(row->details[detail]);
        cells[4 + DETAILS] = place;
        break;
    default:
        for (enum detail detail = DETAIL_OPERATOR; detail <= DETAIL_COPY; detail++)
            cells[2 + detail - DETAIL_OPERATOR] = text_cell(row->details[detail]);
        cells[5] = place;
        cells[6] = integer_cell(true, row->figures[FIGURE_SITE_NS]);
    }
}
