/* The registered sources, each with a thread that makes its calls, so that one that hangs stops
 * nothing else. Every function here needs captures_lock. */
#pragma once

#include "base/eventcount.h"
#include "capture/capture.h"
#include "capture/lifecycle.h"

struct source {
    struct sidetrace_source table; /* fixed, with the default timeouts filled in */
    char name[32];
    struct source_traits traits;

    /* Guarded by captures_lock. */
    const sidetrace_capture *holder; /* from its prepare until its release */
    bool is_hung;
    bool is_started;
    bool runs_since_fork; /* the parent had started it, so the hooks that it set are still in place
                           */
    bool has_thread;

    /* The controller sets `argument` and then `call`. The worker sets `result` and then
     * `has_returned`. The two flags are sequentially consistent, and hand the rest over. */
    struct sidetrace_source_call argument;
    _Atomic enum source_call call;
    int result;
    _Atomic bool has_returned;
    struct eventcount called;
    struct eventcount *returned;
};

/* Returns the new source's index, or a negative errno. */
int sources_add(const struct sidetrace_source *table, struct eventcount *returned);
unsigned sources_count(void);
struct source *source_at(unsigned index);

/* The caller sets has_thread, and need not hold the lock meanwhile. */
int source_start_thread(struct source *source);
/* Returns at once. Whether or not it can be made, the call ends in source_collect. */
void source_begin_call(struct source *source, enum source_call call, uint64_t activities,
                       sidetrace_sink *sink, const struct sidetrace_request *request);
/* True, once, when the call has returned. */
bool source_collect(struct source *source);
const char *source_call_name(enum source_call call);

void sources_forget_parent(void);
