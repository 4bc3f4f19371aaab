/* Turns a journal's records into the event stream. */
#pragma once

#include "base/string_table.h"
#include "journal/event_counts.h"
#include "timeline/clock_map.h"
#include "timeline/device_work.h"
#include "timeline/flows.h"
#include "timeline/samples.h"
#include "timeline/spans.h"

/* The last step boundary read, and how things stood on its thread. */
struct step_start {
    struct thread_row *thread;
    uint64_t ticks;
    int64_t time_ns;
    uint64_t innermost;
    int64_t index; /* of the step that began there */
};

struct assembler {
    struct emitter emitter;
    struct clock_map *clock_map;
    const struct event_counts *event_counts; /* of the whole journal */
    const int64_t *shifts_ns;                /* of each device */
    bool is_described[RECORD_MAX_DEVICES];
    struct work work;
    struct spans spans;
    struct flows flows;
    struct samples samples;
    struct step_start step;
    lane_group step_lanes;
    ARRAY(lane_group) timed_rows;
    struct string_table timed_titles;
    struct map timed_positions; /* from the address of a title to its position plus one */
};

void assembler_init(struct assembler *assembler, struct event_consumer *consumer, int64_t pid,
                    struct clock_map *clock_map, const struct event_counts *event_counts,
                    const int64_t *shifts_ns);
/* The caller sees errors in assembler->emitter.error. */
void assembler_add(struct assembler *assembler, struct thread_row *thread,
                   const struct journal_record *record);
void assembler_next_round(struct assembler *assembler);
/* Sends what is left, and frees the assembler. */
void assembler_finish(struct assembler *assembler);
