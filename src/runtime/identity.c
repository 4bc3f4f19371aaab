#include "runtime/identity.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "request/units.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"

/* Guards `known`. No other lock is taken under it. */
static struct lock lock = LOCK_INIT(LOCK_LEAF);
static struct process_identity known = {.facts.world_size = 1};

/* The innermost launcher comes first: torchrun may itself run under Slurm. */
static const struct {
    const char *rank;
    const char *world_size;
} launchers[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
};

static int64_t count_in(const char *variable)
{
    const char *text = getenv(variable);
    int64_t count;
    return text && parse_count(text, &count) == 0 && count < INT_MAX ? count : SIDETRACE_UNSET;
}

void process_read_environment(void)
{
    HOLD(&lock);
    for (size_t at = 0; at < COUNT_OF(launchers) && known.rank_origin != RANK_FROM_PROGRAM; at++) {
        int64_t rank = count_in(launchers[at].rank);
        if (rank >= 0) {
            known.rank = rank;
            known.rank_origin = RANK_FROM_ENVIRONMENT;
            known.facts.world_size = MAX(count_in(launchers[at].world_size), rank + 1);
            int64_t local_rank = at == 0 ? count_in("LOCAL_RANK") : SIDETRACE_UNSET;
            bool knows_node = local_rank >= 0 && local_rank <= rank;
            known.first_local_rank = knows_node ? rank - local_rank : 0;
            known.local_world_size = knows_node ? MAX(count_in("LOCAL_WORLD_SIZE"), 0) : 0;
            return;
        }
    }
}

uint64_t process_launcher_tag(void)
{
    /* A pod's RANK=0 is not the RANK=0 that torchrun gives inside it. */
    for (size_t at = 0; at < COUNT_OF(launchers); at++)
        if (count_in(launchers[at].rank) >= 0)
            return hash_add(hash_add(hash_add(at, count_in(launchers[at].rank)),
                                     count_in(launchers[at].world_size)),
                            count_in("LOCAL_RANK")) |
                   1;
    return 0;
}

int64_t parent_of(int64_t pid)
{
    char path[64];
    char status[512];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
    read_small_file(path, status, sizeof status, NULL);
    const char *name_end = strrchr(status, ')'); /* "pid (name) S parent ..." */
    return name_end && strlen(name_end) > 4 ? strtoll(name_end + 4, NULL, 10) : 0;
}

void process_set_rank(int rank, int world_size, const char *backend)
{
    HOLD(&lock);
    known.rank = rank;
    known.rank_origin = RANK_FROM_PROGRAM;
    known.facts.world_size = world_size;
    COPY_STRING(known.facts.backend, backend ? backend : "");
}

void process_rank_by_pid(void)
{
    HOLD(&lock);
    if (known.rank_origin == RANK_NONE)
        known.rank = getpid();
}

int64_t process_rank(void)
{
    HOLD(&lock);
    return known.rank;
}

struct process_identity process_identify(void)
{
    lock_take(&lock);
    struct process_identity identity = known;
    lock_give(&lock);
    identity.pid = getpid();
    gethostname(identity.host, sizeof identity.host - 1);
    COPY_STRING(identity.facts.name, program_invocation_short_name);
    return identity;
}

const char *sidetrace_version(void)
{
    return SIDETRACE_VERSION;
}

static void forget_parent(void)
{
    lock_reset(&lock);
}

ON_FORK(FORK_IDENTITY, forget_parent)
