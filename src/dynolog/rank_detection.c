#include "dynolog/rank_detection.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "capture/window.h"
#include "client/discovery.h"
#include "runtime/identity.h"

/* The bytes that are locked. A process that has joined holds MARK_RANK_0 plus its rank, or
 * MARK_NO_RANK. */
enum { MARK_RANK_BELOW, MARK_SURELY_RANK, MARK_NO_RANK, MARK_RANK_0 };
enum { NO_MARK = -1 };

static bool mark(struct own_fd directory, int64_t byte, bool is_set)
{
    struct flock lock = {.l_type = is_set ? F_RDLCK : F_UNLCK, .l_start = byte, .l_len = 1};
    return own_fd_is_intact(directory) && fcntl(directory.fd, F_OFD_SETLK, &lock) == 0;
}

/* A byte that another process holds, among `count` from `first`; 0 counts to the end. */
static int64_t find_mark(struct own_fd directory, int64_t first, int64_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    bool is_held = own_fd_is_intact(directory) && fcntl(directory.fd, F_OFD_GETLK, &lock) == 0 &&
                   lock.l_type != F_UNLCK;
    /* The kernel joins neighbouring locks of one holder. */
    return is_held ? lock.l_start + lock.l_len - 1 : NO_MARK;
}

static struct own_fd open_directory(int32_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    return own_fd_adopt(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void rank_detection_join(struct rank_detection *rank_detection, int64_t job)
{
    struct process_identity process = process_identify();
    *rank_detection = (struct rank_detection){
        .registration = {.job = job, .count = 1, .pids = {(int32_t)process.pid}},
        .rank = process.rank_origin == RANK_NONE ? SIDETRACE_UNSET : process.rank,
        .own = open_directory((int32_t)process.pid),
    };
    if (!mark(rank_detection->own, MARK_RANK_0 + rank_detection->rank, true))
        own_fd_close(&rank_detection->own);
    struct registration *registration = &rank_detection->registration;
    for (int32_t pid = getppid(); pid > 0 && registration->count < MAX_PIDS;
         pid = (int32_t)parent_of(pid)) {
        if (pid > 1) /* as Kineto does; but in a container pid 1 may be the launcher */
            registration->pids[registration->count++] = pid;
        struct own_fd directory = open_directory(pid);
        if (find_mark(directory, MARK_NO_RANK, 0) != NO_MARK)
            rank_detection->ancestors[rank_detection->ancestor_count++] = directory;
        else
            own_fd_close(&directory);
    }
}

void rank_detection_leave(struct rank_detection *rank_detection)
{
    own_fd_close(&rank_detection->own);
    while (rank_detection->ancestor_count > 0)
        own_fd_close(&rank_detection->ancestors[--rank_detection->ancestor_count]);
}

static bool is_helper(const struct rank_detection *rank_detection)
{
    if (rank_detection->ancestor_count == 0)
        return false;
    struct own_fd parent = rank_detection->ancestors[0];
    int64_t parent_mark = find_mark(parent, MARK_NO_RANK, 0);
    return rank_detection->rank == SIDETRACE_UNSET || parent_mark == NO_MARK ||
           parent_mark == MARK_RANK_0 + rank_detection->rank ||
           find_mark(parent, MARK_SURELY_RANK, 1) != NO_MARK;
}

bool rank_detection_is_rank(const struct rank_detection *rank_detection)
{
    bool is_sure = window_step_status().moment.has_stepped ||
                   process_identify().rank_origin == RANK_FROM_PROGRAM;
    /* Without its own directory it sees nothing of the others, and waits until it is sure. */
    bool is_rank = mark(rank_detection->own, MARK_SURELY_RANK, is_sure) &&
                   !is_helper(rank_detection) &&
                   find_mark(rank_detection->own, MARK_RANK_BELOW, 1) == NO_MARK;
    for (size_t at = 0; at < rank_detection->ancestor_count; at++)
        mark(rank_detection->ancestors[at], MARK_RANK_BELOW, is_sure || is_rank);
    return is_sure || is_rank;
}
