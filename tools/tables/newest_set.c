#include "tables/newest_set.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "render/output.h"
#include "writers/trace_name.h"

struct named_file {
    struct trace_name name;
    char **path;
};

static int newest_first(const void *left, const void *right)
{
    return compare_integers(((const struct named_file *)right)->name.unix_ns,
                            ((const struct named_file *)left)->name.unix_ns);
}

/* The first whose rank has a newer file too, or `count`. A file that was converted in place has a
 * twin of the same time, which is no other set. */
static size_t find_repeat(const struct named_file *files, size_t count)
{
    for (size_t at = 1; at < count; at++) {
        const struct trace_name *name = &files[at].name;
        for (const struct named_file *newer = files; newer < files + at; newer++)
            if (newer->name.rank == name->rank && text_equals(newer->name.host, name->host) &&
                newer->name.unix_ns != name->unix_ns)
                return at;
    }
    return count;
}

/* The newest set may lack ranks, so it can end before the repeat: where the trigger changes, or
 * else at the longest pause. */
static size_t size_of_newest(const struct named_file *files, size_t repeat)
{
    size_t size = 1;
    int64_t longest_ns = 0;
    for (size_t at = 1; at <= repeat; at++) {
        int64_t pause_ns = files[at - 1].name.unix_ns - files[at].name.unix_ns;
        if (pause_ns >= longest_ns) {
            longest_ns = pause_ns;
            size = at;
        }
        if (!text_equals(files[at].name.trigger, files[0].name.trigger))
            return at;
    }
    return size;
}

static size_t size_of_set(const struct named_file *files, size_t count)
{
    size_t repeat = find_repeat(files, count);
    return repeat < count ? size_of_newest(files, repeat) : count;
}

/* Whether the newest set only shows that a hung job was killed. The hang's own set says why. */
static bool ends_a_hang(const struct named_file *files, size_t size, size_t count)
{
    if (size == count || !text_is(files[0].name.trigger, "crash") ||
        !text_is(files[size].name.trigger, "hang"))
        return false;
    for (size_t at = 0; at < size; at++)
        if (files[at].name.step == files[size].name.step)
            return true;
    return false;
}

static void announce(struct buffer *notes, const char *directory, const struct named_file *files,
                     size_t size, const struct named_file *other)
{
    const struct trace_name *name = &files[0].name;
    char event[80] = "a capture";
    char time[40] = "";
    struct tm local;
    if (name->trigger.length > 0)
        snprintf(event, sizeof event, "%.*s at step %" PRId64, (int)MIN(name->trigger.length, 32),
                 name->trigger.bytes, name->step);
    if (localtime_r(&(time_t){name->unix_ns / SECOND}, &local))
        strftime(time, sizeof time, "%Y-%m-%d %H:%M:%S", &local);
    note_add(notes,
             "%s holds several sets of traces; took %s: %s (%s, %zu file%s). For "
             "another, name its files, such as %s",
             directory, other < files ? "the one before the job was killed" : "the newest", event,
             time, size, size == 1 ? "" : "s", *other->path);
}

int keep_newest_set(const char *directory, char **paths, size_t *count, struct buffer *notes)
{
    struct named_file *files = calloc(*count + 1, sizeof *files);
    if (!files)
        return -ENOMEM;
    size_t named = 0;
    for (size_t at = 0; at < *count; at++) {
        const char *slash = strrchr(paths[at], '/');
        files[named].path = &paths[at];
        named += trace_name_parse(slash ? slash + 1 : paths[at], &files[named].name);
    }
    qsort(files, named, sizeof *files, newest_first);
    size_t size = size_of_set(files, named);
    size_t first = ends_a_hang(files, size, named) ? size : 0;
    if (first > 0) {
        size_t hangs = 0;
        while (first + hangs < named && text_is(files[first + hangs].name.trigger, "hang"))
            hangs++;
        size = size_of_set(files + first, hangs);
    }
    if (size < named)
        announce(notes, directory, files + first, size, first > 0 ? files : files + size);
    for (size_t at = 0; at < named; at++) {
        if (at >= first && at < first + size)
            continue;
        free(*files[at].path);
        *files[at].path = NULL;
    }
    free(files);
    size_t kept = 0;
    for (size_t at = 0; at < *count; at++)
        if (paths[at])
            paths[kept++] = paths[at];
    *count = kept;
    return 0;
}
