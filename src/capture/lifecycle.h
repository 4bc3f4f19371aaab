/* The life of one capture, as a pure function from state and event to state and actions.
 *
 * It alone decides when a source is called. Events only record facts, and may repeat or come in any
 * order; the actions then follow from the facts. Only the controller's thread runs it. */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

enum source_call {
    CALL_NONE,
    CALL_PREPARE,
    CALL_START,
    CALL_TOGGLE,
    CALL_STOP,
    CALL_FLUSH,
    CALL_RELEASE
};

enum source_state {
    SOURCE_ABSENT,
    SOURCE_WANTED,
    SOURCE_PREPARED,
    SOURCE_STARTED,
    SOURCE_STOPPED,
    SOURCE_SPENT, /* only its release is left */
    SOURCE_FINISHED,
};

struct lifecycle_source {
    enum source_state state;
    enum source_call call; /* in flight */
    int64_t deadline_ns;
    int64_t prepare_timeout_ns;
    int64_t call_timeout_ns;
    bool needs_toggle;
    bool has_failed;
    bool is_set_aside; /* a call passed its deadline; nothing waits for it any more */
};

/* A zeroed lifecycle is a capture that was just admitted. */
struct lifecycle {
    struct lifecycle_source sources[SIDETRACE_MAX_SOURCES];
    bool is_due;
    bool is_armed;
    bool is_closed;
    bool is_sealed;
    bool is_written;
    bool is_reported;
    bool is_retired;
};

enum lifecycle_event_kind {
    LIFECYCLE_TICK,
    LIFECYCLE_SOURCE_ADDED,
    LIFECYCLE_CALL_RETURNED,
    LIFECYCLE_DUE, /* the window's start is near */
    LIFECYCLE_TOGGLED,
    LIFECYCLE_CLOSED, /* by its steps, its deadline, a limit, stop, cancel or exit */
    LIFECYCLE_WRITTEN,
};

struct lifecycle_event {
    enum lifecycle_event_kind kind;
    int64_t now_ns;
    unsigned source;
    bool has_failed;            /* of LIFECYCLE_CALL_RETURNED */
    int64_t prepare_timeout_ns; /* of LIFECYCLE_SOURCE_ADDED */
    int64_t call_timeout_ns;
};

enum lifecycle_action_kind {
    ACTION_CALL,
    ACTION_SET_ASIDE,
    ACTION_ARM,    /* the window may begin */
    ACTION_SEAL,   /* no more events will come: finish the journal and write the trace */
    ACTION_REPORT, /* publish the final report */
    ACTION_RETIRE, /* nothing refers to the capture any more */
};

struct lifecycle_action {
    enum lifecycle_action_kind kind;
    unsigned source;
    enum source_call call;
};

struct lifecycle_actions {
    size_t count;
    struct lifecycle_action items[SIDETRACE_MAX_SOURCES + 4];
};

struct lifecycle_actions lifecycle_step(struct lifecycle *lifecycle,
                                        const struct lifecycle_event *event);
/* Whether nothing but the window's start is awaited. */
bool lifecycle_is_ready(const struct lifecycle *lifecycle);
/* When the next LIFECYCLE_TICK is needed, or NEVER. */
int64_t lifecycle_deadline(const struct lifecycle *lifecycle);
