/* What happens in the child of a fork and at exit, each in one order.
 *
 * A file registers its hooks as the library loads, so one that is not linked has none. */
#pragma once

#include <stdbool.h>

/* In the child, which has one thread. It always inherits the interned names, and first closes the
 * descriptors in own_fds.h. Each entry says what else it keeps. */
enum fork_hook {
    FORK_CALLBACKS,      /* the callbacks, but nothing that was queued for them */
    FORK_IDENTITY,       /* the rank's number, for its reports */
    FORK_JOB,            /* the command line and the versions */
    FORK_ROLE,           /* the job; it is a worker until it trains */
    FORK_LIVE_BLOCKS,    /* nothing */
    FORK_STEP_LOG,       /* nothing */
    FORK_WINDOW,         /* the step's number, but no window, buffer, toggle or pause */
    FORK_CAPTURES,       /* the sources, but no capture; a handle's report says `forked` */
    FORK_SAMPLER,        /* the interpreter's layout */
    FORK_PLUGINS,        /* the plug-ins */
    FORK_DISABLED_HOOKS, /* the messages */
    FORK_GPUS,           /* only the fact that the vendor's tracing is of no more use */
    FORK_ROCM,           /* the same */
    FORK_ROCPROFILER,    /* the same */
    FORK_REMOTE_TRACES,  /* nothing */
    FORK_FLIGHT,         /* the options of `sidetrace run`, but no ring */
    FORK_SEGMENTS,       /* nothing */
    FORK_BROADCASTS,     /* nothing */
    FORK_SNAPSHOTS,      /* nothing, so its limits start afresh */
    FORK_CUDA_PROFILER,  /* the options of `sidetrace run` */
    FORK_SERVER,         /* where sockets go, but no socket */
    FORK_LISTEN,         /* nothing */
    FORK_DYNOLOG,        /* nothing */
    FORK_CHILDREN,       /* the shared page and its ancestors, but no slot and no thread */
    FORK_HOOKS,
};

/* Each waits for a bounded time, and may be called again. */
enum exit_hook {
    EXIT_ROLE,             /* what a new rank is starting has started */
    EXIT_FLIGHT_SNAPSHOTS, /* a slow last step becomes a snapshot */
    EXIT_CHILDREN,         /* a worker joins no more captures; its later events count as lost */
    EXIT_CAPTURES,         /* windows close, later requests are refused, traces are written */
    EXIT_BROADCASTS,       /* triggers reach the other ranks */
    EXIT_FLIGHT,           /* the ring needs no saving after all */
    EXIT_CAPTURES_LOG,     /* sidetrace_finish ends here, and the process can still be reached */
    EXIT_REMOTE_TRACES,    /* captures of other processes end */
    EXIT_LISTEN,           /* traces reach their remote callers */
    EXIT_DYNOLOG,          /* the daemon's last reply is taken */
    EXIT_SERVER,           /* clients get their last progress, and the socket is removed */
    EXIT_LOG,
    EXIT_HOOKS,
};

void hooks_set_fork(enum fork_hook place, void (*hook)(void));
void hooks_set_exit(enum exit_hook place, void (*hook)(void));

#define REGISTER_HOOK(kind, place, hook)                                 \
    __attribute__((constructor(101))) static void register_##place(void) \
    {                                                                    \
        hooks_set_##kind(place, hook);                                   \
    }
#define ON_FORK(place, hook) REGISTER_HOOK(fork, place, hook)
#define ON_EXIT(place, hook) REGISTER_HOOK(exit, place, hook)

/* Makes exit run the hooks. libc's handlers run in reverse, so the first call should be late. */
void hooks_run_at_exit(void);
/* The same, ahead of the exit handlers of whatever has been loaded since. */
void hooks_run_first_at_exit(void);

/* Grows in the child of a fork, where what was made before it has lost its threads. */
unsigned fork_depth(void);
