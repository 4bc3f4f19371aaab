#include "runtime/step_log.h"

#include <stdatomic.h>

#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "sidetrace_private.h"

static struct step_log *_Atomic attached;    /* sequentially consistent */
static _Atomic int64_t parts_ns[STEP_PARTS]; /* sums, which order nothing */
static _Thread_local bool has_stepped;
static _Thread_local int64_t last_cpu_ns;

void step_log_attach(struct step_log *log)
{
    log->version = STEP_LOG_VERSION;
    atomic_store(&attached, log);
}

void sidetrace_private_account(unsigned part, int64_t time_ns)
{
    if (part < STEP_PARTS && (part != STEP_DATA || has_stepped))
        atomic_fetch_add_explicit(&parts_ns[part], time_ns, memory_order_relaxed);
}

static int64_t take(size_t part, int64_t most_ns)
{
    int64_t time_ns = atomic_exchange(&parts_ns[part], 0);
    return MIN(time_ns, most_ns);
}

void step_log_advance(struct step_record *ended, int tid)
{
    has_stepped = true;
    for (size_t part = 0; part < STEP_PARTS; part++)
        if (atomic_load_explicit(&parts_ns[part], memory_order_relaxed) != 0)
            ended->parts_ns[part] = take(part, ended->duration_ns);
    struct step_log *log = atomic_load(&attached);
    if (!log)
        return;
    int64_t before_ns = last_cpu_ns;
    last_cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    if (ended->duration_ns == 0)
        return;
    ended->cpu_ns = before_ns != 0 ? MIN(last_cpu_ns - before_ns, ended->duration_ns) : 0;
    ended->end_unix_ns = clock_ns(CLOCK_REALTIME);
    uint64_t written = atomic_load_explicit(&log->written, memory_order_relaxed);
    log->records[written % STEP_LOG_RECORDS] = *ended;
    atomic_store_explicit(&log->rank, process_rank(), memory_order_relaxed);
    atomic_store_explicit(&log->tid, tid, memory_order_relaxed);
    atomic_store_explicit(&log->written, written + 1, memory_order_release);
}

static void forget_parent(void)
{
    attached = NULL;
    last_cpu_ns = 0;
}

ON_FORK(FORK_STEP_LOG, forget_parent)
