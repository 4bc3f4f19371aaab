/* Names the hooks into other packages that have turned themselves off, as a source that is absent.
 */
#include <stdio.h>

#include "capture/capture.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "sidetrace_private.h"

/* Guards `messages`. */
static struct lock lock = LOCK_INIT(LOCK_LEAF);
static char messages[sizeof((struct sidetrace_source_call){0}.message)];

static bool explain(void *unused, struct sidetrace_source_call *call)
{
    (void)unused;
    HOLD(&lock);
    COPY_STRING(call->reason, "unsupported");
    COPY_STRING(call->message, messages);
    return true;
}

void sidetrace_private_hook_is_off(const char *message)
{
    lock_take(&lock);
    size_t length = strlen(messages);
    snprintf(messages + length, sizeof messages - length, "%s%s", length > 0 ? " " : "", message);
    lock_give(&lock);
    capture_add_source(&(struct sidetrace_source){.size = sizeof(struct sidetrace_source),
                                                  .version = SIDETRACE_SOURCE_VERSION,
                                                  .name = "hooks",
                                                  .activities = SIDETRACE_ALL},
                       (struct source_traits){.is_absent = explain});
}

static void renew_lock(void)
{
    lock_reset(&lock);
}

ON_FORK(FORK_DISABLED_HOOKS, renew_lock)
