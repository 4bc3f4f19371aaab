/* What the front doors need beyond the public functions. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "base/eventcount.h"
#include "capture/schedule.h"
#include "model/outcome.h"
#include "runtime/steps.h"
#include "sidetrace_source.h"

/* How far a host's wall clock is ahead of the requester's. */
struct clock_offset {
    int64_t offset_ns;
    int64_t error_ns; /* 0 if it was not measured */
};

struct capture_kind;
struct pool;

struct capture_options {
    const struct capture_kind *kind;
    const void *state; /* what the state of the kind's first hooks starts as, or NULL */
    /* The submitter's own, or NULL. Nothing then drains it, and nobody hears of the capture. */
    struct pool *pool;
    const _Atomic uint64_t *gate; /* see struct pool */
    enum reason refusal;          /* it is only to be reported */
    const char *id;               /* the requester's own, or NULL */
    struct clock_offset clock;
    void (*log)(const struct sidetrace_report *report); /* ahead of the outcome's line, or NULL */
    bool hold;            /* the sources start, but the window waits for capture_commit */
    bool yields;          /* any other request stops it */
    bool add_rank;        /* several ranks answer this request */
    bool client_converts; /* the requester will write the trace, and reads the report */
    bool wants_version_1; /* of the journal, since the requester reads no other */
    bool output_is_file;  /* whatever its extension */
};

int capture_submit(const struct sidetrace_request *request, struct capture_options options,
                   sidetrace_capture **handle, struct error *error);

/* A new report of this process, with an id. */
void capture_name_report(struct sidetrace_report *report);

/* What a built-in source may say beyond its table. */
struct source_traits {
    /* Says at once, on the requester's thread, that there is nothing to record. A capture then need
     * not wait for the source. With no reason, the report leaves the source out. May be NULL. */
    bool (*is_absent)(void *context, struct sidetrace_source_call *call);
    /* It can lose no event by starting late, so no window waits for it alone. */
    bool has_no_events;
};

int capture_add_source(const struct sidetrace_source *source, struct source_traits traits);

struct capture_progress {
    uint64_t revision; /* grows with each change of stage or of what follows */
    bool is_finished;
    bool awaits_conversion; /* the journal is whole, and `report` lacks only the write stage */
    bool is_cancelled;
    bool is_held;
    bool is_ready; /* its sources run */
    struct step_position step;
    int64_t step_ns;        /* 0 if not known */
    char journal[PATH_MAX]; /* empty until it exists */
    struct sidetrace_report report;
};

void capture_read_progress(sidetrace_capture *capture, struct capture_progress *progress);
/* The client is done, with this final report; or, if that is NULL, the job must write the trace.
 */
void capture_end_client_conversion(sidetrace_capture *capture,
                                   const struct sidetrace_report *final);

/* Lets a held capture start. */
void capture_commit(sidetrace_capture *capture, struct agreed_start start);

struct capture_state {
    bool was_admitted;
    bool is_open;
    bool has_sources; /* some record, or soon will */
    bool sources_are_ready;
    uint64_t closed_ticks; /* 0 until it closes */
};
struct capture_state capture_read_state(sidetrace_capture *capture);

/* While this is not NULL, background captures want the sources whenever no other needs them. It is
 * notified when that may have changed. */
void captures_set_background(struct eventcount *wakeup);
/* To be notified when a submitter's own pool runs dry. */
struct eventcount *captures_dry_wakeup(void);

/* Called whenever a capture has progress. It must not block, nor call back into captures. */
void captures_watch(void (*on_progress)(void));
/* The newest capture that was not refused as busy, running or not. False if there was none. */
bool captures_latest(struct sidetrace_report *report);
/* A program that makes captures links their exit hook by calling this. */
void captures_finish_at_exit(void);
/* Whether the process has begun to exit. */
bool captures_are_finishing(void);
/* Stops or cancels the newest unfinished capture. False if there is none. */
bool captures_end_current(bool discard);
