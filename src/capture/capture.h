/* What the front doors need beyond the public functions. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "sidetrace_source.h"

/* How far a host's wall clock is ahead of the requester's. */
struct clock_offset {
    int64_t offset_ns;
    int64_t error_ns; /* 0 if it was not measured */
};

/* Why the flight recorder is being read. Without a trigger, because a request asks for the past. */
struct snapshot_reason {
    char trigger[16];
    char message[256];
    /* For a request's last_steps. Both are step numbers plus one, so that 0 is none. */
    int64_t until_step;
    int64_t slow_step;
};

struct capture_options {
    struct clock_offset clock;
    bool hold;            /* the sources start, but the window waits for capture_commit */
    bool is_for_parent;   /* which reads the report */
    bool opens_at_once;   /* the sources follow */
    bool add_rank;        /* several ranks answer this request */
    bool client_converts; /* the requester will write the trace, and reads the report */
    bool output_is_file;  /* whatever its ending */
    struct snapshot_reason reason;
    const char *refusal; /* why a snapshot must not be saved, or NULL */
    struct pool *ring;   /* it is a segment of the flight recorder, into this */
    const char *id;      /* the requester's own, or NULL */
};

int capture_submit(const struct sidetrace_request *request, struct capture_options options,
                   sidetrace_capture **handle, struct error *error);

/* A new report of this process, with an id. */
void capture_name_report(struct sidetrace_report *report);

/* Says at once, on the requester's thread, that there is nothing to record and why. A capture then
 * need not wait for the source. */
typedef bool source_absence(void *context, struct sidetrace_source_call *call);
/* sidetrace_source_register, where `is_absent` may be NULL. */
int capture_add_source(const struct sidetrace_source *source, source_absence *is_absent);

struct capture_progress {
    uint64_t revision; /* grows with each change of stage or of what follows */
    bool is_finished;
    bool awaits_conversion; /* the journal is whole, and `report` lacks only the write stage */
    bool is_cancelled;
    bool is_held;
    bool is_ready; /* its sources run */
    int64_t step;
    int64_t step_ns;        /* 0 if not known */
    char journal[PATH_MAX]; /* empty until it exists */
    struct sidetrace_report report;
};

void capture_read_progress(sidetrace_capture *capture, struct capture_progress *progress);
/* The client is done, with this final report; or, if that is NULL, the job must write the trace.
 */
void capture_end_client_conversion(sidetrace_capture *capture,
                                   const struct sidetrace_report *final);

/* Lets a held capture start: at that step, or else at that time, or else as its request says. */
void capture_commit(sidetrace_capture *capture, int64_t start_step, int64_t start_at_ns);

/* Called whenever a capture has progress. It must not block, nor call back into captures. */
void captures_watch(void (*on_progress)(void));
/* The newest capture that was not refused as busy, running or not. False if there was none. */
bool captures_latest(struct sidetrace_report *report);
/* Whether the process has begun to exit. */
bool captures_are_finishing(void);
/* Stops or cancels the newest unfinished capture. False if there is none. */
bool captures_end_current(bool discard);
