#include "timeline/assembler.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/activities.h"

void assembler_init(struct assembler *assembler, struct event_consumer *consumer, int64_t pid,
                    struct clock_map *clock_map, const struct event_counts *event_counts,
                    const int64_t *shifts_ns)
{
    *assembler = (struct assembler){.emitter = {.consumer = consumer, .pid = pid},
                                    .clock_map = clock_map,
                                    .event_counts = event_counts,
                                    .shifts_ns = shifts_ns};
    assembler->spans.emitter = assembler->work.streams.emitter = &assembler->emitter;
    assembler->samples.emitter = &assembler->emitter;
    assembler->spans.window_start_ns =
        clock_map_unix_ns(clock_map, clock_map->opened_ticks != 0 ? clock_map->opened_ticks
                                                                  : clock_map->closed_ticks);
    assembler->spans.window_end_ns =
        clock_map_unix_ns(clock_map, MAX(clock_map->closed_ticks, event_counts->last_ticks));
}

/* A step goes on its thread's row if it nests there, and otherwise on a row of steps. */
static void send_step(struct assembler *assembler, int64_t number, int64_t index,
                      struct thread_row *nesting_thread, struct trace_event step, int64_t end_ns)
{
    char name[48];
    snprintf(name, sizeof name, STEP_NAME_PREFIX "%" PRId64, number);
    step.kind = EVENT_SPAN;
    step.category = TEXT("user_annotation");
    step.name = text_of(name);
    step.duration_ns = MAX(end_ns - step.start_ns, 0);
    step.id = ++assembler->spans.last_id;
    struct trace_arg args[RECORD_MAX_ARGS + 1];
    if (index != number) {
        for (size_t at = 0; at < step.arg_count; at++)
            args[at] = step.args[at];
        args[step.arg_count++] =
            (struct trace_arg){TEXT(STEP_INDEX_KEY), SIDETRACE_ARG_INT, {index}};
        step.args = args;
    }
    if (nesting_thread)
        spans_send_on_thread(&assembler->spans, nesting_thread, &step);
    else
        emitter_send_on_lane(&assembler->emitter, &assembler->step_lanes, TEXT("steps"), &step);
}

static void send_ended_step(struct assembler *assembler, struct thread_row *thread,
                            const struct journal_record *record,
                            const struct step_boundary *boundary, int64_t end_ns)
{
    struct step_start start = assembler->step;
    if (boundary->ended_began_ticks == assembler->clock_map->opened_ticks && start.ticks == 0)
        start = (struct step_start){.thread = thread, .time_ns = thread->step_start_ns};
    else if (boundary->ended_began_ticks != start.ticks)
        start = (struct step_start){
            .time_ns =
                clock_map_unix_ns(assembler->clock_map, boundary->ended_began_ticks) + TIME_GAP_NS};
    bool nests = start.thread == thread && start.innermost == thread_row_innermost(thread);
    struct trace_event step = {.start_ns = start.time_ns,
                               .is_clipped = boundary->flags & STEP_ENDED_CLIPPED,
                               .args = record->args,
                               .arg_count = record->arg_count};
    send_step(assembler, boundary->ended, record->fields[STEP_INDEX], nests ? thread : NULL, step,
              end_ns);
}

static void add_boundary(struct assembler *assembler, struct thread_row *thread,
                         const struct journal_record *record, int64_t time_ns)
{
    struct step_boundary boundary = step_boundary_of(record->ticks, record->fields);
    if (event_counts_shows_ended_step(assembler->event_counts, &boundary))
        send_ended_step(assembler, thread, record, &boundary, time_ns);
    int64_t next_ns = thread_row_step(thread, time_ns);
    if (record->ticks >= assembler->step.ticks)
        assembler->step = (struct step_start){thread, record->ticks, next_ns,
                                              thread_row_innermost(thread), record->begun_index};
}

/* Where a record's span begins in the trace. */
struct flow_anchor {
    int64_t pid;
    int64_t tid;
    int64_t time_ns;
    const struct thread_row *thread; /* NULL for a span from a sink */
};

static void add_launch(struct assembler *assembler, const struct flow_anchor *anchor,
                       uint64_t correlation, uint64_t ticks)
{
    struct launch launch = {correlation, ticks, anchor->time_ns, anchor->tid, .is_in_a_span = true};
    if (anchor->thread) {
        launch.origin = thread_row_origin(anchor->thread);
        launch.is_in_a_span = thread_row_innermost(anchor->thread) != 0;
    }
    const struct trace_arg *args = NULL;
    size_t count =
        launch.origin.is_in_collective ? thread_row_operator_args(anchor->thread, &args) : 0;
    if (count > 0)
        launch.collective = collectives_add(&assembler->work.collectives, args, count);
    if ((count > 0 && launch.collective == 0) || !launches_add(&assembler->work.launches, &launch))
        emitter_fail(&assembler->emitter, -ENOMEM);
}

static void add_flows(struct assembler *assembler, const struct journal_record *record,
                      const struct flow_anchor *anchor)
{
    uint64_t correlation;
    bool is_launch = launch_correlation_of(record, &correlation);
    if (is_launch)
        add_launch(assembler, anchor, correlation, record->ticks);
    for (size_t at = 0; at + is_launch < record->arg_count; at++) {
        const struct trace_arg *arg = &record->args[at];
        if (arg->type != SIDETRACE_ARG_FLOW_FROM && arg->type != SIDETRACE_ARG_FLOW_TO)
            continue;
        struct flow_point point = {arg->key, (uint64_t)arg->integer, anchor->pid, anchor->tid,
                                   anchor->time_ns};
        if (arg->type == SIDETRACE_ARG_FLOW_FROM)
            flows_add_start(&assembler->flows, &assembler->emitter, &point);
        else
            flows_add_end(&assembler->flows, &assembler->emitter, &point);
    }
}

static struct trace_event event_of(enum trace_event_kind kind, const struct journal_record *record,
                                   int64_t time_ns)
{
    return (struct trace_event){.kind = kind,
                                .category = text_of(activity_name(record->activity)),
                                .name = record->name,
                                .start_ns = time_ns,
                                .args = record->args,
                                .arg_count = record->arg_count};
}

static lane_group *lanes_titled(struct assembler *assembler, struct text title)
{
    uint64_t key = (uintptr_t)string_table_intern(&assembler->timed_titles, title);
    if (key == 0)
        return NULL;
    uint64_t known = map_get(&assembler->timed_positions, key);
    if (known != 0)
        return &assembler->timed_rows.items[known - 1];
    lane_group *added = ARRAY_PUSH(&assembler->timed_rows);
    return added && map_put(&assembler->timed_positions, key, assembler->timed_rows.count) ? added
                                                                                           : NULL;
}

static void add_timed(struct assembler *assembler, const struct journal_record *record)
{
    struct trace_event span =
        event_of(EVENT_SPAN, record,
                 clock_map_from_monotonic(assembler->clock_map, record->fields[TIMED_START_NS]));
    int64_t end_ns = clock_map_from_monotonic(assembler->clock_map, record->fields[TIMED_END_NS]);
    span.self_ns = span.duration_ns = MAX(end_ns - span.start_ns, 0);
    lane_group *lanes = lanes_titled(assembler, record->row);
    if (lanes)
        emitter_send_on_lane(&assembler->emitter, lanes, record->row, &span);
    else
        emitter_fail(&assembler->emitter, -ENOMEM);
    add_flows(assembler, record, &(struct flow_anchor){span.pid, span.tid, span.start_ns, NULL});
}

static void add_timed_counter(struct assembler *assembler, struct thread_row *thread,
                              const struct journal_record *record)
{
    struct trace_event counter =
        event_of(EVENT_COUNTER, record,
                 clock_map_from_monotonic(assembler->clock_map, record->fields[TIMED_COUNTER_NS]));
    spans_send_on_thread(&assembler->spans, thread, &counter);
}

static void add_sample(struct assembler *assembler, const struct journal_record *record)
{
    struct clock_map *clock_map = assembler->clock_map;
    int64_t start_ns = clock_map_from_monotonic(clock_map, record->fields[SAMPLE_START_NS]);
    int64_t end_ns = clock_map_from_monotonic(clock_map, record->fields[SAMPLE_END_NS]);
    if (clock_map->closed_ticks != 0) /* else the job was killed, maybe long after its last event */
        end_ns = MIN(end_ns, assembler->spans.window_end_ns);
    samples_add(&assembler->samples, record, MAX(start_ns, assembler->spans.window_start_ns),
                end_ns);
}

static void add_work(struct assembler *assembler, const struct journal_record *record)
{
    const int64_t *fields = record->fields;
    struct trace_event span = event_of(
        EVENT_SPAN, record, clock_map_from_monotonic(assembler->clock_map, fields[WORK_START_NS]));
    if (UINT64_C(1) << record->activity != SIDETRACE_CUDA_SYNC)
        span.start_ns += assembler->shifts_ns[fields[WORK_DEVICE]];
    span.self_ns = span.duration_ns = fields[WORK_DURATION_NS];
    work_add(&assembler->work, record, &span);
    add_flows(assembler, record, &(struct flow_anchor){span.pid, span.tid, span.start_ns, NULL});
}

static void add_device(struct assembler *assembler, const struct journal_record *record)
{
    int64_t index = record->fields[DEVICE_INDEX];
    if (assembler->is_described[index])
        return;
    assembler->is_described[index] = true;
    struct trace_arg args[RECORD_MAX_ARGS + 1];
    args[0] = (struct trace_arg){TEXT("id"), SIDETRACE_ARG_INT, {index}};
    memcpy(args + 1, record->args, record->arg_count * sizeof *args);
    struct trace_event device = {.kind = EVENT_DEVICE,
                                 .category = TEXT(""),
                                 .name = record->name,
                                 .args = args,
                                 .arg_count = 1 + record->arg_count};
    if (assembler->shifts_ns[index] != 0)
        args[device.arg_count++] = (struct trace_arg){
            TEXT("clockShiftNs"), SIDETRACE_ARG_INT, {assembler->shifts_ns[index]}};
    emitter_send(&assembler->emitter, &device);
}

static void add_metadata(struct assembler *assembler, const struct journal_record *record,
                         int64_t time_ns)
{
    struct trace_event member = event_of(EVENT_METADATA, record, time_ns);
    member.category = TEXT("");
    emitter_send(&assembler->emitter, &member);
}

static void add_point(struct assembler *assembler, struct thread_row *thread,
                      const struct journal_record *record, int64_t time_ns)
{
    struct trace_event event =
        event_of(record->kind == RECORD_INSTANT ? EVENT_INSTANT : EVENT_COUNTER, record, time_ns);
    if (record->activity == ACTIVITY_GC)
        spans_add_gc_result(thread, record);
    else
        spans_send_on_thread(&assembler->spans, thread, &event);
}

void assembler_add(struct assembler *assembler, struct thread_row *thread,
                   const struct journal_record *record)
{
    int64_t time_ns =
        thread_row_stamp(thread, clock_map_unix_ns(assembler->clock_map, record->ticks));
    struct flow_anchor anchor = {assembler->emitter.pid, thread->tid, time_ns, thread};
    switch (record->kind) {
    case RECORD_BEGIN:
        spans_begin(&assembler->spans, thread, record, time_ns);
        if (record->arg_count > 0)
            add_flows(assembler, record, &anchor);
        break;
    case RECORD_LAUNCH:
        add_flows(assembler, record, &anchor);
        break;
    case RECORD_END:
        spans_end(&assembler->spans, thread, record->begins_ago, time_ns);
        break;
    case RECORD_END_OTHER:
        spans_end_foreign(&assembler->spans,
                          &(struct foreign_end){(uint32_t)record->fields[END_OTHER_THREAD],
                                                (uint64_t)record->fields[END_OTHER_INDEX],
                                                time_ns});
        break;
    case RECORD_INSTANT:
    case RECORD_COUNTER:
        add_point(assembler, thread, record, time_ns);
        break;
    case RECORD_WORK:
        add_work(assembler, record);
        break;
    case RECORD_STEP:
        add_boundary(assembler, thread, record, time_ns);
        break;
    case RECORD_TIMED:
        add_timed(assembler, record);
        break;
    case RECORD_TIMED_COUNTER:
        add_timed_counter(assembler, thread, record);
        break;
    case RECORD_SAMPLE:
        add_sample(assembler, record);
        break;
    case RECORD_METADATA:
        add_metadata(assembler, record, time_ns);
        break;
    case RECORD_DEVICE:
        add_device(assembler, record);
        break;
    case RECORD_KINDS:
        break;
    }
}

void assembler_next_round(struct assembler *assembler)
{
    spans_next_round(&assembler->spans);
    flows_next_round(&assembler->flows, &assembler->emitter);
}

void assembler_finish(struct assembler *assembler)
{
    assembler_next_round(assembler);
    assembler_next_round(assembler);
    spans_finish(&assembler->spans);
    struct step_start *start = &assembler->step;
    if (start->thread && event_counts_shows_unfinished_step(assembler->event_counts)) {
        struct trace_event step = {.start_ns = start->time_ns, .is_unfinished = true};
        int64_t end_ns = start->thread->step_end_ns;
        send_step(assembler, assembler->event_counts->last.begun, start->index,
                  start->innermost == 0 ? start->thread : NULL, step, end_ns);
    }
    work_finish(&assembler->work);
    samples_finish(&assembler->samples);
    spans_free(&assembler->spans);
    flows_free(&assembler->flows);
    free(assembler->step_lanes.items);
    for (size_t at = 0; at < assembler->timed_rows.count; at++)
        free(assembler->timed_rows.items[at].items);
    free(assembler->timed_rows.items);
    map_free(&assembler->timed_positions);
    string_table_free(&assembler->timed_titles);
}
