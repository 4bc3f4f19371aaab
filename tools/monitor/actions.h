/* The monitor's slow work, on a thread of its own: captures, comparisons, rotation and the user's
 * command. */
#pragma once

#include <sys/types.h>

#include "monitor/drift.h"
#include "monitor/options.h"

enum action_kind {
    ACTION_PERIODIC,
    ACTION_HEALTHY,
    ACTION_SLOWDOWN,
    ACTION_LATE_RANK,
    ACTION_SNAPSHOT
};

struct action {
    enum action_kind kind;
    int64_t step_ns;
    struct slowdown slowdown;
    int64_t rank, late_ns;
    struct sidetrace_report report; /* of a snapshot */
};

/* `on_trace` runs on that thread. */
void actions_begin(const struct monitor_options *options, pid_t job,
                   void (*on_trace)(const struct sidetrace_report *report));
/* Never waits. */
void actions_add(const struct action *action);
/* Whether a capture of that kind is waiting or under way. */
bool actions_include(enum action_kind kind);
bool actions_are_done(void);
