/* When a window warms up, opens and closes: a pure function of the request, the time and the step.
 */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

/* In the order of the stages that they stand for. */
enum window_phase { WINDOW_WAITING, WINDOW_WARMING, WINDOW_OPEN, WINDOW_CLOSED };

enum window_end {
    END_NONE,
    END_REACHED,
    END_STOPPED,
    END_CANCELLED,
    END_EXIT,
    END_NO_STEPS,
    END_MISSED_START,
    END_ERROR, /* the pool or the journal; they say which */
};

struct moment {
    int64_t now_ns;   /* monotonic */
    int64_t step;     /* the program's number */
    int64_t index;    /* see steps.h */
    int64_t previous; /* at a boundary, the number of the step that ends */
    int64_t stride;   /* by which numbers have grown lately; 0 if not known */
    int64_t step_ns;  /* how long steps have taken lately; 0 if not known */
    bool has_stepped; /* ever, in this process */
    bool at_boundary; /* `step` begins at this moment */
};

struct schedule {
    struct sidetrace_request request;
    int64_t earliest_ns;

    enum window_phase phase;
    enum window_end end;
    int64_t entered_ns[WINDOW_CLOSED + 1]; /* 0 for a phase that was not entered */
    bool is_due;                           /* the start is near, so sources should run */
    bool is_ready;                         /* they do */
    bool is_held;                          /* until several ranks have agreed on a start */
    bool is_agreed;    /* so the start step is near, and steps that cease are an error */
    bool awaits_drain; /* to prepare something; a fixed start does not wait for that */
    bool is_by_index;  /* the start step is an index */
    int64_t steps_in_phase;
    int64_t unaligned_steps; /* since a number was last a multiple of `align` */
    int64_t quiet_since_ns;
};

/* At that step if it is set, or else at that time if it is not 0, or else as the request says. */
struct agreed_start {
    int64_t step;
    bool is_index;
    int64_t unix_ns;
    bool is_out_of_step; /* the rank is too far behind to start with the others */
};

/* `unix_ns` is the wall clock at that moment. */
void schedule_init(struct schedule *schedule, const struct sidetrace_request *request,
                   const struct moment *moment, int64_t unix_ns);
void schedule_advance(struct schedule *schedule, const struct moment *moment);
void schedule_set_ready(struct schedule *schedule, bool is_ready, int64_t now_ns);
/* Ends the hold. */
void schedule_commit(struct schedule *schedule, struct agreed_start start, int64_t now_ns,
                     int64_t unix_ns);
/* The first reason stands. */
void schedule_close(struct schedule *schedule, enum window_end end, int64_t now_ns);
/* When time alone may next change something, or NEVER. */
int64_t schedule_deadline(const struct schedule *schedule, const struct moment *moment);

/* The last of pending, warmup and collect that it has entered. */
enum sidetrace_stage schedule_last_stage(const struct schedule *schedule);
