#include "stacks/threads.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "base/files.h"

int64_t thread_cpu_ns(int tid)
{
    /* What pthread_getcpuclockid makes, which would crash on a thread that has ended. */
    enum { THREAD_SCHEDULER_CLOCK = 6 };
    struct timespec used;
    return clock_gettime((clockid_t)(~(unsigned)tid << 3 | THREAD_SCHEDULER_CLOCK), &used) == 0
               ? used.tv_sec * SECOND + used.tv_nsec
               : -1;
}

static bool read_task_file(int tid, const char *name, char *contents, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", tid, name);
    return read_small_file(path, contents, size, NULL) == 0 && contents[0];
}

static enum thread_state state_in_call(long call, uintptr_t first_argument)
{
    switch (call) {
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
        return THREAD_SLEEPS;
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6: /* Python 3.10 sleeps by selecting from nothing */
        return first_argument == 0 ? THREAD_SLEEPS : THREAD_AWAITS_SOCKET;
    case SYS_futex:
    case SYS_flock:
    case SYS_fcntl:
        return THREAD_AWAITS_LOCK;
    case SYS_wait4:
    case SYS_waitid:
#ifdef SYS_vfork
    case SYS_vfork:
#endif
        return THREAD_AWAITS_PROCESS;
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_openat:
    case SYS_newfstatat:
    case SYS_statx:
    case SYS_getdents64:
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_sendfile:
        return THREAD_AWAITS_FILE;
#ifdef SYS_poll
    case SYS_poll:
    case SYS_epoll_wait:
#endif
    case SYS_ppoll:
    case SYS_epoll_pwait:
    case SYS_connect:
    case SYS_accept4:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg:
        return THREAD_AWAITS_SOCKET;
    default:
        return THREAD_BLOCKED;
    }
}

bool thread_read_state(const struct python_layout *layout, int tid, enum thread_state *state)
{
    char line[64]; /* "running", or a system call's number and arguments */
    if (!read_task_file(tid, "syscall", line, sizeof line))
        return false;
    char *rest;
    long call = strtol(line, &rest, 10);
    uintptr_t argument = strtoul(rest, NULL, 16);
    bool is_in_gil = call == SYS_futex && argument >= layout->gil && argument < layout->gil_end;
    *state = rest == line ? THREAD_RUNS
             : is_in_gil  ? THREAD_AWAITS_GIL
                          : state_in_call(call, argument);
    return true;
}

/* Of fixed size, since a job may start threads for ever. A thread loses its name to one whose id
 * has the same remainder. The release of `tid` pairs with the acquire in thread_name_of; a name
 * that is read while it changes comes out mixed, and no worse. */
static struct {
    _Atomic int tid;
    _Atomic char text[sizeof(struct thread_name) - sizeof(int)];
} names[4096];

void sidetrace_private_name_thread(int tid, const char *name)
{
    size_t slot = (unsigned)tid % COUNT_OF(names);
    size_t length = strnlen(name, sizeof names->text - 1);
    for (size_t at = 0; at <= length; at++)
        atomic_store_explicit(&names[slot].text[at], at < length ? name[at] : '\0',
                              memory_order_relaxed);
    atomic_store_explicit(&names[slot].tid, tid, memory_order_release);
}

struct thread_name thread_name_of(int tid)
{
    struct thread_name name = {0};
    size_t slot = (unsigned)tid % COUNT_OF(names);
    if (atomic_load_explicit(&names[slot].tid, memory_order_acquire) == tid)
        for (size_t at = 0; at < sizeof names->text; at++)
            name.text[at] = atomic_load_explicit(&names[slot].text[at], memory_order_relaxed);
    else if (read_task_file(tid, "comm", name.text, sizeof name.text))
        name.text[strcspn(name.text, "\n")] = '\0';
    return name;
}
