/* Takes the steps, keeps the toggles, and switches the recorder as the windows' schedules say.
 *
 * This runs on whichever thread steps, toggles or stops, so that windows are exact. It calls no
 * source: it wakes the controller, which looks at the window. */
#pragma once

#include "capture/schedule.h"
#include "record/pool.h"
#include "runtime/step_rusage.h"
#include "runtime/steps.h"

enum { WINDOW_RECENT_CHANGES = 32 };

/* What other processes see of a window at once. Its atomics are sequentially consistent. */
struct window_mirror {
    _Atomic uint64_t recorded;
    _Atomic bool has_closed; /* stored before any source is stopped */
};

/* Read it through window_advance_and_copy. */
struct window {
    struct schedule schedule;
    struct pool *pool;
    uint64_t opened_ticks;
    uint64_t closed_ticks;
    uint64_t step_began_ticks;
    bool step_is_clipped;
    bool yields;
    struct step_rusage usage; /* at the last boundary */
    uint64_t recorded;        /* the requested activities that are neither off nor paused */
    struct {
        int64_t until_ns;
        uint64_t recorded;
    } earlier[WINDOW_RECENT_CHANGES]; /* a ring of the values that it had before */
    uint64_t changes;
    struct moment last_moment; /* as of the last look, or of the closing */
    char step_source[64];
    struct window_mirror *mirror;
};

struct step_status {
    struct moment moment;
    struct step_position position;
    char source[64];  /* empty until the job steps */
    int64_t began_ns; /* of the present step; 0 until the job steps */
    int tid;          /* of the thread that stepped last, or 0 */
    bool has_window;
    bool is_taken;     /* a request has the sources, or soon will */
    uint64_t silenced; /* the window's activities that are toggled off or paused */
    /* Counts, since the process began. */
    uint64_t requested_windows; /* that have recorded, if only a warm-up */
    uint64_t unrecorded_steps;  /* boundaries that no window saw */
};

enum window_kind {
    WINDOW_REQUESTED,  /* there is one at a time */
    WINDOW_BACKGROUND, /* it records until the start of a requested one is near */
    WINDOW_PAST,       /* it is over from the start, and has no sources */
};

struct window_waits {
    bool for_sources;
    bool for_ranks;
    bool for_drain;
    bool yields; /* to any other requested window */
};

/* False if another of its kind is in the way. A requested one resets the toggles. */
bool window_admit(struct window *window, enum window_kind kind,
                  const struct sidetrace_request *request, struct pool *pool,
                  struct window_waits waits);
void window_stop_awaiting_drain(struct window *window);
/* Gives a past window its place in time. */
void window_place_past(struct window *window, uint64_t opened_ticks, uint64_t closed_ticks);
void window_commit(struct window *window, struct agreed_start start);
/* Keeps the mirror current, from now until the window closes. */
void window_set_mirror(struct window *window, struct window_mirror *mirror);
/* recorder_set_idle_hook, if `expected` is the present hook or there is none. */
void window_replace_idle_hook(void (*expected)(void), uint64_t activities, void (*hook)(void));
/* Advances the window to the present, and copies it. Returns when to look again. */
int64_t window_advance_and_copy(struct window *window, struct window *copy);
void window_set_ready(struct window *window, bool is_ready);
/* Harmless on a window that is closed or was never admitted. */
void window_close(struct window *window, enum window_end end);
bool window_has_opened(struct window *window);
/* Whether it was open at that monotonic time. */
bool window_covers(struct window *window, int64_t time_ns);
/* What it recorded when it first met that interval: 0 if it never did, and all that was asked for
 * if that is too many toggles ago. */
uint64_t window_activities_at(struct window *window, int64_t start_ns, int64_t end_ns);
/* False unless it has opened and closed. */
bool window_bounds(struct window *window, int64_t *opened_ns, int64_t *closed_ns);

struct step_status window_step_status(void);
/* See steps_read_history. */
size_t window_read_history(uint64_t *cursor, struct timed_step steps[STEP_HISTORY]);
