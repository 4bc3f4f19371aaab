#include "timeline/samples.h"

#include <stdio.h>
#include <stdlib.h>

#include "model/samples.h"

/* Each span lies TIME_GAP_NS inside the one around it. */
#define SHORTEST_NS ((int64_t)2 * TIME_GAP_NS * (RECORD_MAX_ARGS + 2))

struct open_frame {
    size_t name_end; /* in the row's `names` */
    int64_t start_ns;
};

struct sample_row {
    int64_t tid;
    uint64_t title_hash;
    ARRAY(struct open_frame) frames;
    struct buffer names;
    /* The state's span, which is open if it has samples. */
    int64_t start_ns;
    int64_t end_ns;
    int64_t state;
    int64_t count;
    int64_t discarded;
};

static void send_span(struct samples *samples, const struct sample_row *row, size_t depth,
                      struct trace_event span)
{
    int64_t inset_ns = TIME_GAP_NS * (int64_t)(depth + 1);
    span.kind = EVENT_SPAN;
    span.category = TEXT(SAMPLE_CATEGORY);
    span.tid = SAMPLE_ROW_OFFSET + row->tid;
    span.start_ns += inset_ns;
    span.duration_ns = row->end_ns - inset_ns - span.start_ns;
    span.self_ns = span.arg_count > 0 ? span.duration_ns : 0;
    emitter_send(samples->emitter, &span);
}

static void close_state(struct samples *samples, struct sample_row *row)
{
    if (row->count == 0)
        return;
    char name[48];
    snprintf(name, sizeof name, "[%s]", thread_state_text(row->state & SAMPLE_STATE_BITS));
    struct trace_arg args[3] = {{TEXT(SAMPLES_KEY), SIDETRACE_ARG_INT, {row->count}}};
    size_t count = 1;
    if (row->discarded > 0)
        args[count++] =
            (struct trace_arg){TEXT(DISCARDED_KEY), SIDETRACE_ARG_INT, {row->discarded}};
    if (row->state & SAMPLE_HOLDS_GIL)
        args[count++] = (struct trace_arg){TEXT(HOLDS_GIL_KEY), SIDETRACE_ARG_BOOL, {true}};
    send_span(
        samples, row, row->frames.count,
        (struct trace_event){
            .name = text_of(name), .start_ns = row->start_ns, .args = args, .arg_count = count});
    row->count = row->discarded = 0;
}

static struct text name_at(const struct sample_row *row, size_t depth)
{
    size_t start = depth > 0 ? row->frames.items[depth - 1].name_end : 0;
    return (struct text){row->names.bytes + start, row->frames.items[depth].name_end - start};
}

static void close_frames(struct samples *samples, struct sample_row *row, size_t kept)
{
    close_state(samples, row);
    for (; row->frames.count > kept; row->frames.count--) {
        size_t depth = row->frames.count - 1;
        struct text name = name_at(row, depth);
        send_span(
            samples, row, depth,
            (struct trace_event){.name = name, .start_ns = row->frames.items[depth].start_ns});
        row->names.length -= name.length;
    }
}

/* The part before the first newline, which it takes off the text. */
static struct text take_line(struct text *text)
{
    const char *newline = memchr(text->bytes, '\n', text->length);
    struct text line = {text->bytes, newline ? (size_t)(newline - text->bytes) : text->length};
    size_t taken = line.length + (newline != NULL);
    *text = (struct text){text->bytes + taken, text->length - taken};
    return line;
}

static struct text spell_frame(struct buffer *out, const struct trace_arg *frame)
{
    bool is_text = frame->type == SIDETRACE_ARG_TEXT;
    struct text rest = is_text ? frame->text : frame->key;
    struct text function = take_line(&rest);
    struct text file = take_line(&rest);
    out->length = 0;
    buffer_add(out, function.bytes, function.length);
    buffer_add_string(out, " (");
    buffer_add(out, file.bytes, file.length);
    buffer_add_byte(out, ':');
    if (is_text)
        buffer_add(out, rest.bytes, rest.length);
    else
        buffer_add_integer(out, frame->type == SIDETRACE_ARG_INT ? frame->integer : 0);
    buffer_add_byte(out, ')');
    return buffer_text(out);
}

static void follow_stack(struct samples *samples, struct sample_row *row,
                         const struct journal_record *record, int64_t start_ns)
{
    for (size_t depth = 0; depth < record->arg_count; depth++) {
        struct text name = spell_frame(&samples->name, &record->args[depth]);
        if (depth < row->frames.count && text_equals(name, name_at(row, depth)))
            continue;
        close_frames(samples, row, depth);
        buffer_add(&row->names, name.bytes, name.length);
        struct open_frame *frame =
            row->names.failed || samples->name.failed ? NULL : ARRAY_PUSH(&row->frames);
        if (!frame) {
            emitter_fail(samples->emitter, -ENOMEM);
            return;
        }
        *frame = (struct open_frame){row->names.length, start_ns};
    }
    if (row->frames.count > record->arg_count)
        close_frames(samples, row, record->arg_count);
}

static struct sample_row *row_of(struct samples *samples, const struct journal_record *record)
{
    int64_t tid = record->fields[SAMPLE_TID];
    uint64_t position = map_get(&samples->positions, (uint64_t)tid);
    struct sample_row *row =
        position != 0 ? &samples->rows.items[position - 1] : ARRAY_PUSH(&samples->rows);
    if (!row ||
        (position == 0 && !map_put(&samples->positions, (uint64_t)tid, samples->rows.count)))
        return NULL;
    row->tid = tid;
    if (position == 0 || row->title_hash != hash_text(record->name)) {
        char title[128];
        snprintf(title, sizeof title, "thread %d (%.*s) samples", (int)tid,
                 (int)MIN(record->name.length, 64), record->name.bytes);
        emitter_name_row(samples->emitter, SAMPLE_ROW_OFFSET + tid, text_of(title));
        row->title_hash = hash_text(record->name);
    }
    return row;
}

void samples_add(struct samples *samples, const struct journal_record *record, int64_t start_ns,
                 int64_t end_ns)
{
    if (end_ns <= start_ns)
        return;
    struct sample_row *row = row_of(samples, record);
    if (!row) {
        emitter_fail(samples->emitter, -ENOMEM);
        return;
    }
    start_ns = MAX(start_ns, row->end_ns);
    if (end_ns - start_ns < SHORTEST_NS)
        return;
    if (start_ns > row->end_ns)
        close_frames(samples, row, 0);
    follow_stack(samples, row, record, start_ns);
    int64_t state = record->fields[SAMPLE_STATE];
    if (state != row->state) /* as it is after a wake-up, since a row keeps no such flag */
        close_state(samples, row);
    if (row->count == 0)
        row->start_ns = start_ns;
    row->end_ns = end_ns;
    row->state = state & ~SAMPLE_HAS_WOKEN;
    row->count += record->fields[SAMPLE_COUNT];
    row->discarded += record->fields[SAMPLE_DISCARDED];
}

void samples_finish(struct samples *samples)
{
    for (size_t at = 0; at < samples->rows.count; at++) {
        struct sample_row *row = &samples->rows.items[at];
        close_frames(samples, row, 0);
        free(row->frames.items);
        buffer_free(&row->names);
    }
    free(samples->rows.items);
    map_free(&samples->positions);
    buffer_free(&samples->name);
}
