/* Counts what a journal holds. The writer and the reader share it, so that a report always agrees
 * with its trace. Zeroed counts are empty. */
#pragma once

#include "record/record.h"
#include "sidetrace.h"

struct step_boundary {
    uint64_t ticks;
    int64_t ended;
    uint64_t ended_began_ticks;
    int64_t begun;
    unsigned flags; /* step_flags */
};

struct event_counts {
    int64_t events;
    bool has_samples;
    uint64_t first_event_ticks;
    uint64_t last_event_ticks;
    uint64_t last_ticks; /* of any record */
    struct step_boundary first;
    struct step_boundary last;
};

static inline void event_counts_record(struct event_counts *event_counts, unsigned kind,
                                       unsigned activity, uint64_t ticks)
{
    bool is_event = record_is_event(kind, activity);
    event_counts->events += is_event;
    if (record_is_from_sink(kind)) {
        event_counts->has_samples |= kind == RECORD_SAMPLE;
        return;
    }
    event_counts->last_ticks = MAX(event_counts->last_ticks, ticks);
    if (is_event) {
        event_counts->last_event_ticks = MAX(event_counts->last_event_ticks, ticks);
        if (event_counts->first_event_ticks == 0 || ticks < event_counts->first_event_ticks)
            event_counts->first_event_ticks = ticks;
    }
}

struct step_boundary step_boundary_of(uint64_t ticks, const int64_t fields[STEP_FIELDS]);
void event_counts_step(struct event_counts *event_counts, const struct step_boundary *boundary);
void event_counts_step_slots(struct event_counts *event_counts, const struct slot *head);

/* A step that the window cuts is shown only if something was recorded in it. */
bool event_counts_shows_ended_step(const struct event_counts *event_counts,
                                   const struct step_boundary *boundary);
bool event_counts_shows_unfinished_step(const struct event_counts *event_counts);

/* Sets events, first_step and last_step. */
void event_counts_fill_report(const struct event_counts *event_counts,
                              struct sidetrace_report *report);
