#include "xspace/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/report.h"
#include "xspace/categories.h"

#define LARGEST_START_NS ((INT64_C(1) << 61) - (INT64_C(1) << 55))

enum {
    FIRST_XLA_ROW = 2 * SAMPLE_ROW_OFFSET,
    FIRST_OTHER_PLANE_PID = 1000,
    EVENTS_PER_PROGRESS = 1 << 14,
};

static struct proto_range whole(const struct xspace_reader *reader)
{
    return (struct proto_range){0, reader->file.length};
}

static void take_fact(struct xspace_reader *reader, const struct trace_arg *stat,
                      struct trace_info *info)
{
    if (stat->type == SIDETRACE_ARG_INT && text_is(stat->key, START_TIME_STAT)) {
        reader->start_ns = MAX(MIN(stat->integer, LARGEST_START_NS), 0);
    } else if (stat->type == SIDETRACE_ARG_TEXT && text_is(stat->key, REPORT_STAT)) {
        struct json json;
        struct sidetrace_report report;
        report_init(&report);
        json_open_text(&json, stat->text);
        report_read_json(&json, &report);
        if (json_close(&json) == 0)
            info->report = report;
        reader->is_by_sidetrace = true;
    }
}

void xspace_read_info(struct xspace_reader *reader, struct trace_info *info)
{
    struct proto_file *file = &reader->file;
    struct proto_field field;
    struct proto_range contents;
    struct xspace_plane plane;
    for (struct proto_range rest = whole(reader); xspace_next_plane(file, &rest, &plane);) {
        reader->planes += plane.name[0] != '\0';
        if (strcmp(plane.name, ENVIRONMENT_PLANE_NAME) != 0)
            continue;
        xspace_plane_load(&plane);
        struct trace_arg stat;
        for (struct proto_range fields = plane.range;
             proto_file_next(file, &fields, &field, &contents);)
            if (proto_is(&field, XPLANE_STAT, WIRE_LENGTH) &&
                xspace_stat(&plane, proto_file_load(file, contents), &stat))
                take_fact(reader, &stat, info);
        xspace_plane_free(&plane);
    }
    for (struct proto_range rest = whole(reader);
         !reader->is_by_sidetrace && proto_file_next(file, &rest, &field, &contents);) {
        if (proto_is(&field, XSPACE_HOST, WIRE_LENGTH))
            copy_text(info->report.host, sizeof info->report.host, proto_file_load(file, contents));
        else if ((field.number == XSPACE_ERROR || field.number == XSPACE_WARNING) &&
                 !reader->complaint[0])
            copy_text(reader->complaint, sizeof reader->complaint, proto_file_load(file, contents));
    }
}

struct pass {
    struct xspace_reader *reader;
    struct event_consumer *consumer;
    int error;
    int64_t events;
    int64_t rows;
    struct map children; /* has their pids */
    struct buffer fields;

    /* Of the plane and the line at hand. */
    struct xspace_origin origin;
    struct xplane_piece piece;
    bool sends_pieces;
    bool has_named_device;
    bool has_named_row;
    const void *last_call; /* the metadata of the last jitted call */
    int64_t last_call_end_ns;
    int64_t pid;
    int64_t tid;
};

static void send(struct pass *pass, struct trace_event *event)
{
    event->pid = pass->pid;
    event->tid = pass->tid;
    event->is_in_piece = pass->sends_pieces;
    if (pass->error == 0)
        pass->error = pass->consumer->event(pass->consumer, event);
}

static void send_piece(struct pass *pass, struct xplane_piece piece, struct text fields)
{
    piece.fields = fields;
    if (pass->sends_pieces && pass->error == 0)
        pass->error = pass->consumer->piece(pass->consumer, &piece);
}

/* Sends a plane's or a line's fields, but for those with the two numbers. */
static void send_own_fields(struct pass *pass, struct proto_range rest, uint32_t parts,
                            uint32_t time)
{
    struct proto_file *file = &pass->reader->file;
    struct proto_field field;
    struct proto_range contents;
    for (int64_t at = rest.at;
         pass->sends_pieces && proto_file_next(file, &rest, &field, &contents); at = rest.at) {
        bool is_cut = field.type == WIRE_LENGTH && (uint64_t)(rest.at - contents.at) < field.value;
        if (field.number != parts && field.number != time && !is_cut)
            send_piece(pass, pass->piece, proto_file_load(file, (struct proto_range){at, rest.at}));
    }
}

/* Only those with events are named. */
static void name_row(struct pass *pass)
{
    const struct xspace_origin *origin = &pass->origin;
    char title[sizeof origin->line->name + 8];
    if (origin->kind != PLANE_HOST && !pass->has_named_device) {
        COPY_STRING(title, origin->plane->name);
        if (origin->kind != PLANE_OTHER)
            snprintf(title, sizeof title, "%s %" PRId64, origin->kind == PLANE_GPU ? "GPU" : "TPU",
                     origin->device);
        send(pass, &(struct trace_event){.kind = EVENT_DEVICE_NAME, .name = text_of(title)});
    } else if (origin->kind == PLANE_HOST && pass->pid != pass->reader->pid &&
               map_get(&pass->children, (uint64_t)pass->pid) == 0) {
        pass->error = map_put(&pass->children, (uint64_t)pass->pid, 1) ? pass->error : -ENOMEM;
        send(pass, &(struct trace_event){EVENT_CHILD_NAME, TEXT(""), .name = TEXT("")});
    }
    bool is_beside_ours = pass->reader->window && origin->kind == PLANE_HOST;
    snprintf(title, sizeof title, "%s%s", is_beside_ours ? "XLA: " : "", origin->line->name);
    send(pass, &(struct trace_event){.kind = EVENT_ROW_NAME, .name = text_of(title)});
    pass->has_named_device = pass->has_named_row = true;
}

/* JAX has two spans for each call, one inside the other. Only the outer counts as the call. */
static void demote_second_span(struct pass *pass, const struct xspace_event *from,
                               struct trace_event *event)
{
    if (pass->origin.is_by_sidetrace || jitted_function(event->name).length == 0)
        return;
    if (from->metadata == pass->last_call && event->start_ns < pass->last_call_end_ns) {
        event->category = TEXT(XLA_RUNTIME_CATEGORY);
        return;
    }
    pass->last_call = from->metadata;
    pass->last_call_end_ns = event->start_ns + event->duration_ns;
}

static void send_event(struct pass *pass, const struct xspace_event *from)
{
    const struct xspace_window *window = pass->reader->window;
    const struct xspace_origin *origin = &pass->origin;
    struct xspace_args args;
    struct trace_event event;
    xspace_describe(origin, from, &event, &args);
    event.start_ns = pass->reader->start_ns + from->start_ns;
    event.duration_ns = from->duration_ns;
    demote_second_span(pass, from, &event);
    enum xspace_row row = origin->kind != PLANE_HOST    ? ROW_OF_DEVICE
                          : is_xla_thread(origin->line) ? ROW_OF_XLA
                                                        : ROW_OF_PROGRAM;
    if (window && !xspace_window_keeps(window, &event, row))
        return;
    if (!pass->has_named_row)
        name_row(pass);
    send(pass, &event);
    struct xplane_piece piece = pass->piece;
    piece.is_event = true;
    piece.start_ns = event.start_ns;
    piece.duration_ns = event.duration_ns;
    piece.start_ps = from->start_ps;
    send_piece(pass, piece, from->message);
}

/* XLA's own ids for threads are hashes. */
static void choose_row(struct pass *pass, const struct xspace_line *line)
{
    bool is_host = pass->origin.kind == PLANE_HOST;
    bool is_ours = is_host && pass->reader->is_by_sidetrace;
    bool has_small_id = line->id >= 0 && line->id <= INT32_MAX;
    pass->tid = is_ours || (!is_host && has_small_id) ? line->id : FIRST_XLA_ROW + pass->rows++;
    if (is_host)
        pass->pid = pass->reader->pid;
    if (is_ours && line->has_display_id) {
        pass->pid = (int64_t)((uint64_t)line->id >> 32);
        pass->tid = (uint32_t)line->id;
    }
}

static void read_line(struct pass *pass, struct xspace_line *line)
{
    struct event_consumer *consumer = pass->consumer;
    pass->has_named_row = false;
    pass->last_call = NULL;
    choose_row(pass, line);
    send_own_fields(pass, line->rest, XLINE_EVENT, XLINE_TIME_NS);
    for (struct xspace_event event;
         pass->error == 0 && xspace_next_event(pass->origin.plane, line, &event);) {
        if (event.has_time) {
            send_event(pass, &event);
        } else {
            pass->fields.length = 0;
            proto_add_bytes(&pass->fields, XLINE_EVENT, event.message);
            pass->error = pass->fields.failed ? -ENOMEM : 0;
            send_piece(pass, pass->piece, buffer_text(&pass->fields));
        }
        if (++pass->events % EVENTS_PER_PROGRESS == 0 && consumer->progress && pass->error == 0)
            pass->error = consumer->progress(consumer, (double)line->rest.at /
                                                           (double)pass->reader->file.length);
    }
}

static bool is_device(const char *name, const char *prefix, int64_t *device)
{
    const char *digits = name + strlen(prefix);
    if (!text_starts(text_of(name), prefix) || !*digits || strlen(digits) > 3 ||
        strspn(digits, "0123456789") < strlen(digits))
        return false;
    *device = strtol(digits, NULL, 10);
    return true;
}

static void read_plane(struct pass *pass, struct xspace_plane *plane)
{
    struct xspace_line line;
    struct xspace_origin *origin = &pass->origin;
    *origin =
        (struct xspace_origin){plane, .device = FIRST_OTHER_PLANE_PID + pass->piece.plane,
                               .line = &line, .is_by_sidetrace = pass->reader->is_by_sidetrace};
    origin->kind = is_device(plane->name, GPU_PLANE_PREFIX, &origin->device)         ? PLANE_GPU
                   : is_device(plane->name, TPU_PLANE_PREFIX, &origin->device)       ? PLANE_TPU
                   : text_starts(text_of(plane->name), "/host:") && plane->has_lines ? PLANE_HOST
                                                                                     : PLANE_OTHER;
    pass->pid = origin->device + (origin->device == pass->reader->pid ? SPARE_PID_OFFSET : 0);
    pass->has_named_device = false;
    pass->sends_pieces = pass->consumer->piece && origin->kind != PLANE_HOST &&
                         strcmp(plane->name, HOST_PLANE_NAME) != 0 &&
                         strcmp(plane->name, ENVIRONMENT_PLANE_NAME) != 0;
    pass->piece.line = -1;
    send_own_fields(pass, plane->range, XPLANE_LINE, 0);
    if (!plane->has_lines)
        return;
    xspace_plane_load(plane);
    for (struct proto_range rest = plane->range;
         pass->error == 0 && xspace_next_line(plane, &rest, &line);) {
        pass->piece.line++;
        read_line(pass, &line);
    }
    xspace_plane_free(plane);
}

int xspace_read_events(struct xspace_reader *reader, struct event_consumer *consumer)
{
    struct pass pass = {.reader = reader, .consumer = consumer};
    struct xspace_plane plane;
    for (struct proto_range rest = whole(reader);
         pass.error == 0 && xspace_next_plane(&reader->file, &rest, &plane); pass.piece.plane++)
        read_plane(&pass, &plane);
    map_free(&pass.children);
    buffer_free(&pass.fields);
    return pass.error ? pass.error : reader->file.error;
}
