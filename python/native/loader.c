#include "loader.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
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

static int spawn_builder(pid_t *child, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t no_signals;
    sigemptyset(&no_signals);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &no_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int err =
        posix_spawn(child, plan.command[0], &actions, &attributes, plan.command, plan.environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return -err;
}

/* The builder's only output is "reason sentence", on failure. */
static bool build(struct sidetrace_source_call *call)
{
    int ends[2];
    pid_t child;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        explain(call, "resources", "could not be built", strerror(errno));
        return false;
    }
    int err = spawn_builder(&child, ends[1]);
    close(ends[1]);
    /* The end of the pipe would not do: a process that the job forks meanwhile also holds it. */
    while (err == 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    char said[sizeof call->reason + sizeof call->message] = "";
    bool has_said = read(ends[0], said, sizeof said - 1) > 0;
    close(ends[0]);
    if (access(plan.library, R_OK) == 0)
        return true;
    char *sentence = has_said ? strchr(said, ' ') : NULL;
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
    } else if (!loader_loaded() && (access(plan.library, R_OK) == 0 || build(call))) {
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
}

void loader_plan(const char *library, char *const *command, char *const *environment)
{
    plan.library = library;
    plan.command = command;
    plan.environment = environment;
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}
