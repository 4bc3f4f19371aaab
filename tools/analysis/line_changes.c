#include "analysis/line_changes.h"

#include <math.h>

#include "analysis/extra_time.h"
#include "analysis/frame_names.h"
#include "analysis/sample_support.h"

enum { MAX_LINES = 256 }; /* of a side; the longest are kept */
/* Of two ways to pair the lines, the one in which they have not moved is likelier. */
#define UNMOVED_FACTOR 1.25

struct line {
    enum cause cause;
    uint64_t group; /* its file's name, its function and its cause */
    const struct frame *frame;
    const struct frame *callee;
    int64_t time_ns;
    int64_t total_ns; /* of all steps */
};

struct pairing {
    const struct job *jobs;
    struct line lines[SIDES][MAX_LINES];
    size_t counts[SIDES];
    struct map calls[SIDES];                   /* from call_of to its time in all steps */
    double best[MAX_LINES + 1][MAX_LINES + 1]; /* the score of the lines from those two on */
};

/* Two checkouts of one program differ in their directories. */
static uint64_t function_of(const struct frame *frame)
{
    return frame ? hash_add(hash_text(file_base_name(frame->place.file)),
                            (int64_t)hash_text(frame->place.function))
                 : 0;
}

static int64_t number_of(const struct line *line)
{
    return line->frame ? line->frame->place.line : 0;
}

static int in_order_of_code(const void *left, const void *right)
{
    const struct line *one = left;
    const struct line *other = right;
    int order = (one->group > other->group) - (one->group < other->group);
    return order != 0 ? order : compare_integers(number_of(one), number_of(other));
}

/* The time of the other causes is in spans, which are compared by their names. */
static bool is_listed(const struct view_row *row)
{
    if (row->cause == CAUSE_GIL || row->cause == CAUSE_GC)
        return true;
    return row->frame &&
           (row->cause == CAUSE_PYTHON || row->cause == CAUSE_WAIT || row->cause == CAUSE_DATA);
}

static uint64_t call_of(const struct frame *line, const struct frame *callee)
{
    return hash_add(line->line_key, (int64_t)function_of(callee));
}

static bool add_calls(struct map *calls, const struct model *model)
{
    ARRAY_EACH (slice, &model->slices) {
        const struct frame *line = slice->stack ? slice->stack->shown : NULL;
        const struct frame *callee;
        if (!line || !frame_on_line(slice->stack, line->line_key, &callee))
            continue;
        int64_t known_ns = (int64_t)map_get(calls, call_of(line, callee));
        if (!map_put(calls, call_of(line, callee),
                     (uint64_t)saturating_add(known_ns, slice->time_ns)))
            return false;
    }
    return true;
}

static int gather(struct pairing *pairing, enum side side)
{
    struct baseline all = {0};
    ARRAY_EACH (trace, &pairing->jobs[side].traces) {
        baseline_add(&all, &trace->summary.model, NEVER, NULL);
        all.work.has_failed |= !add_calls(&pairing->calls[side], &trace->summary.model);
    }
    view_sort(&all.work);
    size_t *count = &pairing->counts[side];
    ARRAY_EACH (row, &all.work.rows) {
        if (!is_listed(row) || *count == MAX_LINES)
            continue;
        struct line *line = &pairing->lines[side][(*count)++];
        *line =
            (struct line){row->cause, hash_add(function_of(row->frame), row->cause), row->frame,
                          .time_ns = row->time_ns / (int64_t)all.steps, .total_ns = row->time_ns};
        if (row->frame)
            frame_on_line(row->stack, row->frame->line_key, &line->callee);
    }
    qsort(pairing->lines[side], *count, sizeof(struct line), in_order_of_code);
    int err = all.work.has_failed ? -ENOMEM : 0;
    baseline_free(&all);
    return err;
}

static bool often_calls(const struct map *calls, const struct line *line,
                        const struct frame *callee)
{
    return line->frame &&
           (int64_t)map_get(calls, call_of(line->frame, callee)) > line->total_ns / 4;
}

/* 0 for two that cannot be the same line. */
static double likeness(const struct map calls[SIDES], const struct line *before,
                       const struct line *after)
{
    bool has_moved = number_of(before) != number_of(after);
    if (before->group != after->group)
        return 0;
    /* Of a line with several calls, samples may favour another each time. */
    if (function_of(before->callee) != function_of(after->callee) &&
        !often_calls(&calls[BEFORE], before, after->callee) &&
        !often_calls(&calls[AFTER], after, before->callee))
        return has_moved ? 0 : (double)MIN(before->time_ns, after->time_ns) / 2;
    return sqrt((double)before->time_ns * (double)after->time_ns) *
           (has_moved ? 1 : UNMOVED_FACTOR);
}

/* As a diff of texts does, this pairs lines without changing their order. */
static void score(struct pairing *pairing)
{
    for (size_t one = pairing->counts[BEFORE]; one-- > 0;) {
        for (size_t other = pairing->counts[AFTER]; other-- > 0;) {
            double paired = likeness(pairing->calls, &pairing->lines[BEFORE][one],
                                     &pairing->lines[AFTER][other]) +
                            pairing->best[one + 1][other + 1];
            double unpaired = MAX(pairing->best[one + 1][other], pairing->best[one][other + 1]);
            pairing->best[one][other] = MAX(paired, unpaired);
        }
    }
}

static bool is_supported(const struct job *job, const struct frame *line)
{
    ARRAY_EACH (trace, &job->traces) {
        const struct model *model = &trace->summary.model;
        struct selection on_line = {.line_key = line->line_key};
        if (selection_time_ns(&on_line, model) > 0 &&
            samples_support_line(model, model->training, line->line_key, NULL))
            return true;
    }
    return false;
}

/* One of the two may be NULL. */
static int add_change(line_changes *changes, const struct job jobs[SIDES],
                      const struct line *pair[SIDES], int64_t min_ns)
{
    struct line_change change = {0};
    for (enum side side = BEFORE; side < SIDES; side++) {
        change.lines[side] = pair[side] ? pair[side]->frame : NULL;
        change.time_ns[side] = pair[side] ? pair[side]->time_ns : 0;
    }
    enum side side = line_change_side(&change);
    const struct line *longer = pair[side];
    if (!longer || llabs(change.time_ns[AFTER] - change.time_ns[BEFORE]) < MAX(min_ns, 1) ||
        (longer->frame && !is_supported(&jobs[side], longer->frame)))
        return 0;
    change.cause = longer->cause;
    change.callee = longer->callee;
    struct line_change *added = ARRAY_PUSH(changes);
    if (added)
        *added = change;
    return added ? 0 : -ENOMEM;
}

static int add_changes(line_changes *changes, const struct pairing *pairing, int64_t min_ns)
{
    int err = 0;
    const size_t *counts = pairing->counts;
    for (size_t one = 0, other = 0; err == 0 && (one < counts[BEFORE] || other < counts[AFTER]);) {
        double best = pairing->best[one][other];
        bool is_gone = one < counts[BEFORE] && best == pairing->best[one + 1][other];
        bool is_new = !is_gone && other < counts[AFTER] && best == pairing->best[one][other + 1];
        const struct line *pair[SIDES] = {is_new ? NULL : &pairing->lines[BEFORE][one++],
                                          is_gone ? NULL : &pairing->lines[AFTER][other++]};
        err = add_change(changes, pairing->jobs, pair, min_ns);
    }
    return err;
}

/* Else a line would seem to have changed because one side does not show it. */
static bool are_recorded_alike(const struct job jobs[SIDES])
{
    const struct model *first = &jobs[BEFORE].traces.items->summary.model;
    for (enum side side = BEFORE; side < SIDES; side++) {
        ARRAY_EACH (trace, &jobs[side].traces) {
            const struct model *model = &trace->summary.model;
            if (!model->training || !model->training->root || samples_are_scarce(model) ||
                model->threads.source != first->threads.source ||
                model->has_operators != first->has_operators)
                return false;
        }
    }
    return true;
}

int line_changes_find(line_changes *changes, const struct job jobs[SIDES], int64_t min_ns)
{
    if (!are_recorded_alike(jobs))
        return 0;
    struct pairing *pairing = calloc(1, sizeof *pairing);
    if (!pairing)
        return -ENOMEM;
    pairing->jobs = jobs;
    int err = gather(pairing, BEFORE) || gather(pairing, AFTER);
    score(pairing);
    err = err || add_changes(changes, pairing, min_ns);
    map_free(&pairing->calls[BEFORE]);
    map_free(&pairing->calls[AFTER]);
    free(pairing);
    return err ? -ENOMEM : 0;
}
