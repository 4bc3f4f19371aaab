/* Keeps this process's ring filled, by a run of background captures.
 *
 * Such a segment ends when an ordinary capture needs the sources, and the next begins after that.
 * The ring notes a gap unless it is known that nothing was missed in between. */
#pragma once

#include "capture/kind.h"
#include "ring/diagnosis.h"

/* Makes the ring if there is none, and then gives its descriptor or -1 in `ring_fd`. It copies the
 * options, and does not wait for the sources. */
int segments_start(const struct sidetrace_flight *options, int *ring_fd, struct error *error);
/* The ring keeps what it has. It never waits for a copy of the ring. */
void segments_stop(void);
/* The program does not wait for the sources, and may have stepped before the ring was made. */
void segments_note_unawaited_start(void);
/* The flight thread's work. Returns when to call it again, or NEVER. */
int64_t segments_tend(void);
bool segments_are_starting(void);
/* Whether the ring is to be saved if the process dies. */
void segments_set_needs_saving(bool needs_saving);

/* Also sets the sources of `report`, unless that is NULL. 0, -ENOMEM, or -ENOENT without a ring. */
int segments_take_excerpt(struct excerpt *excerpt, const struct look *look,
                          struct sidetrace_report *report);
/* False if the recorder is off. */
bool segments_find_places(struct thread_places *places);

/* For an ordinary capture: its records also go to the ring. */
extern const struct drain_hooks ring_copy_hooks;

/* These take no lock. The ring is NULL until the first start. */
const struct ring *segments_ring(void);
bool segments_are_on(void);
