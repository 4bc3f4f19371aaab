#include "unwind/thread_copy.h"

#include <dirent.h>
#include <elf.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/safe_read.h"

#define STOP_TIMEOUT_NS (5 * SECOND)
/* A thread in an uninterruptible call, as on a dead file server, may never stop. */
#define UNINTERRUPTIBLE_TIMEOUT_NS (200 * MILLISECOND)
/* On x86-64 a function may keep registers that far below the stack pointer. */
enum { MAX_STACK_SIZE = MIB, RED_ZONE = 128 };

struct tracing {
    struct thread_copy *copy;
    int64_t timeout_ns;
    int err;
};

static char stack_bytes[MAX_STACK_SIZE]; /* one tracer runs at a time */

static int read_registers(struct thread_copy *copy)
{
#if defined(__x86_64__) || defined(__aarch64__)
    struct user_regs_struct got;
    struct iovec range = {&got, sizeof got};
    if (ptrace(PTRACE_GETREGSET, copy->tid, (long)NT_PRSTATUS, &range) != 0)
        return -errno;
#if defined(__x86_64__)
    const uint64_t ordered[] = {got.rax, got.rdx, got.rcx, got.rbx, got.rsi, got.rdi,
                                got.rbp, got.rsp, got.r8,  got.r9,  got.r10, got.r11,
                                got.r12, got.r13, got.r14, got.r15, got.rip};
    memcpy(copy->registers, ordered, sizeof ordered);
    copy->register_count = COUNT_OF(ordered);
    copy->pc = got.rip;
    copy->stack_address = got.rsp - RED_ZONE;
#else
    memcpy(copy->registers, got.regs, sizeof got.regs);
    copy->registers[COUNT_OF(got.regs)] = copy->stack_address = got.sp;
    copy->register_count = COUNT_OF(got.regs) + 1;
    copy->pc = got.pc;
#endif
    return range.iov_len == sizeof got ? 0 : -ENOTSUP;
#else
    (void)copy;
    return -ENOTSUP;
#endif
}

/* Gives the signal that the thread was about to get, or 0. The stop is left unreaped, so that the
 * kernel delivers that signal even if this command is killed now. */
static int await_stop(int tid, int64_t timeout_ns, long *signal)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    for (int64_t deadline_ns = monotonic_ns() + timeout_ns; monotonic_ns() < deadline_ns;) {
        siginfo_t info = {0};
        if (waitid(P_PID, (id_t)tid, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) != 0)
            return -ESRCH;
        if (info.si_pid != 0) {
            *signal = info.si_status >> 8 == PTRACE_EVENT_STOP ? 0 : info.si_status;
            return info.si_code == CLD_TRAPPED ? 0 : -ESRCH;
        }
        sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = MILLISECOND});
    }
    return -ETIMEDOUT;
}

static int stop_and_copy(struct thread_copy *copy, int64_t timeout_ns)
{
    long signal = 0;
    if (ptrace(PTRACE_SEIZE, copy->tid, NULL, NULL) != 0 ||
        ptrace(PTRACE_INTERRUPT, copy->tid, NULL, NULL) != 0)
        return -errno;
    int err = await_stop(copy->tid, timeout_ns, &signal);
    if (err)
        return err;
    ssize_t size = 0;
    if ((err = read_registers(copy)) == 0) {
        /* It ends early where the stack does. */
        struct iovec from = safe_range(copy->stack_address, sizeof stack_bytes);
        size = process_vm_readv(copy->tid, &(struct iovec){stack_bytes, sizeof stack_bytes}, 1,
                                &from, 1, 0);
        err = size < 0 ? -errno : 0;
    }
    ptrace(PTRACE_DETACH, copy->tid, NULL, signal);
    buffer_add(&copy->stack, stack_bytes, (size_t)MAX(size, 0));
    return err;
}

static void *run_tracer(void *argument)
{
    struct tracing *tracing = argument;
    tracing->err = stop_and_copy(tracing->copy, tracing->timeout_ns);
    return NULL;
}

/* Only the end of its tracer lets go of a thread that has not stopped, so each has its own. Signals
 * wait meanwhile, since Ctrl-Z would keep the thread stopped. */
static int trace(struct tracing tracing)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t tracer;
    int err = -pthread_create(&tracer, NULL, run_tracer, &tracing);
    if (err == 0)
        pthread_join(tracer, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return err ? err : tracing.err;
}

/* The kernel's letter for its state; that of a dead one if it is gone. */
static char read_name_and_state(int pid, struct thread_copy *copy)
{
    char path[64];
    char line[128];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, copy->tid);
    read_small_file(path, line, sizeof line, NULL);
    const char *start = strchr(line, '(');
    const char *end = strrchr(line, ')');
    if (!start || !end || end < start || !end[1])
        return 'X';
    copy_text(copy->name, sizeof copy->name, (struct text){start + 1, (size_t)(end - start - 1)});
    return end[2];
}

static void explain(struct error *error, int err, int tid)
{
    if (err == -EPERM || err == -EACCES || err == -ENOSYS)
        error_set(error, err,
                  "ptrace is refused. It needs root or kernel.yama.ptrace_scope=0, in a container "
                  "also SYS_PTRACE, and no debugger may be attached");
    else if (err == -ETIMEDOUT)
        error_set(error, err, "thread %d did not stop; it may be in an uninterruptible call", tid);
    else
        error_system(error, err, "cannot read thread %d", tid);
}

static int copy_thread(int pid, int tid, thread_copies *copies)
{
    struct thread_copy copy = {.tid = tid};
    char state = read_name_and_state(pid, &copy);
    if (state == 'X' || state == 'Z' || text_starts(text_of(copy.name), "sidetrace-"))
        return 0;
    copy.is_runnable = state == 'R';
    int err = trace((struct tracing){&copy, .timeout_ns = state == 'D' ? UNINTERRUPTIBLE_TIMEOUT_NS
                                                                       : STOP_TIMEOUT_NS});
    struct thread_copy *kept = err == 0 ? ARRAY_PUSH(copies) : NULL;
    if (kept) {
        *kept = copy;
        return 0;
    }
    buffer_free(&copy.stack);
    state = read_name_and_state(pid, &copy); /* one that is ending refuses too */
    return err == -ESRCH || state == 'X' || state == 'Z' ? 0 : err ? err : -ENOMEM;
}

void copy_threads(int pid, thread_copies *copies, struct error *error)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *listing = opendir(path);
    if (!listing) {
        error_system(error, -errno, "cannot read %s", path);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int tid = (int)strtol(entry->d_name, NULL, 10);
        int err = tid > 0 ? copy_thread(pid, tid, copies) : 0;
        if (err && error->code == 0)
            explain(error, err, tid);
    }
    closedir(listing);
}

void thread_copies_free(thread_copies *copies)
{
    for (size_t at = 0; at < copies->count; at++)
        buffer_free(&copies->items[at].stack);
    free(copies->items);
}
