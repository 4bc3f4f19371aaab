#include "loader.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/own_fds.h"
#include "base/util.h"
#include "checksum.h"
#include "detached.h"
#include "observer/observer.h"
#include "runtime/lock.h"

static struct {
    const char *library;
    char *const *command;
    char *const *environment;
} plan;

/* Guards `failure`, and is held through a build. It comes before open_lock. */
static struct lock build_lock = LOCK_INIT(LOCK_ADDON_BUILD);
static struct sidetrace_source_call failure; /* kept if trying again would be slow and useless */

/* Guards `is_closed`, and is held while the library is opened. The dynamic loader's lock comes
 * after it. */
static struct lock open_lock = LOCK_INIT(LOCK_ADDON_OPEN);
static bool is_closed;

/* Sequentially consistent; stored once it is open. */
static _Atomic(const struct addon *) loaded;

static void explain(struct sidetrace_source_call *call, const char *reason, const char *what,
                    const char *cause)
{
    COPY_STRING(call->reason, reason);
    snprintf(call->message, sizeof call->message, "The PyTorch add-on %s: %s.", what, cause);
}

/* The builder answers "built", or "reason sentence". */
static bool build(struct sidetrace_source_call *call)
{
    char said[sizeof call->reason + sizeof call->message];
    int err = detached_run(plan.command, plan.environment, said, sizeof said);
    if (checksum_matches(plan.library))
        return true;
    char *sentence = strchr(said, ' ');
    if (!sentence) {
        explain(call, "resources", "could not be built",
                err ? strerror(-err) : "its builder was killed");
        return false;
    }
    copy_text(call->reason, sizeof call->reason, (struct text){said, (size_t)(sentence - said)});
    COPY_STRING(call->message, sentence + 1);
    if (strcmp(call->reason, "no_compiler") != 0)
        failure = *call;
    return false;
}

static void open_addon(struct sidetrace_source_call *call)
{
    HOLD(&open_lock);
    void *library = is_closed ? NULL : dlopen(plan.library, RTLD_NOW | RTLD_LOCAL);
    const struct addon *addon = library ? dlsym(library, ADDON_SYMBOL) : NULL;
    if (!addon) {
        explain(call, "load_failed", "could not be loaded; remove it to have it built again",
                is_closed ? "the job is exiting" : dlerror());
        return;
    }
    observer_use_addon(addon);
    atomic_store(&loaded, addon);
}

const struct addon *loader_load(struct sidetrace_source_call *call)
{
    HOLD(&build_lock);
    if (failure.reason[0]) {
        COPY_STRING(call->reason, failure.reason);
        COPY_STRING(call->message, failure.message);
    } else if (!plan.library) {
        explain(call, "load_failed", "is not attached", "see the report's source named hooks");
    } else if (!loader_loaded() && (checksum_matches(plan.library) || build(call))) {
        open_addon(call);
    }
    return loader_loaded();
}

const struct addon *loader_loaded(void)
{
    return atomic_load(&loaded);
}

bool loader_has_plan(void)
{
    return plan.library != NULL;
}

void loader_close(void)
{
    HOLD(&open_lock);
    is_closed = true;
}

void loader_hold(bool is_held)
{
    if (is_held)
        lock_take(&open_lock);
    else
        lock_give(&open_lock);
}

static void after_fork_in_child(void)
{
    lock_reset(&build_lock);
    own_fds_close_in_child(); /* the extension's own, which the library does not know */
}

void loader_plan(const char *library, char *const *command, char *const *environment)
{
    plan.library = library;
    plan.command = command;
    plan.environment = environment;
    pthread_atfork(NULL, NULL, after_fork_in_child);
}
