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

struct machine_source {
    enum source_state state;
    enum source_call call; /* in flight */
    int64_t deadline_ns;
    int64_t prepare_timeout_ns;
    int64_t call_timeout_ns;
    bool needs_toggle;
    bool has_failed;
    bool is_set_aside; /* a call passed its deadline; nothing waits for it any more */
};

/* A zeroed machine is a capture that was just admitted. */
struct machine {
    struct machine_source sources[SIDETRACE_MAX_SOURCES];
    bool is_due;
    bool is_armed;
    bool is_closed;
    bool is_sealed;
    bool is_written;
    bool is_reported;
    bool is_retired;
};

enum machine_event_kind {
    MACHINE_TICK,
    MACHINE_SOURCE_ADDED,
    MACHINE_CALL_RETURNED,
    MACHINE_DUE, /* the window's start is near */
    MACHINE_TOGGLED,
    MACHINE_CLOSED, /* by its steps, its deadline, a limit, stop, cancel or exit */
    MACHINE_WRITTEN,
};

struct machine_event {
    enum machine_event_kind kind;
    int64_t now_ns;
    unsigned source;
    bool has_failed;            /* of MACHINE_CALL_RETURNED */
    int64_t prepare_timeout_ns; /* of MACHINE_SOURCE_ADDED */
    int64_t call_timeout_ns;
};

enum machine_action_kind {
    ACTION_CALL,
    ACTION_SET_ASIDE,
    ACTION_ARM,    /* the window may begin */
    ACTION_SEAL,   /* no more events will come: finish the journal and write the trace */
    ACTION_REPORT, /* publish the final report */
    ACTION_RETIRE, /* nothing refers to the capture any more */
};

struct machine_action {
    enum machine_action_kind kind;
    unsigned source;
    enum source_call call;
};

struct machine_actions {
    size_t count;
    struct machine_action items[SIDETRACE_MAX_SOURCES + 4];
};

struct machine_actions machine_step(struct machine *machine, const struct machine_event *event);
/* Whether nothing but the window's start is awaited. */
bool machine_is_ready(const struct machine *machine);
/* When the next MACHINE_TICK is needed, or NEVER. */
int64_t machine_deadline(const struct machine *machine);
