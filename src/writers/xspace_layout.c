/* Puts the sorted pieces of an XSpace in their planes and lines, and joins events to steps. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/escape.h"
#include "model/report.h"
#include "writers/xspace.h"

enum { FLUSH_SIZE = 256 * KIB, GENERIC_LINK = 0, ENVIRONMENT_PLANE_ID = 1000 };

static const char *const stat_names[STAT_FIRST_FREE] = {
    [STAT_ROOT] = STEP_ROOT_KEY,
    [STAT_PRODUCER_TYPE] = "_pt",
    [STAT_PRODUCER] = "_p",
    [STAT_CONSUMER_TYPE] = "_ct",
    [STAT_CONSUMER] = "_c",
    [STAT_START_TIME] = START_TIME_STAT,
    [STAT_STOP_TIME] = "profile_stop_time",
    [STAT_REPORT] = REPORT_STAT,
};

/* A plane or a line, whose length is filled in when it ends. */
struct open_message {
    int64_t id;
    int64_t offset; /* of its contents in the file, or 0 if none is open */
};

struct layout {
    const struct xspace_pieces *pieces;
    struct outfile *file;
    struct event_consumer *consumer;
    struct buffer pending;
    int64_t flushed;
    struct open_message plane;
    struct open_message line;
    enum xspace_role step_role;
    int64_t joined_until_ns; /* what ends by then on this line lies in something that has a step */
};

void xspace_add_name(struct buffer *out, unsigned table, int64_t id, struct text name)
{
    size_t entry = proto_begin(out, table);
    proto_add_integer(out, XENTRY_KEY, id);
    size_t metadata = proto_begin(out, XENTRY_VALUE);
    proto_add_integer(out, XMETADATA_ID, id);
    proto_add_string(out, XMETADATA_NAME, name);
    proto_end(out, metadata);
    proto_end(out, entry);
}

void xspace_add_integer_stat(struct buffer *out, unsigned field, int64_t key, unsigned type,
                             int64_t value)
{
    size_t stat = proto_begin(out, field);
    proto_add_integer(out, XSTAT_KEY, key);
    proto_add_integer(out, type, value);
    proto_end(out, stat);
}

static void name_stats(struct buffer *out, enum xspace_stat first, enum xspace_stat last)
{
    for (int64_t id = first; id <= last; id++)
        xspace_add_name(out, XPLANE_STAT_NAME, id, text_of(stat_names[id]));
}

static int64_t position(const struct layout *layout)
{
    return layout->flushed + (int64_t)layout->pending.length;
}

static int flush(struct layout *layout)
{
    if (layout->pending.failed || position(layout) > PROTO_LARGEST_MESSAGE)
        return layout->pending.failed ? -ENOMEM : -EFBIG;
    int err = outfile_write(layout->file, buffer_text(&layout->pending));
    layout->flushed = position(layout);
    layout->pending.length = 0;
    return err == 0 && layout->consumer->progress ? layout->consumer->progress(layout->consumer, 1)
                                                  : err;
}

static struct open_message open_message(struct layout *layout, unsigned field, int64_t id)
{
    proto_begin_wide(&layout->pending, field);
    return (struct open_message){id, position(layout)};
}

static void close_message(struct layout *layout, struct open_message *message)
{
    if (message->offset == 0 || layout->pending.failed)
        return;
    char length[PROTO_WIDE_LENGTH];
    int64_t at = message->offset - PROTO_WIDE_LENGTH;
    proto_wide_length(length, (uint32_t)(position(layout) - message->offset));
    if (at >= layout->flushed)
        memcpy(layout->pending.bytes + (at - layout->flushed), length, sizeof length);
    else
        outfile_overwrite(layout->file, at, (struct text){length, sizeof length});
    message->offset = 0;
}

static void enter_plane(struct layout *layout, int64_t plane)
{
    close_message(layout, &layout->line);
    close_message(layout, &layout->plane);
    layout->plane = open_message(layout, XSPACE_PLANE, plane);
    if (plane >= MAX_PLANES)
        return;
    char name[48] = HOST_PLANE_NAME;
    if (plane != HOST_PLANE)
        snprintf(name, sizeof name, "%s%" PRId64,
                 layout->pieces->is_tpu[plane] ? TPU_PLANE_PREFIX : GPU_PLANE_PREFIX, plane - 1);
    proto_add_integer(&layout->pending, XPLANE_ID, plane == HOST_PLANE ? MAX_PLANES : plane - 1);
    proto_add_string(&layout->pending, XPLANE_NAME, text_of(name));
    if (plane == HOST_PLANE)
        name_stats(&layout->pending, STAT_ROOT, STAT_CONSUMER);
}

static void enter_line(struct layout *layout, int64_t line)
{
    close_message(layout, &layout->line);
    layout->line = open_message(layout, XPLANE_LINE, line);
    layout->joined_until_ns = INT64_MIN;
    if (layout->plane.id < MAX_PLANES)
        proto_add_integer(&layout->pending, XLINE_ID, line);
}

/* The position, plus one, of the step that the times lie in, or else 0. */
static int64_t step_around(const xspace_steps *steps, int64_t start_ns, int64_t end_ns)
{
    size_t low = 0;
    for (size_t high = steps->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (steps->items[middle].start_ns <= start_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && end_ns <= steps->items[low - 1].end_ns ? (int64_t)low : 0;
}

/* XProf gives a step what nests in it on its own line, and what is linked to it. So the outermost
 * events of other lines, such as the backward thread's, are linked to the step they lie in. */
static void join_step(struct layout *layout, enum xspace_role role, int64_t start_ns,
                      int64_t end_ns)
{
    struct buffer *out = &layout->pending;
    bool is_step = role == layout->step_role;
    if (!is_step && (role != ROLE_OTHER || end_ns <= layout->joined_until_ns))
        return;
    if (is_step && role == ROLE_COUNTED_STEP)
        xspace_add_integer_stat(out, XEVENT_STAT, STAT_ROOT, XSTAT_INT, 1);
    int64_t step = step_around(&layout->pieces->steps[layout->step_role], start_ns, end_ns);
    if (step == 0)
        return;
    layout->joined_until_ns = MAX(layout->joined_until_ns, end_ns);
    xspace_add_integer_stat(out, XEVENT_STAT, is_step ? STAT_PRODUCER_TYPE : STAT_CONSUMER_TYPE,
                            XSTAT_INT, GENERIC_LINK);
    xspace_add_integer_stat(out, XEVENT_STAT, is_step ? STAT_PRODUCER : STAT_CONSUMER, XSTAT_UINT,
                            step);
}

/* They overflow after 106 days, which is why times count from the start of the trace. */
static int64_t picoseconds(int64_t from_ns, int64_t to_ns)
{
    return (int64_t)MIN((uint64_t)to_ns - (uint64_t)from_ns, (uint64_t)INT64_MAX / 1000) * 1000;
}

static void add_event(struct layout *layout, const struct sort_key *key, struct text piece)
{
    struct buffer *out = &layout->pending;
    int64_t start_ns = key->words[KEY_START_NS];
    int64_t end_ns = start_ns - key->words[KEY_MINUS_DURATION_NS];
    size_t event = proto_begin(out, XLINE_EVENT);
    proto_add_integer(out, XEVENT_OFFSET_PS, picoseconds(layout->pieces->start_ns, start_ns));
    proto_add_integer(out, XEVENT_DURATION_PS, picoseconds(start_ns, end_ns));
    buffer_add(out, piece.bytes, piece.length - 1);
    if (layout->plane.id == HOST_PLANE)
        join_step(layout, (enum xspace_role)piece.bytes[piece.length - 1], start_ns, end_ns);
    proto_end(out, event);
}

/* The last value of a field counts, so this offset replaces the event's own. */
static void copy_event(struct layout *layout, int64_t start_ns, struct text piece)
{
    uint16_t start_ps;
    piece.length -= sizeof start_ps;
    memcpy(&start_ps, piece.bytes + piece.length, sizeof start_ps);
    size_t event = proto_begin(&layout->pending, XLINE_EVENT);
    buffer_add(&layout->pending, piece.bytes, piece.length);
    int64_t offset_ps = picoseconds(layout->pieces->start_ns, start_ns);
    proto_add_integer(&layout->pending, XEVENT_OFFSET_PS,
                      MIN(offset_ps, INT64_MAX - start_ps) + start_ps);
    proto_end(&layout->pending, event);
}

static int take_piece(void *context, const struct sort_key *key, struct text piece)
{
    struct layout *layout = context;
    int64_t plane = key->words[KEY_PLANE];
    int64_t line = key->words[KEY_LINE];
    /* Once there is a device's plane, XProf leaves out the steps that have no work on one. */
    if (plane != HOST_PLANE && plane < MAX_PLANES && !layout->pieces->has_events[plane])
        return 0;
    if (plane != layout->plane.id)
        enter_plane(layout, plane);
    if (line != OWN_FIELDS && (layout->line.offset == 0 || line != layout->line.id))
        enter_line(layout, line);
    if (line == OWN_FIELDS || key->words[KEY_START_NS] == OWN_FIELDS)
        buffer_add(&layout->pending, piece.bytes, piece.length);
    else if (plane >= MAX_PLANES)
        copy_event(layout, key->words[KEY_START_NS], piece);
    else
        add_event(layout, key, piece);
    return layout->pending.length >= FLUSH_SIZE ? flush(layout) : 0;
}

static void add_environment(struct layout *layout, struct sidetrace_report report)
{
    struct buffer *out = &layout->pending;
    size_t plane = proto_begin(out, XSPACE_PLANE);
    proto_add_integer(out, XPLANE_ID, ENVIRONMENT_PLANE_ID);
    proto_add_string(out, XPLANE_NAME, TEXT(ENVIRONMENT_PLANE_NAME));
    name_stats(out, STAT_START_TIME, STAT_REPORT);
    xspace_add_integer_stat(out, XPLANE_STAT, STAT_START_TIME, XSTAT_UINT,
                            layout->pieces->start_ns);
    xspace_add_integer_stat(out, XPLANE_STAT, STAT_STOP_TIME, XSTAT_UINT, layout->pieces->end_ns);
    size_t stat = proto_begin(out, XPLANE_STAT);
    proto_add_integer(out, XSTAT_KEY, STAT_REPORT);
    size_t json = proto_begin(out, XSTAT_STRING);
    COPY_STRING(report.output, layout->file->path);
    report_add_json(out, &report, json_add_text);
    proto_end(out, json);
    proto_end(out, stat);
    proto_end(out, plane);
}

static int earliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct xspace_step *)left)->start_ns,
                            ((const struct xspace_step *)right)->start_ns);
}

int xspace_lay_out(struct xspace_pieces *pieces, const struct trace_info *info,
                   struct outfile *file, struct event_consumer *consumer)
{
    struct layout layout = {.pieces = pieces, .file = file, .consumer = consumer};
    layout.step_role = pieces->steps[ROLE_OWN_STEP].count > 0 ? ROLE_OWN_STEP : ROLE_COUNTED_STEP;
    xspace_steps *steps = &pieces->steps[layout.step_role];
    if (steps->count > 0)
        qsort(steps->items, steps->count, sizeof *steps->items, earliest_first);

    enter_plane(&layout, HOST_PLANE);
    int err = sorter_drain(&pieces->sorter, take_piece, &layout);
    close_message(&layout, &layout.line);
    close_message(&layout, &layout.plane);
    add_environment(&layout, info->report);
    proto_add_string(&layout.pending, XSPACE_HOST, text_of(info->report.host));
    if (info->report.message[0])
        proto_add_string(&layout.pending, XSPACE_WARNING, text_of(info->report.message));
    if (err == 0)
        err = flush(&layout);
    buffer_free(&layout.pending);
    return err;
}
