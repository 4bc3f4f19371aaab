/* The line of the user's code that a slow step's extra samples are on. */
#include "ring/slow_line.h"

#include <inttypes.h>
#include <stdlib.h>

#include "model/code_origin.h"
#include "record/names.h"

struct line {
    struct text function;
    struct text file;
    int64_t number;
    double extra_ns;
};

struct lines {
    const struct slow_step_times *times;
    const struct range *range;
    struct map positions; /* from a frame to its position plus one */
    ARRAY(struct line) all;
};

/* A frame whose name is not interned is passed over. */
static bool read_users_line(const struct slot *frame, struct line *line)
{
    struct text name = frame->kind == SIDETRACE_ARG_INT ? names_text(frame->id) : TEXT("");
    const char *newline = memchr(name.bytes, '\n', name.length);
    if (!newline)
        return false;
    size_t length = (size_t)(newline - name.bytes);
    struct text file = {newline + 1, name.length - length - 1};
    if (file.length == 0 || !file_is_users(file))
        return false;
    *line = (struct line){{name.bytes, length}, file, (int64_t)frame->value, 0};
    return true;
}

static double overlap_ns(const struct lines *lines, const struct slot *fields, uint64_t from,
                         uint64_t until)
{
    int64_t start = MAX((int64_t)fields[SAMPLE_START_NS].value, range_ns_of(lines->range, from));
    int64_t end = MIN((int64_t)fields[SAMPLE_END_NS].value, range_ns_of(lines->range, until));
    return (double)MAX(end - start, 0);
}

static void add_sample(struct lines *lines, const struct slot *head)
{
    const struct slow_step_times *times = lines->times;
    const struct slot *fields = slot_first_arg(head);
    struct line line;
    uint64_t key = 0;
    if ((int64_t)fields[SAMPLE_TID].value != times->tid)
        return;
    for (const struct slot *frame = fields + SAMPLE_FIELDS; frame <= head + head->following;
         frame = slot_after_arg(frame))
        if (read_users_line(frame, &line))
            key = (uint64_t)frame->id << 32 | (uint32_t)frame->value;
    if (key == 0)
        return;
    if (map_get(&lines->positions, key) == 0) {
        struct line *added = ARRAY_PUSH(&lines->all);
        if (!added || !map_put(&lines->positions, key, lines->all.count))
            return;
        *added = line;
    }
    double slow = overlap_ns(lines, fields, times->slow_from, times->slow_until);
    double usual = overlap_ns(lines, fields, times->steps_from, times->steps_until) - slow;
    lines->all.items[map_get(&lines->positions, key) - 1].extra_ns +=
        slow - usual / (double)MAX(times->other_steps, 1);
}

static void add_samples(void *lines, const struct thread_identity *thread, const struct slot *slots,
                        size_t count)
{
    for (const struct slot *head = slots; thread->is_sink && head < slots + count;
         head = next_record(head, slots + count))
        if (head->kind == RECORD_SAMPLE)
            add_sample(lines, head);
}

static void say_line(struct buffer *out, const struct line *line)
{
    const char *slash = memrchr(line->file.bytes, '/', line->file.length);
    const char *name = slash ? slash + 1 : line->file.bytes;
    buffer_add_string(out, " Most of it is at ");
    buffer_add(out, name, line->file.length - (size_t)(name - line->file.bytes));
    buffer_printf(out, ":%" PRId64 " in ", line->number);
    buffer_add(out, line->function.bytes, line->function.length);
    buffer_add_byte(out, '.');
}

void explain_slow_line(const struct excerpt *excerpt, const struct slow_step_times *times,
                       struct buffer *out)
{
    struct lines lines = {.times = times, .range = &excerpt->range};
    double slow = (double)(times->slow_until - times->slow_from);
    double others = (double)(times->steps_until - times->steps_from) - slow;
    double extra_ns =
        (slow - others / (double)MAX(times->other_steps, 1)) * excerpt->range.ns_per_tick;
    excerpt_visit(excerpt, add_samples, &lines);
    const struct line *top = NULL;
    for (size_t at = 0; at < lines.all.count; at++)
        if (!top || lines.all.items[at].extra_ns > top->extra_ns)
            top = &lines.all.items[at];
    /* With less, the samples' own error could be all of it. */
    if (top && extra_ns >= slow * excerpt->range.ns_per_tick / 5 && top->extra_ns > extra_ns / 2)
        say_line(out, top);
    free(lines.all.items);
    map_free(&lines.positions);
}
