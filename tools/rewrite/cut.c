/* Three passes, since events come in no order. The first finds the window. The second sorts notes,
 * which tell what work was launched in it and what flows keep both their slices. The third sends.
 */
#include "rewrite/cut.h"

#include <inttypes.h>
#include <stdlib.h>

#include "analysis/call.h"
#include "analysis/correlation.h"
#include "analysis/passes.h"
#include "analysis/summary.h"
#include "base/arithmetic.h"
#include "base/map.h"
#include "base/sorter.h"
#include "readers/read.h"

enum { PASS_COUNT = 3, RUN_SIZE = 4 * MIB, NOTES_PER_PROGRESS = 1 << 16 };
enum tie_kind { BY_CORRELATION = 1, BY_ANNOTATION };
enum tie_side { HOST_SIDE, DEVICE_SIDE };
enum { HAS_START = 1, HAS_END = 2 };

/* Whether an event stays, as far as it can tell by itself. */
struct verdict {
    bool may_stay;
    uint64_t tie; /* if not 0, it stays only if this is among the chosen ties */
};

struct row_note {
    struct verdict verdict;
    enum trace_event_kind kind;
    bool is_counted;
    int64_t end_ns;
    int64_t step;
    uint64_t flow;
    uint64_t point;
};

struct open_slice {
    int64_t end_ns;
    bool stays;
};

struct cutter {
    struct passes passes; /* first, so that the consumer is the cutter */
    const struct cut *cut;
    struct trace_info info;
    struct interval whole;
    struct interval steps;
    struct interval range;
    int64_t lowest_step;
    int64_t highest_step;

    struct sorter ties;
    struct sorter rows;
    size_t notes_taken;
    int64_t last_host_tie;
    struct sort_key last_row;
    ARRAY(struct open_slice) open;
    struct map chosen_ties;
    struct map flows; /* from a flow to the ends that it keeps, and from each such point to 1 */
};

static bool chooses_steps(const struct cut *cut)
{
    return cut->first_step != SIDETRACE_UNSET;
}

static int64_t end_of(const struct trace_event *event)
{
    return saturating_add(event->start_ns, event->kind == EVENT_SPAN ? event->duration_ns : 0);
}

static bool is_flow(const struct trace_event *event)
{
    return event->kind == EVENT_FLOW_START || event->kind == EVENT_FLOW_END;
}

static bool is_device_annotation(const struct trace_event *event)
{
    return text_is(event->category, "gpu_user_annotation");
}

/* SIDETRACE_UNSET for anything but a step on the host. */
static int64_t step_of(const struct trace_event *event)
{
    int64_t step;
    return read_step_number(event->name, &step) && step >= 0 && call_kind_of(event) == CALL_STEP
               ? step
               : SIDETRACE_UNSET;
}

static bool is_chosen_step(const struct cut *cut, int64_t step)
{
    return !chooses_steps(cut) || (step >= cut->first_step && step <= cut->last_step);
}

static void widen(struct interval *interval, struct interval time)
{
    interval->start_ns = MIN(interval->start_ns, time.start_ns);
    interval->end_ns = MAX(interval->end_ns, time.end_ns);
}

static bool meets(struct interval interval, const struct trace_event *event)
{
    return event->start_ns < interval.end_ns &&
           (end_of(event) > interval.start_ns || event->start_ns == interval.start_ns);
}

/* ---- The window ---- */

static void note_step(struct cutter *cutter, int64_t step, struct interval time)
{
    cutter->lowest_step = MIN(cutter->lowest_step, step);
    cutter->highest_step = MAX(cutter->highest_step, step);
    if (is_chosen_step(cutter->cut, step))
        widen(&cutter->steps, time);
}

static int survey(struct event_consumer *consumer, const struct trace_event *event)
{
    struct cutter *cutter = (struct cutter *)consumer;
    struct interval time = {event->start_ns, end_of(event)};
    if (event->kind <= EVENT_COUNTER)
        widen(&cutter->whole, time);
    if (step_of(event) != SIDETRACE_UNSET)
        note_step(cutter, step_of(event), time);
    return 0;
}

/* For a trace that marks none: those that `summary` gives it. */
static int infer_steps(struct cutter *cutter, struct error *error)
{
    struct summary summary;
    struct trace_info info;
    summary_init_for_job(&summary, (struct model_options){0});
    int err = trace_read(cutter->cut->path, &summary.sink, &info, error);
    if (err == 0 && summary_finish(&summary) != 0)
        err = error_system(error, -ENOMEM, "cannot cut %s", cutter->cut->path);
    for (size_t at = 0; err == 0 && summary.infers_steps && at < summary.steps.count; at++)
        note_step(cutter, summary.steps.items[at].number, summary.steps.items[at].host);
    summary_free(&summary);
    return err;
}

static int settle_window(struct cutter *cutter, struct error *error)
{
    const struct cut *cut = cutter->cut;
    cutter->range = (struct interval){
        saturating_add(cutter->whole.start_ns, cut->from_ns),
        cut->to_ns == NEVER ? NEVER : saturating_add(cutter->whole.start_ns, cut->to_ns)};
    if (cut->from_ns > 0 && cutter->range.start_ns > cutter->whole.end_ns)
        return error_set(error, -ERANGE, "%s ends before --from: it lasts %.6f s", cut->path,
                         MAX((double)cutter->whole.end_ns - (double)cutter->whole.start_ns, 0) /
                             SECOND);
    if (!chooses_steps(cut))
        return 0;
    if (cutter->highest_step == SIDETRACE_UNSET && infer_steps(cutter, error) != 0)
        return error->code;
    if (cutter->highest_step == SIDETRACE_UNSET)
        return error_set(error, -ERANGE, "%s has no steps; cut it with --from and --to", cut->path);
    if (cutter->steps.start_ns == NEVER)
        return error_set(error, -ERANGE,
                         "%s has none of these steps: it goes from step %" PRId64 " to %" PRId64,
                         cut->path, cutter->lowest_step, cutter->highest_step);
    if (cutter->steps.start_ns >= cutter->range.end_ns ||
        cutter->steps.end_ns < cutter->range.start_ns)
        return error_set(error, -ERANGE, "in %s, these steps lie outside --from and --to",
                         cut->path);
    return 0;
}

/* ---- What stays ---- */

/* What a span on a device shares with the span on the host that caused it, or 0. */
static uint64_t tie_of(const struct trace_event *event)
{
    if (event->kind != EVENT_SPAN)
        return 0;
    if (is_device_annotation(event) || text_is(event->category, "user_annotation"))
        return event->id != 0 ? hash_add(BY_ANNOTATION, event->id) : 0;
    int64_t correlation = correlation_of(event);
    return correlation != 0 ? hash_add(BY_CORRELATION, correlation) : 0;
}

static enum tie_side side_of(const struct trace_event *event)
{
    return is_launched_work(event) || is_device_annotation(event) ? DEVICE_SIDE : HOST_SIDE;
}

static bool is_in_steps(const struct cutter *cutter, const struct trace_event *event)
{
    int64_t step = step_of(event);
    return step != SIDETRACE_UNSET ? is_chosen_step(cutter->cut, step)
                                   : !chooses_steps(cutter->cut) || meets(cutter->steps, event);
}

static struct verdict judge(const struct cutter *cutter, const struct trace_event *event)
{
    const struct cut *cut = cutter->cut;
    bool is_short = event->kind == EVENT_SPAN && event->duration_ns < cut->min_duration_ns &&
                    step_of(event) == SIDETRACE_UNSET;
    uint64_t tie = chooses_steps(cut) && side_of(event) == DEVICE_SIDE ? tie_of(event) : 0;
    return (struct verdict){
        !is_short && meets(cutter->range, event) && (tie != 0 || is_in_steps(cutter, event)), tie};
}

static bool stays(const struct cutter *cutter, struct verdict verdict)
{
    return verdict.may_stay && (verdict.tie == 0 || map_get(&cutter->chosen_ties, verdict.tie));
}

static uint64_t flow_of(const struct trace_event *point)
{
    return hash_add(hash_text(point->category), point->id);
}

static uint64_t point_of(const struct trace_event *point)
{
    uint64_t row = hash_add(hash_add(flow_of(point), point->pid), point->tid);
    return hash_add(hash_add(row, point->kind), point->start_ns);
}

static int take_notes(struct event_consumer *consumer, const struct trace_event *event)
{
    struct cutter *cutter = (struct cutter *)consumer;
    if (event->kind > EVENT_FLOW_END)
        return 0;
    uint64_t tie = chooses_steps(cutter->cut) ? tie_of(event) : 0;
    if (tie != 0) {
        struct sort_key key = {{(int64_t)tie, side_of(event), is_in_steps(cutter, event)}};
        int err = sorter_add(&cutter->ties, &key, TEXT(""));
        if (err)
            return err;
    }
    struct row_note note;
    memset(&note, 0, sizeof note); /* its padding goes to a file */
    note.verdict = judge(cutter, event);
    note.kind = event->kind;
    note.is_counted = trace_event_is_counted(event);
    note.end_ns = end_of(event);
    note.step = step_of(event);
    note.flow = is_flow(event) ? flow_of(event) : 0;
    note.point = is_flow(event) ? point_of(event) : 0;
    /* At one time, parents precede children, and slices the flows to them. */
    int64_t order = is_flow(event) ? 1 : event->kind == EVENT_SPAN ? -event->duration_ns : 0;
    struct sort_key key = {{event->pid, event->tid, event->start_ns, order}};
    return sorter_add(&cutter->rows, &key, (struct text){(const char *)&note, sizeof note});
}

static int count_note(struct cutter *cutter)
{
    return ++cutter->notes_taken % NOTES_PER_PROGRESS == 0
               ? passes_progress(&cutter->passes.consumer, 0)
               : 0;
}

/* The host's side decides. Work whose launch is not in the trace goes by its own time. */
static int choose_tie(void *context, const struct sort_key *key, struct text record)
{
    (void)record;
    struct cutter *cutter = context;
    int64_t tie = key->words[0];
    bool is_host = key->words[1] == HOST_SIDE;
    bool is_inside = key->words[2] != 0;
    if (is_host)
        cutter->last_host_tie = tie;
    if (is_inside && (is_host || cutter->last_host_tie != tie) &&
        !map_put(&cutter->chosen_ties, (uint64_t)tie, 1))
        return -ENOMEM;
    return count_note(cutter);
}

static int keep_point(struct cutter *cutter, const struct row_note *note)
{
    uint64_t ends = map_get(&cutter->flows, note->flow) |
                    (note->kind == EVENT_FLOW_START ? HAS_START : HAS_END);
    return map_put(&cutter->flows, note->flow, ends) && map_put(&cutter->flows, note->point, 1)
               ? 0
               : -ENOMEM;
}

static void count_in_report(struct sidetrace_report *report, const struct row_note *note)
{
    report->events += note->is_counted;
    if (note->step == SIDETRACE_UNSET)
        return;
    if (report->first_step == SIDETRACE_UNSET || note->step < report->first_step)
        report->first_step = note->step;
    report->last_step = MAX(report->last_step, note->step);
}

/* A flow's point belongs to the innermost slice around it. */
static int walk_row(void *context, const struct sort_key *key, struct text record)
{
    struct cutter *cutter = context;
    struct row_note note;
    memcpy(&note, record.bytes, sizeof note);
    if (key->words[0] != cutter->last_row.words[0] || key->words[1] != cutter->last_row.words[1])
        cutter->open.count = 0;
    cutter->last_row = *key;
    while (cutter->open.count > 0 &&
           cutter->open.items[cutter->open.count - 1].end_ns < key->words[2])
        cutter->open.count--;

    if (note.kind == EVENT_FLOW_START || note.kind == EVENT_FLOW_END) {
        bool has_slice = cutter->open.count > 0 && cutter->open.items[cutter->open.count - 1].stays;
        int err = has_slice ? keep_point(cutter, &note) : 0;
        return err ? err : count_note(cutter);
    }
    struct open_slice slice = {note.end_ns, stays(cutter, note.verdict)};
    if (slice.stays)
        count_in_report(&cutter->info.report, &note);
    if (note.kind != EVENT_COUNTER) {
        if (!ARRAY_PUSH(&cutter->open))
            return -ENOMEM;
        cutter->open.items[cutter->open.count - 1] = slice;
    }
    return count_note(cutter);
}

static int read_notes(struct cutter *cutter, struct error *error)
{
    struct sidetrace_report *report = &cutter->info.report;
    report->events = 0;
    report->first_step = report->last_step = SIDETRACE_UNSET;
    int err = sorter_drain(&cutter->ties, choose_tie, cutter);
    if (err == 0)
        err = sorter_drain(&cutter->rows, walk_row, cutter);
    return err ? error_system(error, err, "cannot cut %s", cutter->cut->path) : 0;
}

/* ---- Sending ---- */

static int send_begin(struct event_consumer *consumer, const struct trace_info *uncut)
{
    (void)uncut;
    struct cutter *cutter = (struct cutter *)consumer;
    struct event_consumer *output = cutter->passes.output;
    return output->begin ? output->begin(output, &cutter->info) : 0;
}

static int send_event(struct event_consumer *consumer, const struct trace_event *event)
{
    struct cutter *cutter = (struct cutter *)consumer;
    bool is_sent = is_flow(event)
                       ? map_get(&cutter->flows, flow_of(event)) == (HAS_START | HAS_END) &&
                             map_get(&cutter->flows, point_of(event))
                       : event->kind > EVENT_FLOW_END || stays(cutter, judge(cutter, event));
    return is_sent ? cutter->passes.output->event(cutter->passes.output, event) : 0;
}

static int make_passes(struct cutter *cutter, struct trace_info *scratch, struct error *error)
{
    static const char *const deciding_args[] = {"correlation", "External id", NULL};
    struct passes *passes = &cutter->passes;
    const char *path = cutter->cut->path;
    passes->consumer = (struct event_consumer){.event = survey, .wanted_args = deciding_args};
    if (passes_read(passes, path, &cutter->info, error) != 0 || settle_window(cutter, error) != 0)
        return error->code;
    passes->consumer.event = take_notes;
    if (passes_read(passes, path, scratch, error) != 0 || read_notes(cutter, error) != 0)
        return error->code;
    passes->consumer = (struct event_consumer){.begin = send_begin, .event = send_event};
    return passes_read(passes, path, scratch, error);
}

static int read_cut(struct event_producer *producer, struct event_consumer *consumer,
                    struct trace_info *info, struct error *error)
{
    const struct cut *cut = (struct cut *)producer;
    if (cut_keeps_everything(cut))
        return trace_read(cut->path, consumer, info, error);
    struct cutter cutter = {
        .passes = {.output = consumer, .count = PASS_COUNT},
        .cut = cut,
        .whole = {NEVER, INT64_MIN},
        .steps = {NEVER, INT64_MIN},
        .lowest_step = INT64_MAX,
        .highest_step = SIDETRACE_UNSET,
        .ties = {.beside = cut->beside, .run_size = RUN_SIZE},
        .rows = {.beside = cut->beside, .run_size = RUN_SIZE},
    };
    int err = make_passes(&cutter, info, error);
    *info = cutter.info;
    sorter_free(&cutter.ties);
    sorter_free(&cutter.rows);
    free(cutter.open.items);
    map_free(&cutter.chosen_ties);
    map_free(&cutter.flows);
    return err;
}

struct cut cut_of(const char *path, const char *beside)
{
    return (struct cut){.producer = {read_cut},
                        .path = path,
                        .beside = beside,
                        .first_step = SIDETRACE_UNSET,
                        .to_ns = NEVER};
}

bool cut_keeps_everything(const struct cut *cut)
{
    return !chooses_steps(cut) && cut->from_ns == 0 && cut->to_ns == NEVER &&
           cut->min_duration_ns == 0;
}
