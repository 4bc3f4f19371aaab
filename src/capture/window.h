/* Counts steps, keeps the toggles, and switches the recorder as the one requested window's schedule
 * says.
 *
 * This runs on whichever thread steps, toggles or stops, so that windows are exact. It calls no
 * source: it rings the pool's on_dry, and the controller looks at the window. */
#pragma once

#include "capture/schedule.h"
#include "record/pool.h"
#include "runtime/step_rusage.h"

/* Read it through window_advance_and_copy. */
struct window {
    struct schedule schedule;
    struct pool *pool;
    uint64_t opened_ticks;
    uint64_t closed_ticks;
    uint64_t step_began_ticks;
    bool step_is_clipped;
    struct step_rusage usage;  /* at the last boundary */
    uint64_t recorded;         /* the requested activities that are neither off nor paused */
    struct moment last_moment; /* as of the last look, or of the closing */
    char step_source[64];
};

struct step_status {
    struct moment moment;
    char source[64];  /* empty until the job steps */
    int64_t began_ns; /* of the present step; 0 until the job steps */
    bool has_window;
    bool is_taken;     /* a request has the sources, or soon will */
    uint64_t silenced; /* the window's activities that are toggled off or paused */
};

struct window_waits {
    bool for_sources;
    bool for_ranks;
    bool for_children;
    bool
        gives_way; /* it is the flight recorder's, which stands beside a requested one that waits */
};

/* Makes this the requested window and resets the toggles. False if another is requested. */
bool window_admit(struct window *window, const struct sidetrace_request *request, struct pool *pool,
                  struct window_waits waits);
void window_stop_awaiting_children(struct window *window);
/* A window that is over already, and later its place in time. */
void window_init_past(struct window *window, const struct sidetrace_request *request,
                      struct pool *pool);
void window_place_past(struct window *window, uint64_t opened_ticks, uint64_t closed_ticks);
/* See schedule_commit. */
void window_commit(struct window *window, int64_t start_step, int64_t start_at_ns);
/* Advances the window to the present, and copies it. Returns when to look again. */
int64_t window_advance_and_copy(struct window *window, struct window *copy);
void window_set_ready(struct window *window, bool is_ready);
/* Harmless on a window that is closed or was never admitted. */
void window_close(struct window *window, enum window_end end);
bool window_has_opened(struct window *window);
/* Whether it was open at that monotonic time. */
bool window_covers(struct window *window, int64_t time_ns);
/* False unless it has opened and closed. */
bool window_bounds(struct window *window, int64_t *opened_ns, int64_t *closed_ns);

/* In this very process, not before a fork. */
bool window_has_stepped_here(void);
struct step_status window_step_status(void);

struct timed_step {
    int64_t number;
    int64_t duration_ns;
};

enum { STEP_HISTORY = 1024 };

/* The steps that have ended since the last call with this cursor, as far as they are kept. */
size_t window_read_history(uint64_t *cursor, struct timed_step steps[STEP_HISTORY]);
