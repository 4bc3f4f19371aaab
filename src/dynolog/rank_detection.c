#include "dynolog/rank_detection.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/identity.h"
#include "capture/window.h"
#include "client/discovery.h"

/* The bytes that are locked. A process that has joined holds MARK_RANK_0 plus its rank, or
 * MARK_NO_RANK. */
enum { MARK_RANK_BELOW, MARK_SURELY_RANK, MARK_NO_RANK, MARK_RANK_0 };
enum { NO_MARK = -1 };

static bool mark(struct own_fd folder, int64_t byte, bool is_set)
{
    struct flock lock = {.l_type = is_set ? F_RDLCK : F_UNLCK, .l_start = byte, .l_len = 1};
    return own_fd_is_intact(folder) && fcntl(folder.fd, F_OFD_SETLK, &lock) == 0;
}

/* A byte that another process holds, among `count` from `first`; 0 counts to the end. */
static int64_t find_mark(struct own_fd folder, int64_t first, int64_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    bool is_held = own_fd_is_intact(folder) && fcntl(folder.fd, F_OFD_GETLK, &lock) == 0 &&
                   lock.l_type != F_UNLCK;
    /* The kernel joins neighbouring locks of one holder. */
    return is_held ? lock.l_start + lock.l_len - 1 : NO_MARK;
}

static struct own_fd open_folder(int32_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    return own_fd_adopt(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void lineage_join(struct lineage *lineage, int64_t job)
{
    struct process_identity process = process_identify();
    *lineage = (struct lineage){
        .registration = {.job = job, .count = 1, .pids = {(int32_t)process.pid}},
        .rank = process.rank_origin == RANK_NONE ? SIDETRACE_UNSET : process.rank,
        .own = open_folder((int32_t)process.pid),
    };
    if (!mark(lineage->own, MARK_RANK_0 + lineage->rank, true))
        own_fd_close(&lineage->own);
    struct registration *registration = &lineage->registration;
    for (int32_t pid = getppid(); pid > 0 && registration->count < MOST_PIDS;
         pid = (int32_t)parent_of(pid)) {
        if (pid > 1) /* as Kineto does; but in a container pid 1 may be the launcher */
            registration->pids[registration->count++] = pid;
        struct own_fd folder = open_folder(pid);
        if (find_mark(folder, MARK_NO_RANK, 0) != NO_MARK)
            lineage->ancestors[lineage->ancestor_count++] = folder;
        else
            own_fd_close(&folder);
    }
}

void lineage_leave(struct lineage *lineage)
{
    own_fd_close(&lineage->own);
    while (lineage->ancestor_count > 0)
        own_fd_close(&lineage->ancestors[--lineage->ancestor_count]);
}

static bool is_helper(const struct lineage *lineage)
{
    if (lineage->ancestor_count == 0)
        return false;
    struct own_fd parent = lineage->ancestors[0];
    int64_t parent_mark = find_mark(parent, MARK_NO_RANK, 0);
    return lineage->rank == SIDETRACE_UNSET || parent_mark == NO_MARK ||
           parent_mark == MARK_RANK_0 + lineage->rank ||
           find_mark(parent, MARK_SURELY_RANK, 1) != NO_MARK;
}

bool lineage_is_rank(const struct lineage *lineage)
{
    bool is_sure = window_step_status().moment.has_stepped ||
                   process_identify().rank_origin == RANK_FROM_PROGRAM;
    /* Without its own folder it sees nothing of the others, and waits until it is sure. */
    bool is_rank = mark(lineage->own, MARK_SURELY_RANK, is_sure) && !is_helper(lineage) &&
                   find_mark(lineage->own, MARK_RANK_BELOW, 1) == NO_MARK;
    for (size_t at = 0; at < lineage->ancestor_count; at++)
        mark(lineage->ancestors[at], MARK_RANK_BELOW, is_sure || is_rank);
    return is_sure || is_rank;
}
