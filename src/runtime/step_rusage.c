#include "runtime/step_rusage.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/files.h"
#include "model/memory.h"

/* They order nothing. */
static _Atomic int64_t resident_bytes;
static _Atomic int64_t own_bytes;
static _Thread_local char this_thread;

int64_t step_rusage_read_resident_bytes(void)
{
    char pages[128];
    const char *second = read_small_file("/proc/self/statm", pages, sizeof pages, NULL) == 0
                             ? strchr(pages, ' ')
                             : NULL;
    return second ? strtoll(second, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}

void step_rusage_sample_memory(void)
{
    atomic_store(&resident_bytes, step_rusage_read_resident_bytes());
}

void step_rusage_set_own_bytes(int64_t bytes)
{
    atomic_store(&own_bytes, bytes);
}

int64_t step_rusage_resident_bytes(void)
{
    return atomic_load(&resident_bytes);
}

size_t step_rusage_advance(struct step_rusage *usage, struct sidetrace_arg args[USAGE_MAX_ARGS])
{
    static const char *const keys[USAGE_COUNTS] = {"thread CPU ns", "voluntary switches",
                                                   "involuntary switches", "minor faults",
                                                   "major faults"};
    KEEP_ERRNO();
    struct rusage system = {0};
    getrusage(RUSAGE_THREAD, &system);
    struct step_rusage before = *usage;
    *usage = (struct step_rusage){&this_thread,
                                  {clock_ns(CLOCK_THREAD_CPUTIME_ID), system.ru_nvcsw,
                                   system.ru_nivcsw, system.ru_minflt, system.ru_majflt}};
    size_t count = 0;
    for (; count < USAGE_COUNTS && before.thread == usage->thread &&
           before.counts[USAGE_CPU_NS] <= usage->counts[USAGE_CPU_NS];
         count++)
        args[count] = (struct sidetrace_arg){sidetrace_intern(keys[count]),
                                             SIDETRACE_ARG_INT,
                                             {usage->counts[count] - before.counts[count]},
                                             0};
    int64_t resident = step_rusage_resident_bytes() - atomic_load(&own_bytes);
    if (resident > 0)
        args[count++] = (struct sidetrace_arg){
            sidetrace_intern(RESIDENT_KEY), SIDETRACE_ARG_INT, {resident}, 0};
    for (size_t at = 0; at < count; at++)
        if (args[at].key == 0)
            return 0; /* the names are used up, and the step must not be lost for that */
    return count;
}
