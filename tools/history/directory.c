#include "history/directory.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "history/writer.h"

/* Negative for a name that is not a history's. A damaged file may have only its name to say. */
static int64_t rank_in_name(const char *name)
{
    if (!text_starts(text_of(name), "rank") || !isdigit((unsigned char)name[4]) ||
        !ends_with(name, HISTORY_EXTENSION))
        return -1;
    char *end;
    int64_t rank = strtoll(name + 4, &end, 10);
    return *end == '.' && rank <= INT32_MAX ? rank : -1;
}

bool is_history_directory(const char *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    const struct dirent *entry;
    while ((entry = readdir(listing)) && rank_in_name(entry->d_name) < 0)
        continue;
    bool is_found = entry != NULL;
    closedir(listing);
    return is_found;
}

static int by_rank(const void *left, const void *right)
{
    const struct history_entry *one = left, *other = right;
    return one->rank != other->rank ? compare_integers(one->rank, other->rank)
                                    : strcmp(one->path, other->path);
}

int history_directory_open(struct history_directory *directory, const char *path,
                           struct error *error)
{
    *directory = (struct history_directory){0};
    DIR *listing = opendir(path);
    if (!listing)
        return error_system(error, -errno, "cannot read %s", path);
    int err = 0;
    for (const struct dirent *found; err == 0 && (found = readdir(listing));) {
        int64_t rank = rank_in_name(found->d_name);
        if (rank < 0)
            continue;
        struct buffer full = {0};
        buffer_printf(&full, "%s%s%s", path, ends_with(path, "/") ? "" : "/", found->d_name);
        struct history_entry *entry = buffer_string(&full) ? ARRAY_PUSH(&directory->entries) : NULL;
        if (entry) {
            *entry = (struct history_entry){rank, full.bytes};
        } else {
            buffer_free(&full);
            err = error_system(error, -ENOMEM, "cannot read %s", path);
        }
    }
    closedir(listing);
    if (directory->entries.count > 1)
        qsort(directory->entries.items, directory->entries.count, sizeof(struct history_entry),
              by_rank);
    return err;
}

static int read_file(struct buffer *notes, const char *path, struct history_file *file)
{
    *file = (struct history_file){0};
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    /* Asked first, since the writer may end its block and leave while this reads. */
    bool is_live = fd >= 0 && history_is_being_written(fd);
    int err = fd < 0 ? -errno : history_file_read(file, fd);
    size_t length = notes->length;
    if (err == -EPROTO)
        buffer_printf(notes, "%s is left out: it is of a later release of sidetrace", path);
    else if (err)
        buffer_printf(notes, "%s is left out: %s", path, strerror(-err));
    else if (file->damaged_size > 0)
        buffer_printf(notes, "%s is damaged: %zu bytes are left out, and the rest is read", path,
                      file->damaged_size);
    else if (file->is_cut && !is_live && !history_is_being_written(fd))
        buffer_printf(notes, "%s is cut short, and is read up to the cut", path);
    if (notes->length > length)
        buffer_add_byte(notes, '\0');
    if (fd >= 0)
        close(fd);
    return err == -ENOMEM ? err : 0;
}

static int64_t end_of(const struct history_rows *rows)
{
    return rows->count > 0 ? rows->items[rows->count - 1].of[ROW_END_UNIX_NS] : 0;
}

/* Each file keeps its own order, even if its clock was set back. */
static int merge_rows(struct history_rows *all, struct history_rows *more)
{
    if (more->count == 0)
        return 0;
    if (all->count == 0) {
        *all = *more;
        *more = (struct history_rows){0};
        return 0;
    }
    size_t left = all->count, right = more->count;
    struct history_row *rows = reallocarray(all->items, left + right, sizeof *rows);
    if (!rows)
        return -ENOMEM;
    *all = (struct history_rows){rows, left + right, left + right};
    for (size_t at = all->count; right > 0;) {
        bool takes_left = left > 0 && rows[left - 1].of[ROW_END_UNIX_NS] >
                                          more->items[right - 1].of[ROW_END_UNIX_NS];
        rows[--at] = takes_left ? rows[--left] : more->items[--right];
    }
    return 0;
}

static int absorb(struct history_file *rank, struct history_file *file)
{
    if (file->host[0] && end_of(&file->rows) >= end_of(&rank->rows))
        COPY_STRING(rank->host, file->host);
    ARRAY_EACH (capture, &file->captures) {
        struct history_capture *moved = ARRAY_PUSH(&rank->captures);
        if (!moved)
            return -ENOMEM;
        *moved = *capture;
        moved->rank = rank->rank;
        capture->path = NULL;
    }
    return merge_rows(&rank->rows, &file->rows);
}

int history_directory_next(struct history_directory *directory, struct history_file *rank)
{
    const struct history_entry *entries = directory->entries.items;
    *rank = (struct history_file){0};
    if (directory->next == directory->entries.count)
        return 0;
    rank->rank = entries[directory->next].rank;
    int err = 0;
    while (err == 0 && directory->next < directory->entries.count &&
           entries[directory->next].rank == rank->rank) {
        struct history_file file;
        err = read_file(&directory->notes, entries[directory->next++].path, &file);
        if (err == 0)
            err = absorb(rank, &file);
        history_file_free(&file);
    }
    return err ? err : 1;
}

void history_directory_free(struct history_directory *directory)
{
    ARRAY_EACH (entry, &directory->entries)
        free(entry->path);
    free(directory->entries.items);
    buffer_free(&directory->notes);
    *directory = (struct history_directory){0};
}
