#include "loader.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/own_fds.h"
#include "base/util.h"
#include "checksum.h"
#include "detached.h"
#include "runtime/lock.h"

static struct {
    const char *library;
    char *const *command;
    char *const *environment;
} plan;

/* Guards `failure`, and is held through a build. It comes before open_lock. */
static struct lock build_lock = LOCK_INIT(LOCK_OBSERVER_BUILD);
static struct sidetrace_source_call failure; /* kept if trying again would be slow and useless */

/* Guards `is_closed`, and is held while the library is opened. The dynamic loader's lock comes
 * after it, and so does switch_lock. */
static struct lock open_lock = LOCK_INIT(LOCK_OBSERVER_OPEN);
static bool is_closed;

/* Keeps forks out of the observer's calls. No other lock of ours is taken under it. */
static struct lock switch_lock = LOCK_INIT(LOCK_OBSERVER_SWITCH);

/* Sequentially consistent; stored once the observer is installed. */
static _Atomic(const struct observer *) loaded;

static void explain(struct sidetrace_source_call *call, const char *reason, const char *what,
                    const char *cause)
{
    COPY_STRING(call->reason, reason);
    snprintf(call->message, sizeof call->message, "The PyTorch observer %s: %s.", what, cause);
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

static bool install(const struct observer *observer)
{
    HOLD(&switch_lock);
    return observer->install();
}

static void open_observer(struct sidetrace_source_call *call)
{
    HOLD(&open_lock);
    void *library = is_closed ? NULL : dlopen(plan.library, RTLD_NOW | RTLD_LOCAL);
    const struct observer *observer = library ? dlsym(library, OBSERVER_SYMBOL) : NULL;
    if (!observer) {
        explain(call, "load_failed", "could not be loaded; remove it to have it built again",
                is_closed ? "the job is exiting" : dlerror());
    } else if (install(observer)) {
        atomic_store(&loaded, observer);
    } else {
        explain(call, "load_failed", "failed its self-test",
                "this PyTorch does not match its headers, as in a debug build");
        failure = *call;
    }
}

const struct observer *loader_load(struct sidetrace_source_call *call)
{
    HOLD(&build_lock);
    if (failure.reason[0]) {
        COPY_STRING(call->reason, failure.reason);
        COPY_STRING(call->message, failure.message);
    } else if (!plan.library) {
        explain(call, "load_failed", "is not attached", "see the report's source named hooks");
    } else if (!loader_loaded() && (checksum_matches(plan.library) || build(call))) {
        open_observer(call);
    }
    return loader_loaded();
}

const struct observer *loader_loaded(void)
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

bool loader_configure(const struct sidetrace_request *request)
{
    HOLD(&switch_lock);
    return loader_loaded()->configure(request);
}

void loader_hold(bool is_held)
{
    if (is_held)
        lock_take(&open_lock);
    else
        lock_give(&open_lock);
}

static void before_fork(void)
{
    lock_take(&switch_lock);
}

static void after_fork(void)
{
    lock_give(&switch_lock);
}

static void after_fork_in_child(void)
{
    after_fork();
    lock_reset(&build_lock);
    own_fds_close_in_child(); /* the extension's own, which the library does not know */
}

void loader_plan(const char *library, char *const *command, char *const *environment)
{
    plan.library = library;
    plan.command = command;
    plan.environment = environment;
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}
