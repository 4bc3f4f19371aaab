/* What the pairing of begins with ends keeps for each thread, and for the whole journal. */
#pragma once

#include "base/map.h"
#include "journal/decoder.h"
#include "timeline/emitter.h"
#include "timeline/tasks.h"

struct open_span;

struct thread_row {
    size_t position; /* in spans.threads */
    int64_t tid;
    char title[96];
    bool is_titled;
    int64_t last_ns;
    uint64_t begun;
    ARRAY(struct open_span) stack;
    size_t holes; /* places in it, never the last, that a span has left */
    lane_group async_lanes;
    struct tasks tasks;
    int64_t calls_tid; /* 0 until a call needs that row */
    bool has_called;   /* beyond the calls that were running when the window opened */
    bool has_stepped;
    int64_t step_start_ns; /* of its present step; before any boundary, where the first would */
    int64_t step_end_ns;   /* of a step that is unfinished; set by spans_finish */
};

/* What a launch is credited to. An id may be 0. */
struct span_origin {
    int64_t operator_id; /* the innermost operator's; outside one, the innermost other span's */
    int64_t annotation_id;
    struct text annotation; /* lasts as long as the decoder */
    bool is_in_operator;
    bool is_in_collective; /* that operator is one */
};

struct foreign_end {
    uint32_t thread;
    uint64_t index;
    int64_t time_ns;
};

/* Set the first three members and zero the rest. */
struct spans {
    struct emitter *emitter;
    int64_t window_start_ns;
    int64_t window_end_ns;

    ARRAY(struct thread_row *) threads;
    struct map positions;                   /* from a thread's serial to its position plus one */
    ARRAY(struct open_span) async_spans;    /* open, but on no stack */
    struct map async_span_positions;        /* from a thread and index to a position plus one */
    ARRAY(struct foreign_end) waiting_ends; /* read before their begins; see flows_next_round */
    size_t due_count;
    lane_group pause_lanes;
    bool has_paused;
    int64_t last_id;
};
