/* Writes the event stream as XLA's XSpace: here, each event becomes a piece. See xspace.h. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/string_table.h"
#include "writers/xspace.h"

enum {
    RUN_SIZE = 4 * MIB,
    MAX_STEPS = 1 << 18,         /* later ones are not joined by other threads */
    LONGEST_INLINE_STRING = 256, /* one event may name a long string many times */
    ANNOTATION_LINE_OFFSET = 1 << 30,
    FIRST_CHILD_LINE = 1 << 30,
};

struct xspace_writer {
    struct outfile *file;
    struct trace_info info;
    struct xspace_pieces pieces;
    struct string_table ids; /* by plane and table; a name that was forgotten gets a new id */
    int64_t next_id;
    struct map children;    /* has their pids */
    struct map child_lines; /* from a pid and a tid */
    int64_t plane;          /* of the event at hand */
    struct buffer event;    /* its piece */
    struct buffer name;     /* a piece that it needs */
    struct buffer details;
};

/* The file keeps the first error. */
static void fail(struct xspace_writer *writer, int err)
{
    if (writer->file->error == 0)
        writer->file->error = err;
}

static void add_piece(struct xspace_writer *writer, struct buffer *piece, int64_t line,
                      int64_t start_ns, int64_t duration_ns)
{
    struct sort_key key = {{writer->plane, line, start_ns, -duration_ns}};
    writer->pieces.size += (int64_t)piece->length;
    if (piece->failed || writer->details.failed)
        fail(writer, -ENOMEM);
    if (writer->pieces.size > PROTO_LARGEST_MESSAGE)
        fail(writer, -EFBIG);
    if (writer->file->error == 0)
        fail(writer, sorter_add(&writer->pieces.sorter, &key, buffer_text(piece)));
    piece->length = 0;
}

/* Gives the id of a name in one of the plane's tables, and tells whether it is new there. */
static bool take_id(struct xspace_writer *writer, unsigned table, struct text name, int64_t *id)
{
    int64_t *known =
        string_table_cached_value(&writer->ids, (uint64_t)writer->plane << 8 | table, name);
    bool is_new = known && *known == 0;
    if (is_new)
        *known = writer->next_id++;
    if (!known)
        fail(writer, -ENOMEM);
    *id = known ? *known : 0;
    return is_new;
}

static int64_t id_of(struct xspace_writer *writer, unsigned table, struct text name)
{
    int64_t id;
    if (take_id(writer, table, name, &id)) {
        xspace_add_name(&writer->name, table, id, name);
        add_piece(writer, &writer->name, OWN_FIELDS, 0, 0);
    }
    return id;
}

static void name_line(struct xspace_writer *writer, int64_t line, struct text name)
{
    proto_add_string(&writer->name, XLINE_NAME, name);
    add_piece(writer, &writer->name, line, OWN_FIELDS, 0);
}

static void add_stat(struct xspace_writer *writer, unsigned field, const struct trace_arg *arg)
{
    if (arg->type == SIDETRACE_ARG_FLOW_FROM || arg->type == SIDETRACE_ARG_FLOW_TO)
        return;
    struct buffer *out = &writer->event;
    size_t stat = proto_begin(out, field);
    proto_add_integer(out, XSTAT_KEY, id_of(writer, XPLANE_STAT_NAME, arg->key));
    if (arg->type == SIDETRACE_ARG_INT || arg->type == SIDETRACE_ARG_BOOL)
        proto_add_integer(out, XSTAT_INT, arg->integer);
    else if (arg->type == SIDETRACE_ARG_DOUBLE)
        proto_add_double(out, XSTAT_DOUBLE, arg->real);
    else if (arg->type != SIDETRACE_ARG_TEXT && arg->type != SIDETRACE_ARG_JSON)
        proto_add_string(out, XSTAT_STRING, TEXT("null"));
    else if (arg->text.length <= LONGEST_INLINE_STRING)
        proto_add_string(out, XSTAT_STRING, arg->text);
    else
        proto_add_integer(out, XSTAT_REFERENCE, id_of(writer, XPLANE_STAT_NAME, arg->text));
    proto_end(out, stat);
}

static void add_number(struct xspace_writer *writer, struct text key, unsigned type, int64_t value)
{
    xspace_add_integer_stat(&writer->event, XEVENT_STAT, id_of(writer, XPLANE_STAT_NAME, key), type,
                            value);
}

static void add_gpu_stats(struct xspace_writer *writer, unsigned field,
                          const struct trace_event *event)
{
    struct trace_arg stats[MAX_GPU_STATS];
    size_t count = xspace_gpu_stats(event, stats, &writer->details);
    for (size_t at = 0; at < count; at++)
        if (!event_find_arg(event, stats[at].key.bytes, stats[at].type)) /* XLA's have their own */
            add_stat(writer, field, &stats[at]);
}

static void add_stats(struct xspace_writer *writer, const struct trace_event *event)
{
    add_number(writer, TEXT(CATEGORY_STAT), XSTAT_REFERENCE,
               id_of(writer, XPLANE_STAT_NAME, event->category));
    if (event->id != 0)
        add_number(writer, TEXT("External id"), XSTAT_INT, event->id);
    if (event->is_clipped)
        add_number(writer, TEXT("clipped"), XSTAT_INT, 1);
    if (event->is_unfinished)
        add_number(writer, TEXT("unfinished"), XSTAT_INT, 1);
    for (size_t at = 0; at < event->arg_count; at++)
        add_stat(writer, XEVENT_STAT, &event->args[at]);
    add_gpu_stats(writer, XEVENT_STAT, event);
}

/* The number in the name of a counted step, or else -1. */
static int64_t step_number(struct text name)
{
    char digits[24];
    size_t prefix = strlen(STEP_NAME_PREFIX);
    if (!text_starts(name, STEP_NAME_PREFIX))
        return -1;
    copy_text(digits, sizeof digits, (struct text){name.bytes + prefix, name.length - prefix});
    char *end;
    int64_t number = strtoll(digits, &end, 10);
    return end > digits && *end == '\0' ? number : -1;
}

static enum xspace_role note_step(struct xspace_writer *writer, const struct trace_event *event)
{
    if (text_is(event->category, XLA_OP_CATEGORY) || text_is(event->category, XLA_RUNTIME_CATEGORY))
        return ROLE_LINKED_BY_XLA;
    if (event->kind != EVENT_SPAN || writer->plane != HOST_PLANE)
        return ROLE_OTHER;
    const struct trace_arg *root = event_find_arg(event, STEP_ROOT_KEY, SIDETRACE_ARG_INT);
    int64_t number = step_number(event->name);
    enum xspace_role role = root && root->integer > 0 ? ROLE_OWN_STEP
                            : number >= 0             ? ROLE_COUNTED_STEP
                                                      : ROLE_OTHER;
    if (role == ROLE_COUNTED_STEP)
        add_number(writer, TEXT("step_num"), XSTAT_INT, number);
    if (role == ROLE_OTHER || writer->pieces.steps[role].count == MAX_STEPS)
        return role;
    struct xspace_step *step = ARRAY_PUSH(&writer->pieces.steps[role]);
    if (step)
        *step = (struct xspace_step){event->start_ns, event->start_ns + event->duration_ns};
    else
        fail(writer, -ENOMEM);
    return role;
}

/* An annotation may cross other work of its stream, which no event of a line may. So it gets a line
 * of its own, and loses the margin around its work, by which XProf would put it a step early. */
static void move_annotation(struct xspace_writer *writer, struct trace_event *annotation)
{
    char name[48];
    int64_t id;
    snprintf(name, sizeof name, "stream %" PRId64 " annotations", annotation->tid);
    annotation->tid += ANNOTATION_LINE_OFFSET;
    annotation->start_ns += 1;
    annotation->duration_ns = MAX(annotation->duration_ns - 2, 0);
    if (take_id(writer, XPLANE_LINE, text_of(name), &id))
        name_line(writer, annotation->tid, text_of(name));
}

/* Child processes share the host's plane, the only one that XProf shows, and their tids may clash.
 */
static int64_t line_of(struct xspace_writer *writer, const struct trace_event *event)
{
    if (writer->plane != HOST_PLANE || event->pid == writer->info.report.pid)
        return event->tid;
    uint64_t key = (uint64_t)event->pid << 32 ^ (uint64_t)event->tid;
    int64_t line = (int64_t)map_get(&writer->child_lines, key);
    if (line != 0)
        return line;
    line = FIRST_CHILD_LINE + (int64_t)writer->child_lines.count;
    if (!map_put(&writer->child_lines, key, (uint64_t)line))
        fail(writer, -ENOMEM);
    /* Viewers go by the second, cut to 32 bits. The first tells our reader whose line it is. */
    proto_add_integer(&writer->name, XLINE_ID, (int64_t)key);
    proto_add_integer(&writer->name, XLINE_DISPLAY_ID, line);
    add_piece(writer, &writer->name, line, OWN_FIELDS, 0);
    return line;
}

static void widen(struct xspace_pieces *pieces, int64_t start_ns, int64_t duration_ns)
{
    pieces->start_ns = MIN(pieces->start_ns, start_ns);
    pieces->end_ns = MAX(pieces->end_ns, start_ns + duration_ns);
}

static void add_event(struct xspace_writer *writer, struct trace_event event)
{
    struct xspace_pieces *pieces = &writer->pieces;
    if (writer->plane != HOST_PLANE && text_is(event.category, "gpu_user_annotation"))
        move_annotation(writer, &event);
    pieces->has_events[writer->plane] = true;
    widen(pieces, event.start_ns, event.duration_ns);
    proto_add_integer(&writer->event, XEVENT_NAME, id_of(writer, XPLANE_EVENT_NAME, event.name));
    add_stats(writer, &event);
    buffer_add_byte(&writer->event, (char)note_step(writer, &event));
    add_piece(writer, &writer->event, line_of(writer, &event), event.start_ns, event.duration_ns);
}

/* -1 for a device that no plane stands for. */
static int64_t plane_of(const struct xspace_writer *writer, const struct trace_event *event)
{
    int64_t device = event->pid % SPARE_PID_OFFSET;
    if (event->kind == EVENT_DEVICE) {
        const struct trace_arg *id = event_find_arg(event, "id", SIDETRACE_ARG_INT);
        device = id ? id->integer : -1;
    } else if (event->pid == writer->info.report.pid ||
               map_get(&writer->children, (uint64_t)event->pid)) {
        return HOST_PLANE;
    }
    return device >= 0 && device < MAX_PLANES - 1 ? device + 1 : -1;
}

static int take_event(void *state, const struct trace_event *event)
{
    struct xspace_writer *writer = state;
    if (event->kind == EVENT_CHILD_NAME)
        return map_put(&writer->children, (uint64_t)event->pid, 1) ? 0 : -ENOMEM;
    writer->plane = plane_of(writer, event);
    if (writer->plane < 0 || event->is_in_piece)
        return 0;
    if (event->kind == EVENT_DEVICE_NAME)
        writer->pieces.is_tpu[writer->plane] = text_contains(event->name, "TPU ");
    if (event->kind == EVENT_SPAN || event->kind == EVENT_INSTANT || event->kind == EVENT_COUNTER) {
        add_event(writer, *event);
    } else if (event->kind == EVENT_ROW_NAME) {
        name_line(writer, line_of(writer, event), event->name);
    } else if (event->kind == EVENT_DEVICE) {
        add_gpu_stats(writer, XPLANE_STAT, event);
        add_piece(writer, &writer->event, OWN_FIELDS, 0, 0);
    }
    return writer->file->error;
}

static int take_piece(void *state, const struct xplane_piece *piece)
{
    struct xspace_writer *writer = state;
    writer->plane = MAX_PLANES + piece->plane;
    buffer_add(&writer->event, piece->fields.bytes, piece->fields.length);
    if (piece->is_event) {
        widen(&writer->pieces, piece->start_ns, piece->duration_ns);
        buffer_add(&writer->event, &piece->start_ps, sizeof piece->start_ps);
    }
    add_piece(writer, &writer->event, piece->line < 0 ? OWN_FIELDS : piece->line,
              piece->is_event ? piece->start_ns : OWN_FIELDS, piece->duration_ns);
    return writer->file->error;
}

static int begin(void *state, struct outfile *file, const struct trace_info *info)
{
    *(struct xspace_writer *)state = (struct xspace_writer){
        .file = file,
        .info = *info,
        .pieces = {.sorter = {.beside = file->path, .run_size = RUN_SIZE},
                   .start_ns = info->start_ns,
                   .end_ns = info->start_ns},
        .next_id = STAT_FIRST_FREE,
    };
    return 0;
}

static int end(void *state, struct event_consumer *consumer)
{
    struct xspace_writer *writer = state;
    return xspace_lay_out(&writer->pieces, &writer->info, writer->file, consumer);
}

static void free_writer(void *state)
{
    struct xspace_writer *writer = state;
    sorter_free(&writer->pieces.sorter);
    free(writer->pieces.steps[ROLE_COUNTED_STEP].items);
    free(writer->pieces.steps[ROLE_OWN_STEP].items);
    string_table_free(&writer->ids);
    map_free(&writer->children);
    map_free(&writer->child_lines);
    buffer_free(&writer->event);
    buffer_free(&writer->name);
    buffer_free(&writer->details);
}

const struct trace_writer xspace_format = {
    sizeof(struct xspace_writer), begin, take_event, end, free_writer, take_piece};
