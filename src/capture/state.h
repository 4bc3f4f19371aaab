/* The state that the handle, the controller and the drain of a capture share. */
#pragma once

#include "capture/capture.h"
#include "capture/kind.h"
#include "capture/lifecycle.h"
#include "capture/sink.h"
#include "record/clock.h"
#include "runtime/lock.h"

enum converted_by { CONVERTED_BY_JOB, CLIENT_EXPECTED, CLIENT_CONVERTING, CLIENT_DONE };

/* A capture's use of one source. */
struct source_use {
    bool is_wanted; /* it has a requested activity, and was registered before the window closed */
    bool is_queued; /* its prepare waits for an earlier capture to release the source */
    bool has_started;
    int64_t late_start_ns; /* if it started after the window had opened; else 0 */
    size_t report_index;
};

struct sidetrace_capture {
    /* Fixed once admitted. */
    struct sidetrace_request request;
    char output[PATH_MAX];
    const struct capture_kind *kind;
    void *states[MAX_DRAIN_HOOKS]; /* they lie after this structure */
    bool add_rank;
    bool wants_version_1;
    void (*log)(const struct sidetrace_report *report);
    bool output_is_file;
    bool has_own_pool; /* else it has no drain, and nobody hears of it */
    struct clock_pair asked;
    unsigned fork_depth;
    struct pool *pool;

    /* Each has its own lock. */
    struct window window;
    struct sidetrace_sink sink;

    /* Flags that order nothing else. */
    _Atomic bool is_cancelled;
    _Atomic bool must_seal; /* from the controller to the drain */
    struct eventcount changed;

    /* Guarded by captures_lock. */
    sidetrace_capture *next;
    struct lifecycle lifecycle;
    struct source_use uses[SIDETRACE_MAX_SOURCES];
    unsigned sources_seen;
    uint64_t told_activities;
    enum window_phase told_phase;
    struct report_facts facts;
    int64_t missing_until_ns; /* for the drain; fixed before `must_seal` is set */
    bool has_start_failed;
    char journal[PATH_MAX];
    int64_t stage_began_ns;
    uint64_t revision;
    enum converted_by converted_by;
    bool has_handle;
    bool is_held;
    bool is_ready;
    bool has_drain;
    bool drain_is_done;
    bool is_finished;
    bool is_seen;                   /* someone has the final report, or it was logged */
    struct sidetrace_report report; /* what callers see */
    struct sidetrace_report final;  /* what they will see, once settled */
};

extern struct lock captures_lock;

/* Guarded by captures_lock. */
extern struct captures {
    sidetrace_capture *oldest; /* all that have a handle or are not retired */
    _Atomic int controller;    /* controller_start's own, without the lock; orders nothing */
    bool is_finishing;
    bool has_finished;
    void (*on_progress)(void);
    struct eventcount *background_wakeup;
    struct sidetrace_report latest; /* of the newest capture that has finished */
    int64_t latest_began_ns;
} captures;

/* Notified when anything happens that the controller should look at. */
extern struct eventcount controller_wakeup;

/* The rest need captures_lock, unless they say otherwise. */

void capture_announce(sidetrace_capture *capture);
/* Brings the visible stage up to the window's. Returns NEVER, or when to try again if the
 * journal is still awaited. */
int64_t capture_show_stages(sidetrace_capture *capture, const struct window *window);
/* The journal, or its thread, could not be made. */
void capture_fail_start(sidetrace_capture *capture, const struct error *error);
/* Makes `final` from the visible report, the capture's own facts and these. */
void capture_settle(sidetrace_capture *capture, const struct report_facts *given);
/* Makes `final` the visible report. */
void capture_publish(sidetrace_capture *capture);
void capture_snapshot(const sidetrace_capture *capture, struct sidetrace_report *report);
void capture_log_if_unseen(sidetrace_capture *capture);
/* Frees it if it is retired and has no handle. */
void capture_free_if_unused(sidetrace_capture *capture);

/* These need no lock. */

/* Tells a process that is exiting that the work goes on. */
void captures_note_progress(void);
/* Waits for more, unless it has come since `seen`. False once there has been none for that long. */
bool captures_await_progress(uint32_t *seen, int64_t timeout_ns);
