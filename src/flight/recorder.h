/* The flight recorder: a run of captures ("segments") into one ring, and the thread that keeps it.
 *
 * A segment ends when an ordinary capture needs the sources, and the next begins after that. Lock
 * order: the recorder's, then the ring's or captures_lock. */
#pragma once

#include "flight/snapshot.h"
#include "ring/diagnosis.h"

/* How a ring and its triggers leave the process. Both may be NULL, and may block. */
struct flight_links {
    void (*hand_over)(int ring_fd);
    trigger_spreader *spread;
};

void flight_link(struct flight_links links);
/* Does not wait for the sources. */
int flight_start(const struct sidetrace_flight *given, struct error *error);
void flight_hear(const struct trigger *trigger);
/* Before captures are ended at exit, and after they are written. */
void flight_finish(void);
void flight_end_well(void);
/* How its sources fare, into a snapshot's report. */
void flight_add_sources(struct sidetrace_report *report);
/* 0, -ENOMEM, or -ENOENT if there is no ring. */
int flight_take_excerpt(struct excerpt *excerpt, const struct look *look);
/* False if it is off. */
bool flight_find_places(struct thread_places *places);

/* These take no lock. */
void flight_wake(void);
/* NULL until it has first been started. */
const struct ring *flight_ring(void);
/* NULL while it is off. */
struct pool *flight_recording_pool(void);
