/* The end of the process. */
#include <stdlib.h>

#include "capture/state.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"

/* Longer than a source's default deadline, whose passing counts as progress. */
#define STALL_TIMEOUT_NS (10 * SECOND)
/* For a source that is still preparing or was set aside. No trace depends on it. */
#define STRAGGLER_TIMEOUT_NS SECOND

void captures_finish_at_exit(void)
{
    hooks_run_at_exit();
}

bool captures_are_finishing(void)
{
    HOLD(&captures_lock);
    return captures.is_finishing;
}

static void end_windows(void)
{
    HOLD(&captures_lock);
    if (!captures.is_finishing)
        captures_note_progress();
    captures.is_finishing = true;
    for (sidetrace_capture *capture = captures.oldest; capture; capture = capture->next) {
        window_close(&capture->window, END_EXIT);
        eventcount_notify(&capture->changed);
    }
}

/* How long to wait after the last progress: 0 if there is nothing to wait for. */
static int64_t timeout_ns(void)
{
    HOLD(&captures_lock);
    int64_t timeout = 0;
    for (const sidetrace_capture *capture = captures.oldest; capture; capture = capture->next)
        if (!capture->lifecycle.is_retired && !captures.has_finished)
            timeout = MAX(timeout, capture->is_finished ? STRAGGLER_TIMEOUT_NS : STALL_TIMEOUT_NS);
    return timeout;
}

static void leave_the_rest(void)
{
    HOLD(&captures_lock);
    captures.has_finished = true;
    for (sidetrace_capture *capture = captures.oldest; capture; capture = capture->next) {
        if (!capture->is_finished && !capture->is_seen) {
            capture->is_seen = true;
            notify_log(
                SIDETRACE_LOG_ERROR,
                "capture %.8s made no progress for 10 s, and the job exits without it.%s%s%s",
                capture->report.id,
                capture->journal[0] ? " To recover it, run: sidetrace convert " : "",
                capture->journal, capture->journal[0] ? " -o OUTPUT" : "");
        }
        capture_log_if_unseen(capture);
    }
}

static void finish_captures(void)
{
    end_windows();
    for (uint32_t seen = 0; captures_await_progress(&seen, timeout_ns());)
        continue;
    leave_the_rest();
}

ON_EXIT(EXIT_CAPTURES, finish_captures)
