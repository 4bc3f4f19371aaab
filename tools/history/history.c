#include "history/history.h"

#include <inttypes.h>
#include <unistd.h>

#include "history/directory.h"

enum { MIN_POINTS = 4, MAX_POINTS = 1000, ALL_POINTS = 24000 };
/* A capture is saved within about this time of its last step. */
#define SAVING_NS (60 * SECOND)

static int add_captures(struct history *history, struct history_file *file)
{
    ARRAY_EACH (capture, &file->captures) {
        if (access(capture->path, F_OK) != 0)
            continue;
        struct history_capture *moved = ARRAY_PUSH(&history->captures);
        if (!moved)
            return -ENOMEM;
        *moved = *capture;
        capture->path = NULL;
    }
    return 0;
}

static int add_shifts(struct history *history, const struct history_file *file)
{
    struct shift shifts[MAX_SHIFTS];
    int count = shifts_find(&file->rows, shifts);
    for (int at = 0; at < count; at++) {
        struct shift *added = ARRAY_PUSH(&history->shifts);
        if (!added)
            return -ENOMEM;
        *added = shifts[at];
        added->rank = file->rank;
    }
    return MIN(count, 0);
}

/* Thins the file's rows. */
static int add_rank(struct history *history, struct history_file *file, size_t points)
{
    struct rank_history *rank = ARRAY_PUSH(&history->ranks);
    if (!rank || add_shifts(history, file) != 0 || add_captures(history, file) != 0)
        return -ENOMEM;
    rank->rank = file->rank;
    COPY_STRING(rank->host, file->host);
    rank->start_unix_ns = row_start_unix_ns(file->rows.items);
    points = rows_thin(file->rows.items, file->rows.count, points);
    for (size_t at = 0; at < points; at++) {
        struct history_row *point = ARRAY_PUSH(&rank->points);
        if (!point)
            return -ENOMEM;
        *point = file->rows.items[at];
        row_absorb(&rank->total, point);
    }
    return 0;
}

static int oldest_first(const void *left, const void *right)
{
    const struct shift *one = left, *other = right;
    return one->unix_ns != other->unix_ns ? compare_integers(one->unix_ns, other->unix_ns)
                                          : compare_integers(one->rank, other->rank);
}

/* A rank that waits for another shows that in collectives or, with a GPU, as CPU or other time. */
static int blame_of(const struct shift *shift)
{
    return shift->part == SHIFT_COLLECTIVE ? 0 : shift->part >= SHIFT_CPU ? 1 : 2;
}

static int causes_first(const void *left, const void *right)
{
    const struct shift *one = left, *other = right;
    return blame_of(one) != blame_of(other) ? blame_of(other) - blame_of(one)
           : one->part != other->part       ? compare_integers(one->part, other->part)
                                            : compare_integers(one->rank, other->rank);
}

static void find_captures(const struct history *history, struct history_change *change)
{
    const struct shift *shift = change->shifts;
    ARRAY_EACH (capture, &history->captures) {
        if (capture->rank != shift->rank)
            continue;
        bool is_near = capture->unix_ns - shift->unix_ns < SAVING_NS && !shift->is_at_restart;
        bool began_before =
            is_near && capture->first_step >= 0 && capture->first_step < shift->step;
        if (capture->unix_ns <= shift->unix_ns ||
            (began_before && capture->last_step < shift->step)) {
            if (!change->before || capture->unix_ns > change->before->unix_ns)
                change->before = capture;
        } else if (!began_before && (!change->after || capture->unix_ns < change->after->unix_ns)) {
            change->after = capture;
        }
    }
}

static bool belongs_to(const struct shift *group, size_t count, const struct shift *shift)
{
    for (size_t at = 0; at < count; at++)
        if (group[at].rank == shift->rank)
            return false;
    return shift_is_slower(shift) == shift_is_slower(group) &&
           shift->unix_ns - group->unix_ns <= MAX(group->tolerance_ns, shift->tolerance_ns);
}

static int group_shifts(struct history *history)
{
    size_t total = history->shifts.count;
    if (total > 1)
        qsort(history->shifts.items, total, sizeof(struct shift), oldest_first);
    for (size_t first = 0, count; first < total; first += count) {
        struct shift *group = history->shifts.items + first;
        for (count = 1; first + count < total && belongs_to(group, count, group + count);)
            count++;
        qsort(group, count, sizeof *group, causes_first);
        struct history_change *change = ARRAY_PUSH(&history->changes);
        if (!change)
            return -ENOMEM;
        *change = (struct history_change){group, .count = count};
        while (change->cause_count < count && group[change->cause_count].part == group->part)
            change->cause_count++;
        find_captures(history, change);
    }
    return 0;
}

static int read_ranks(struct history *history, struct history_directory *directory,
                      int64_t only_rank)
{
    size_t points = ALL_POINTS / MAX(directory->entries.count, 1);
    int result;
    do {
        struct history_file file;
        result = history_directory_next(directory, &file);
        if (result > 0 && file.rows.count > 0 && (only_rank < 0 || only_rank == file.rank) &&
            add_rank(history, &file, MIN(MAX(points, MIN_POINTS), MAX_POINTS)) != 0)
            result = -ENOMEM;
        history_file_free(&file);
    } while (result > 0);
    return result ? result : group_shifts(history);
}

int history_read(struct history *history, const char *path, int64_t only_rank, struct error *error)
{
    struct history_directory directory;
    *history = (struct history){.path = path};
    if (history_directory_open(&directory, path, error) == 0) {
        if (read_ranks(history, &directory, only_rank) != 0 || directory.notes.failed)
            error_system(error, -ENOMEM, "cannot read %s", path);
        else if (history->ranks.count == 0 && only_rank >= 0)
            error_set(error, -ENODATA, "the history in %s has no step of rank %" PRId64, path,
                      only_rank);
        else if (history->ranks.count == 0)
            error_set(error, -ENODATA, "the history in %s has no step that can be read", path);
    }
    if (!directory.notes.failed)
        buffer_add(&history->notes, directory.notes.bytes, directory.notes.length);
    history_directory_free(&directory);
    return error->code;
}

void history_free(struct history *history)
{
    ARRAY_EACH (rank, &history->ranks)
        free(rank->points.items);
    ARRAY_EACH (capture, &history->captures)
        free(capture->path);
    free(history->ranks.items);
    free(history->captures.items);
    free(history->shifts.items);
    free(history->changes.items);
    buffer_free(&history->notes);
}
