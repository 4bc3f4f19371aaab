/* Counts what a journal holds. The writer and the reader share it, so that a report always agrees
 * with its trace. A zeroed tally is empty. */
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

struct tally {
    int64_t events;
    uint64_t first_event_ticks;
    uint64_t last_event_ticks;
    uint64_t last_ticks; /* of any record */
    struct step_boundary first;
    struct step_boundary last;
};

static inline void tally_record(struct tally *tally, unsigned kind, unsigned activity,
                                uint64_t ticks)
{
    bool is_event = record_is_event(kind, activity);
    tally->events += is_event;
    if (kind == RECORD_TIMED || kind == RECORD_WORK || activity == ACTIVITY_DEVICE)
        return; /* its ticks say when it was delivered */
    tally->last_ticks = MAX(tally->last_ticks, ticks);
    if (is_event) {
        tally->last_event_ticks = MAX(tally->last_event_ticks, ticks);
        if (tally->first_event_ticks == 0 || ticks < tally->first_event_ticks)
            tally->first_event_ticks = ticks;
    }
}

struct step_boundary step_boundary_of(uint64_t ticks, const int64_t fields[STEP_FIELDS]);
void tally_step(struct tally *tally, const struct step_boundary *boundary);
void tally_step_slots(struct tally *tally, const struct slot *head);

/* A step that the window cuts is shown only if something was recorded in it. */
bool tally_shows_ended_step(const struct tally *tally, const struct step_boundary *boundary);
bool tally_shows_unfinished_step(const struct tally *tally);

/* Sets events, first_step and last_step. */
void tally_fill_report(const struct tally *tally, struct sidetrace_report *report);
