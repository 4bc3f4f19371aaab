#include "runtime/hooks.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/own_fds.h"
#include "base/util.h"
#include "runtime/lock.h"
#include "sidetrace_private.h"

/* Fixed once the library is loaded. */
static void (*fork_hooks[FORK_HOOKS])(void);
static void (*exit_hooks[EXIT_HOOKS])(void);

/* Changed only while the child has one thread. */
static unsigned forks;

void hooks_set_fork(enum fork_hook place, void (*hook)(void))
{
    fork_hooks[place] = hook;
}

void hooks_set_exit(enum exit_hook place, void (*hook)(void))
{
    exit_hooks[place] = hook;
}

unsigned fork_depth(void)
{
    return forks;
}

static void run_fork_hooks(void)
{
    KEEP_ERRNO();
    forks++;
    own_fds_close_in_child();
    for (size_t place = 0; place < FORK_HOOKS; place++)
        if (fork_hooks[place])
            fork_hooks[place]();
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, run_fork_hooks);
}

static void run_exit_hooks(enum exit_hook last)
{
    KEEP_ERRNO();
    if (lock_is_held())
        return; /* a signal handler has called exit inside sidetrace; the journal remains */
    for (size_t place = 0; place <= last; place++)
        if (exit_hooks[place])
            exit_hooks[place]();
}

void sidetrace_finish(void)
{
    run_exit_hooks(EXIT_CAPTURES_LOG);
}

void sidetrace_private_exit(void)
{
    run_exit_hooks(EXIT_LOG);
}

void hooks_run_first_at_exit(void)
{
    atexit(sidetrace_private_exit);
}

void hooks_run_at_exit(void)
{
    static _Atomic bool is_registered; /* orders nothing */
    if (!atomic_exchange(&is_registered, true))
        hooks_run_first_at_exit();
}
