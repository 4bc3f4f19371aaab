#include "analysis/memory.h"

#include <inttypes.h>
#include <stdio.h>

#include "analysis/memory_lives.h"

/* What one row gains or loses. */
struct delta {
    int64_t time_ns;
    int64_t bytes;
    uint32_t row;
    uint32_t owner;
    uint8_t kind;
    bool is_nameless; /* it is of no block or holder that the trace has */
};

/* A device's blocks from before the capture. */
struct earlier {
    int64_t counted; /* in the device's total */
    int64_t uncounted[TOLD_KINDS];
    int64_t told[TOLD_KINDS];
    int64_t shown[TOLD_KINDS]; /* by deltas; the first is the rest */
};

struct builder {
    struct memory *memory;
    struct view_table *view;
    struct memory_device *device;
    ARRAY(struct delta) deltas; /* of that device */
};

static struct text text_or_empty(const struct text *text)
{
    return text ? *text : TEXT("");
}

static struct view_row *row_of(struct builder *builder, uint32_t position, enum memory_kind kind)
{
    const struct memory_owner *owner = &builder->memory->owners.items[position];
    struct view_row *row = view_add_time(builder->view, hash_add(position, kind),
                                         owner->stack ? owner->stack->shown : NULL, 0);
    if (!row || row->name.bytes)
        return row;
    row->name = *builder->memory->devices.items[owner->device].name;
    row->stack = owner->stack;
    row->details[DETAIL_KIND] = text_of(memory_kind_name(kind));
    row->details[DETAIL_OPERATOR] = text_or_empty(owner->operator_name);
    row->details[DETAIL_MODULE] = text_or_empty(owner->module);
    row->details[DETAIL_PHASE] = text_or_empty(owner->phase_name);
    row->figures[FIGURE_GROWTH] = kind == MEMORY_KEPT ? owner->growth : 0;
    add_to(&builder->memory->devices.items[owner->device].growth, row->figures[FIGURE_GROWTH]);
    return row;
}

static void add_delta(struct builder *builder, struct delta delta)
{
    struct view_row *row = delta.bytes != 0 ? row_of(builder, delta.owner, delta.kind) : NULL;
    struct delta *added = row ? ARRAY_PUSH(&builder->deltas) : NULL;
    builder->view->has_failed |= row && !added;
    if (!added)
        return;
    *added = delta;
    added->row = (uint32_t)(row - builder->view->rows.items);
}

/* Losses first, so that no peak comes of it. */
static void show_earlier(struct builder *builder, struct earlier *earlier, int64_t time_ns)
{
    int64_t wanted[TOLD_KINDS];
    int64_t rest = MAX(earlier->counted, 0);
    for (int kind = MEMORY_PARAMETERS; kind < TOLD_KINDS; kind++)
        add_to(&rest, earlier->uncounted[kind]);
    for (int kind = MEMORY_PARAMETERS; kind < TOLD_KINDS; kind++)
        rest -= wanted[kind] = MIN(earlier->told[kind], rest);
    wanted[MEMORY_UNKNOWN] = rest;
    for (int sign = -1; sign <= 1; sign += 2) {
        for (int kind = 0; kind < TOLD_KINDS; kind++) {
            if (compare_integers(wanted[kind], earlier->shown[kind]) != sign)
                continue;
            add_delta(builder, (struct delta){time_ns, wanted[kind] - earlier->shown[kind],
                                              .owner = builder->device->nobody,
                                              .kind = kind != 0 ? kind : MEMORY_BEFORE,
                                              .is_nameless = true});
            earlier->shown[kind] = wanted[kind];
        }
    }
}

static bool is_of_device(const struct builder *builder, const struct memory_change *change)
{
    const struct memory *memory = builder->memory;
    return &memory->devices.items[memory->owners.items[change->owner].device] == builder->device;
}

/* What the first step's end tells of older blocks held from the start. */
static void begin_earlier(struct builder *builder, struct earlier *earlier)
{
    int64_t first_ns = 0;
    for (size_t at = builder->memory->changes.count; at-- > 0;) {
        const struct memory_change *change = &builder->memory->changes.items[at];
        if (!is_of_device(builder, change))
            continue;
        first_ns = change->time_ns;
        if (change->type == CHANGE_EARLIER) {
            earlier->told[change->kind] = change->bytes;
            earlier->uncounted[change->kind] = change->total;
        } else if (change->type != CHANGE_KIND) {
            earlier->counted =
                saturating_add(change->total, change->type == CHANGE_FREE      ? change->bytes
                                              : change->type == CHANGE_FAILURE ? 0
                                                                               : -change->bytes);
        }
    }
    show_earlier(builder, earlier, first_ns);
}

static void list_deltas(struct builder *builder)
{
    struct earlier earlier = {0};
    begin_earlier(builder, &earlier);
    ARRAY_EACH (change, &builder->memory->changes) {
        if (!is_of_device(builder, change))
            continue;
        if (change->ends != NO_CHANGE) {
            const struct memory_change *block = &builder->memory->changes.items[change->ends];
            add_delta(builder, (struct delta){change->time_ns, -block->bytes, .owner = block->owner,
                                              .kind = block->kind});
        }
        if (change->type == CHANGE_ALLOCATION) {
            add_delta(builder, (struct delta){change->time_ns, change->bytes,
                                              .owner = change->owner, .kind = change->kind});
        } else if (change->type == CHANGE_FAILURE) {
            builder->device->request = (struct memory_request){change->bytes, change->owner, true};
        } else if (change->type == CHANGE_EARLIER) {
            earlier.told[change->kind] = change->bytes;
            earlier.uncounted[change->kind] = change->total;
            show_earlier(builder, &earlier, change->time_ns);
        } else if (change->type == CHANGE_FREE && change->ends == NO_CHANGE) {
            add_to(&earlier.counted, -change->bytes);
            show_earlier(builder, &earlier, change->time_ns);
        }
    }
}

static void find_peak(struct builder *builder)
{
    struct memory_device *device = builder->device;
    int64_t total = 0;
    int64_t kinds[MEMORY_KINDS] = {0};
    size_t until = 0;
    ARRAY_EACH (delta, &builder->deltas) {
        add_to(&total, delta->bytes);
        add_to(&kinds[delta->kind], delta->bytes);
        device->kinds_at_most[delta->kind] =
            MAX(device->kinds_at_most[delta->kind], kinds[delta->kind]);
        add_to(&device->nameless_at_end[delta->kind], delta->is_nameless ? delta->bytes : 0);
        if (total <= device->peak.bytes)
            continue;
        device->peak = (struct memory_point){delta->time_ns, total};
        device->peak_owner = delta->owner;
        until = (size_t)(delta - builder->deltas.items) + 1;
    }
    for (size_t at = 0; at < until; at++) {
        const struct delta *delta = &builder->deltas.items[at];
        add_to(&builder->view->rows.items[delta->row].time_ns, delta->bytes);
        add_to(&device->kinds_at_peak[delta->kind], delta->bytes);
        add_to(&device->earlier,
               delta->is_nameless && delta->kind != MEMORY_UNLISTED ? delta->bytes : 0);
    }
}

static uint64_t memory_line_key(const struct view_row *row)
{
    return hash_add(hash_text(row->details[DETAIL_KIND]),
                    row->frame ? (int64_t)row->frame->line_key : 0);
}

static void fill_chart(struct memory_chart *chart, const struct builder *builder)
{
    int64_t now[CHART_OWNERS + 1] = {0};
    int64_t total = 0;
    const struct delta *delta = builder->deltas.items;
    const struct delta *end = delta + builder->deltas.count;
    chart->time = (struct interval){delta->time_ns, end[-1].time_ns};
    for (size_t column = 0; column < CHART_COLUMNS; column++) {
        int64_t highest = total;
        memcpy(chart->columns[column], now, sizeof now);
        for (; delta < end &&
               share_of(saturating_subtract(delta->time_ns, chart->time.start_ns),
                        interval_length(chart->time)) <= (double)(column + 1) / CHART_COLUMNS;
             delta++) {
            uint64_t key = memory_line_key(&builder->view->rows.items[delta->row]);
            size_t owner = 0;
            while (owner < chart->owners && chart->keys[owner] != key)
                owner++;
            add_to(&now[owner], delta->bytes);
            add_to(&total, delta->bytes);
            if (total > highest)
                memcpy(chart->columns[column], now, sizeof now);
            highest = MAX(highest, total);
        }
    }
}

static void draw_chart(struct builder *builder)
{
    if (builder->deltas.count == 0)
        return;
    struct view_table lines = memory_lines(builder->view, builder->device);
    struct memory_chart *chart = builder->device->chart = calloc(1, sizeof *chart);
    builder->view->has_failed |= !chart || lines.has_failed;
    for (; chart && chart->owners < MIN(lines.rows.count, CHART_OWNERS); chart->owners++)
        chart->keys[chart->owners] = lines.rows.items[chart->owners].key;
    if (chart)
        fill_chart(chart, builder);
    view_free(&lines);
}

static void add_holders(struct builder *builder)
{
    struct memory_device *device = builder->device;
    int64_t rest = device->peak.bytes;
    device->peak.bytes = 0;
    ARRAY_EACH (holder, &builder->memory->holders) {
        if (&builder->memory->devices.items[builder->memory->owners.items[holder->owner].device] !=
            device)
            continue;
        add_delta(builder,
                  (struct delta){0, holder->bytes, .owner = holder->owner, .kind = holder->kind});
        add_to(&rest, -holder->bytes);
    }
    /* Only a GPU's total has older blocks. Else these are groups that the snapshot left out. */
    bool is_earlier = device->type != DEVICE_TYPE_CPU;
    add_delta(builder, (struct delta){0, MAX(rest, 0), .owner = device->nobody,
                                      .kind = is_earlier ? MEMORY_BEFORE : MEMORY_UNLISTED,
                                      .is_nameless = true});
}

static bool name_device(struct memory_device *device, struct threads *threads)
{
    char name[96] = "cpu";
    if (device->type == DEVICE_TYPE_CUDA)
        snprintf(name, sizeof name, "cuda:%" PRId64, device->index);
    else if (device->type != DEVICE_TYPE_CPU)
        snprintf(name, sizeof name, "device %" PRId64 ":%" PRId64, device->type, device->index);
    if (map_get(&threads->children, (uint64_t)device->pid) != 0)
        snprintf(name + strlen(name), sizeof name - strlen(name), " of worker %" PRId64,
                 device->pid);
    device->name = string_table_intern(&threads->strings, text_of(name));
    return device->name != NULL;
}

static int follow_lives(struct memory *memory, const step_list *steps)
{
    int64_t *ends = calloc(steps->count + 1, sizeof *ends);
    size_t count = 0;
    ARRAY_EACH (step, steps)
        if (ends && !step->is_unfinished)
            ends[count++] = step->host.end_ns;
    if (ends)
        sort_integers(ends, count);
    int err = ends ? memory_follow_lives(memory, ends, count) : -ENOMEM;
    free(ends);
    return err;
}

int memory_finish(struct memory *memory, struct threads *threads, const step_list *steps,
                  struct view_table *view)
{
    struct builder builder = {memory, .view = view};
    memory->resident_growth = resident_growth(&memory->resident);
    view->has_failed |= memory->changes.count > 0 && follow_lives(memory, steps) != 0;
    for (size_t at = 0; at < memory->devices.count && !view->has_failed; at++) {
        struct memory_device *device = builder.device = &memory->devices.items[at];
        builder.deltas.count = 0;
        view->has_failed |= !name_device(device, threads);
        if (!view->has_failed)
            (memory->is_snapshot ? add_holders : list_deltas)(&builder);
        find_peak(&builder);
        if (!memory->is_snapshot)
            draw_chart(&builder);
        device->peak_step = SIDETRACE_UNSET;
        ARRAY_EACH (step, steps)
            if (!memory->is_snapshot && step->host.start_ns <= device->peak.time_ns &&
                device->peak.time_ns < step->host.end_ns)
                device->peak_step = step->number;
    }
    free(builder.deltas.items);
    if (!memory->keeps_changes) {
        free(memory->changes.items);
        memset(&memory->changes, 0, sizeof memory->changes);
    }
    return view->has_failed ? -ENOMEM : 0;
}

static bool is_part_of(const struct view_row *part, const struct view_row *line)
{
    return part->name.bytes == line->name.bytes && memory_line_key(part) == line->key;
}

static void keep_usual_details(struct view_row *line, const struct view_table *view)
{
    const struct view_row *largest = NULL;
    ARRAY_EACH (part, &view->rows)
        if (is_part_of(part, line) && (!largest || part->time_ns > largest->time_ns))
            largest = part;
    int64_t alike[DETAILS] = {0}; /* the first is for the stack */
    ARRAY_EACH (part, &view->rows) {
        for (enum detail detail = 0; largest && detail < DETAILS && is_part_of(part, line);
             detail++)
            if (detail == 0 ? part->stack == largest->stack
                            : text_equals(part->details[detail], largest->details[detail]))
                add_to(&alike[detail], part->time_ns);
    }
    for (enum detail detail = 0; largest && detail < DETAILS; detail++) {
        bool is_usual = alike[detail] >= line->time_ns - line->time_ns / 5;
        if (detail == 0)
            line->stack = is_usual ? largest->stack : NULL;
        else
            line->details[detail] = is_usual ? largest->details[detail] : TEXT("");
    }
}

struct view_table memory_lines(const struct view_table *view, const struct memory_device *device)
{
    enum { DESCRIBED = 200 }; /* each takes a pass over the view */
    struct view_table lines = {.total_ns = device->peak.bytes};
    ARRAY_EACH (part, &view->rows)
        if (part->name.bytes == device->name->bytes && memory_row_counts(part))
            view_absorb(&lines, memory_line_key(part), part);
    view_sort(&lines);
    for (size_t at = 0; at < MIN(lines.rows.count, DESCRIBED); at++)
        keep_usual_details(&lines.rows.items[at], view);
    return lines;
}

struct view_table memory_parts(const struct view_table *view, const struct view_row *line)
{
    struct view_table parts = {0};
    ARRAY_EACH (part, &view->rows)
        if (is_part_of(part, line) && part->time_ns > 0)
            view_absorb(&parts, part->key, part);
    view_sort(&parts);
    return parts;
}
