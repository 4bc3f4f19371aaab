#include "capture/destination.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "writers/format.h"
#include "writers/trace_name.h"

enum { MAX_ATTEMPTS = 1000, IN_USE = 1, LEFT_BEHIND, TRY_AGAIN };

void destination_release(struct destination *destination)
{
    if (own_fd_is_intact(destination->file))
        flock(destination->file.fd, LOCK_UN); /* a child may share the descriptor until it execs */
    own_fd_close(&destination->file);
}

static int claim_journal(struct destination *destination)
{
    destination->file = own_fd_adopt(
        open(destination->journal, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666));
    if (destination->file.fd < 0) {
        int err = -errno;
        return access(destination->journal, F_OK) == 0 && err == -EACCES ? LEFT_BEHIND : err;
    }
    /* Where the file system has no locks, an empty journal is taken to be free. */
    bool is_locked = flock(destination->file.fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct stat file;
    int result = is_locked ? IN_USE : fstat(destination->file.fd, &file) != 0 ? -errno : 0;
    if (result == 0 && (file.st_size > 0 || !S_ISREG(file.st_mode)))
        result = LEFT_BEHIND;
    else if (result == 0 && file.st_nlink == 0)
        result = TRY_AGAIN;
    if (result != 0)
        destination_release(destination);
    return result;
}

static int claim_output(struct destination *destination)
{
    struct stat file;
    if (stat(destination->output, &file) == 0 && S_ISDIR(file.st_mode))
        return -EISDIR;
    /* The journal of a killed job is its only record, so it is stepped around. */
    int result = path_format(destination->journal, "%s" PARTIAL_EXTENSION, destination->output);
    for (int attempt = 1; result == 0 && attempt <= MAX_ATTEMPTS; attempt++) {
        result = claim_journal(destination);
        if (result != LEFT_BEHIND && result != TRY_AGAIN)
            return result;
        result = result == TRY_AGAIN ? 0
                                     : path_format(destination->journal, "%s.%d" PARTIAL_EXTENSION,
                                                   destination->output, attempt);
    }
    return result != 0 ? result : -EEXIST;
}

static int name_file(char *path, const char *requested, const struct process_identity *process,
                     bool add_rank, bool is_file)
{
    if (!is_file && format_of(requested) == FORMAT_DIRECTORY)
        return trace_name_format(path, requested,
                                 &(struct trace_name){text_of(process->host), process->rank,
                                                      .unix_ns = clock_ns(CLOCK_REALTIME)});
    if (!add_rank)
        return path_format(path, "%s", requested);
    size_t stem = format_stem_length(requested);
    return path_format(path, "%.*s.rank%" PRId64 "%s", (int)stem, requested, process->rank,
                       requested + stem);
}

int destination_claim(struct destination *destination, const char *requested,
                      const struct process_identity *process, bool add_rank, bool is_file,
                      struct error *error)
{
    char wanted[PATH_MAX];
    destination->file = NO_FD;
    int result = name_file(wanted, requested, process, add_rank, is_file);
    if (result == 0 && make_parent_directories(wanted, 0777, error) != 0)
        return error->code;
    COPY_STRING(destination->output, wanted);
    if (result == 0)
        result = claim_output(destination);
    size_t stem = format_stem_length(wanted);
    for (int attempt = 1; result == IN_USE && attempt <= MAX_ATTEMPTS; attempt++) {
        char again[16] = "";
        if (attempt > 1)
            snprintf(again, sizeof again, "-%d", attempt);
        result = path_format(destination->output, "%.*s.%" PRId64 "%s%s", (int)stem, wanted,
                             process->pid, again, wanted + stem);
        if (result == 0)
            result = claim_output(destination);
    }
    return result == 0
               ? 0
               : error_system(error, result < 0 ? result : -EEXIST, "cannot write %s", wanted);
}
