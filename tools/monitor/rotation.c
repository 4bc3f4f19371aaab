#include "monitor/rotation.h"

#include <stdlib.h>
#include <unistd.h>

/* A file that the user has since changed or replaced is theirs. */
static void delete_if_unchanged(const struct own_file *file)
{
    const struct stat *then = &file->as_written;
    struct stat now;
    if (lstat(file->path, &now) == 0 && now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
        now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == then->st_mtim.tv_nsec)
        unlink(file->path);
}

void rotation_add(struct rotation *rotation, const char *path, int64_t rank,
                  const struct stat *as_written)
{
    struct own_file added = {.rank = rank, .as_written = *as_written};
    if (rotation->keep == 0 || !S_ISREG(as_written->st_mode))
        return;
    added.path = strdup(path);
    struct own_file *place = added.path ? ARRAY_PUSH(&rotation->files) : NULL;
    if (!place) {
        free(added.path);
        return;
    }
    *place = added;
    int64_t newer = 0;
    for (size_t at = rotation->files.count; at-- > 0;) {
        struct own_file *file = &rotation->files.items[at];
        newer += file->rank == rank;
        if (newer <= rotation->keep)
            continue;
        delete_if_unchanged(file);
        free(file->path);
        memmove(file, file + 1, (--rotation->files.count - at) * sizeof *file);
        return;
    }
}
