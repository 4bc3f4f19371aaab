#include "runtime/thread.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "runtime/lock.h"

int thread_start(void *(*run)(void *), void *argument)
{
    lock_check_order(LOCK_DYNAMIC_LOADER);
    /* The mask is inherited. It also turns SIGPIPE and SIGXFSZ into plain errors. */
    sigset_t all, before;
    sigfillset(&all);
    /* A fault that is blocked kills without running the job's handler, and so without a word. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t at = 0; at < COUNT_OF(faults); at++)
        sigdelset(&all, faults[at]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int err = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (err == 0)
        pthread_detach(thread);
    return -err;
}

void thread_become_background(const char *name)
{
    prctl(PR_SET_NAME, name);
    /* A batch thread has its full share of the CPU, but waking it does not evict the waker. */
    struct sched_param priority = {0};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
}

void thread_become_punctual(const char *name)
{
    prctl(PR_SET_NAME, name);
    /* The kernel's sched_attr. From Linux 6.12, a thread that asks for short turns gets the next.
     */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } wish = {sizeof wish, SCHED_OTHER, .nice = getpriority(PRIO_PROCESS, 0),
              .runtime_ns = 100 * MICROSECOND};
    syscall(SYS_sched_setattr, 0, &wish, 0);
}

void thread_leave_cpu(void)
{
    cpu_set_t allowed;
    int cpu = sched_getcpu();
    if (cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

bool thread_is_alive(int tid)
{
    return syscall(SYS_tgkill, getpid(), tid, 0) == 0;
}
