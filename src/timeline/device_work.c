#include "timeline/device_work.h"

#include <stdlib.h>

/* Past this many, the annotations so far are sent; one that is still growing is then in two. */
enum { MAX_ANNOTATIONS = 1 << 15 };

/* A flow's id is its correlation, but a graph's launch has one for each of its kernels. */
#define FIRST_EXTRA_FLOW (INT64_C(1) << 40)

static void send_annotations(struct work *work)
{
    for (size_t at = 0; at < work->annotations.count; at++) {
        struct trace_event *annotation = &work->annotations.items[at];
        annotation->start_ns -= 1; /* so that viewers put it around its work */
        annotation->duration_ns += 2;
        emitter_send_as_placed(work->streams.emitter, annotation);
    }
    work->annotations.count = 0;
    map_free(&work->annotation_positions);
}

static void widen_annotation(struct work *work, const struct launch *launch,
                             const struct trace_event *span)
{
    if (work->annotations.count == MAX_ANNOTATIONS)
        send_annotations(work);
    const int64_t identity[] = {launch->origin.annotation_id, span->pid, span->tid};
    uint64_t key = 0;
    for (size_t at = 0; at < COUNT_OF(identity); at++)
        key = hash_add(key, (int64_t)identity[at]);
    uint64_t known = map_get(&work->annotation_positions, key);
    struct trace_event *annotation =
        known != 0 ? &work->annotations.items[known - 1] : ARRAY_PUSH(&work->annotations);
    if (!annotation ||
        (known == 0 && !map_put(&work->annotation_positions, key, work->annotations.count))) {
        emitter_fail(work->streams.emitter, -ENOMEM);
        return;
    }
    if (known == 0)
        *annotation = (struct trace_event){.kind = EVENT_SPAN,
                                           .category = TEXT("gpu_user_annotation"),
                                           .name = launch->origin.annotation,
                                           .pid = span->pid,
                                           .tid = span->tid,
                                           .start_ns = span->start_ns,
                                           .id = launch->origin.annotation_id};
    int64_t end_ns =
        MAX(annotation->start_ns + annotation->duration_ns, span->start_ns + span->duration_ns);
    annotation->start_ns = MIN(annotation->start_ns, span->start_ns);
    annotation->duration_ns = end_ns - annotation->start_ns;
}

static void send_flow(struct work *work, struct launch *launch, const struct trace_event *span)
{
    struct trace_event point = {
        .kind = EVENT_FLOW_START,
        .category = TEXT(LAUNCH_FLOW),
        .name = TEXT(LAUNCH_FLOW),
        .tid = launch->tid,
        .start_ns = launch->time_ns,
        .id = launch->has_flow ? FIRST_EXTRA_FLOW + work->extra_flows++
                               : (int64_t)launch->correlation,
    };
    launch->has_flow = true;
    emitter_send(work->streams.emitter, &point);
    point.kind = EVENT_FLOW_END;
    point.pid = span->pid;
    point.tid = span->tid;
    point.start_ns = span->start_ns;
    emitter_send_as_placed(work->streams.emitter, &point);
}

void work_add(struct work *work, const struct journal_record *record, struct trace_event *span)
{
    const int64_t *fields = record->fields;
    struct trace_arg args[RECORD_MAX_ARGS + COLLECTIVE_MAX_ARGS];
    args[0] = (struct trace_arg){TEXT("device"), SIDETRACE_ARG_INT, {fields[WORK_DEVICE]}};
    args[1] = (struct trace_arg){TEXT("stream"), SIDETRACE_ARG_INT, {fields[WORK_STREAM]}};
    args[2] =
        (struct trace_arg){TEXT("correlation"), SIDETRACE_ARG_INT, {fields[WORK_CORRELATION]}};
    memcpy(args + 3, record->args, record->arg_count * sizeof *args);
    struct launch *launch = launches_find(&work->launches, (uint64_t)fields[WORK_CORRELATION]);
    struct trace_event placed = *span;
    placed.args = args;
    placed.arg_count = 3 + record->arg_count;
    if (launch && UINT64_C(1) << record->activity == SIDETRACE_KERNEL)
        placed.arg_count +=
            collectives_get(&work->collectives, launch->collective, args + placed.arg_count);
    placed.id = launch ? launch->origin.operator_id : 0;
    bool is_wait = UINT64_C(1) << record->activity == SIDETRACE_CUDA_SYNC;
    streams_send(&work->streams,
                 (struct stream_place){fields[WORK_DEVICE], fields[WORK_STREAM], is_wait}, &placed);
    if (launch && launch->is_in_a_span && launch->time_ns < placed.start_ns)
        send_flow(work, launch, &placed);
    if (launch && launch->origin.annotation_id != 0 && !is_wait &&
        (fields[WORK_FLAGS] & WORK_ANNOTATED))
        widen_annotation(work, launch, &placed);
    span->pid = placed.pid;
    span->tid = placed.tid;
}

void work_finish(struct work *work)
{
    send_annotations(work);
    free(work->annotations.items);
    collectives_free(&work->collectives);
    launches_free(&work->launches);
    streams_free(&work->streams);
}
