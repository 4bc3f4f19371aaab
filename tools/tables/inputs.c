#include "tables/inputs.h"

#include <dirent.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "render/output.h"
#include "tables/newest_set.h"
#include "writers/format.h"

static bool is_directory(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

typedef int entry_test(const struct dirent *entry);

/* An unfinished journal is a capture in progress, or a part of one. It is read only by name. */
static int is_named_as_trace(const struct dirent *entry)
{
    enum format format = format_of(entry->d_name);
    return entry->d_name[0] != '.' && !ends_with(entry->d_name, PARTIAL_EXTENSION) &&
           (format == FORMAT_JSON || format == FORMAT_JSON_GZ || format == FORMAT_JOURNAL);
}

static int is_named_as_xspace(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && format_of(entry->d_name) == FORMAT_XSPACE;
}

static int is_named_as_perfetto(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && format_of(entry->d_name) == FORMAT_PERFETTO;
}

/* XLA writes HOST.trace.json.gz beside HOST.xplane.pb, with some of its events. */
static bool is_made_from_xspace(const char *path)
{
    char xspace[PATH_MAX];
    return ends_with(path, ".trace.json.gz") &&
           path_format(xspace, "%.*s.xplane.pb", (int)(strlen(path) - strlen(".trace.json.gz")),
                       path) == 0 &&
           access(xspace, F_OK) == 0;
}

static int add_file(struct inputs *inputs, const char *path)
{
    char *copy = strdup(path);
    char **place = copy ? ARRAY_PUSH(&inputs->paths) : NULL;
    if (!place) {
        free(copy);
        return -ENOMEM;
    }
    *place = copy;
    return 0;
}

static int add_entries(struct inputs *inputs, const char *directory, entry_test *is_wanted)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, is_wanted, versionsort);
    if (count < 0)
        return -errno;
    int err = 0;
    for (int at = 0; at < count; at++) {
        char path[PATH_MAX];
        if (err == 0)
            err = path_format(path, "%s%s%s", directory, ends_with(directory, "/") ? "" : "/",
                              entries[at]->d_name);
        if (err == 0 && !is_directory(path) && !is_made_from_xspace(path))
            err = add_file(inputs, path);
        free(entries[at]);
    }
    free((void *)entries);
    return err;
}

/* In TensorBoard's layout, LOGDIR/plugins/profile/RUN, each run is named by its time. */
static bool find_newest_run(const char *logdir, char run[PATH_MAX], struct buffer *notes)
{
    glob_t runs;
    char pattern[PATH_MAX];
    bool is_found = path_format(pattern, "%s/plugins/profile/*/", logdir) == 0 &&
                    glob(pattern, GLOB_NOESCAPE, NULL, &runs) == 0;
    if (!is_found)
        return false;
    path_format(run, "%s", runs.gl_pathv[runs.gl_pathc - 1]);
    if (runs.gl_pathc > 1)
        note_add(notes, "%s holds %zu runs; took the newest: %s", logdir, runs.gl_pathc, run);
    globfree(&runs);
    return true;
}

/* An XSpace or a .pftrace beside other traces was converted from them. */
static int add_directory(struct inputs *inputs, const char *directory)
{
    char run[PATH_MAX];
    size_t count = inputs->paths.count;
    int err = add_entries(inputs, directory, is_named_as_trace);
    if (err == 0 && inputs->paths.count == count)
        err = add_entries(inputs, directory, is_named_as_xspace);
    if (err == 0 && inputs->paths.count == count)
        err = add_entries(inputs, directory, is_named_as_perfetto);
    if (err == 0 && inputs->paths.count == count && find_newest_run(directory, run, &inputs->notes))
        err = add_entries(inputs, run, is_named_as_xspace);
    return err;
}

int inputs_add_all(struct inputs *inputs, const char *path, struct error *error)
{
    size_t count = inputs->paths.count;
    int err = is_directory(path) ? add_directory(inputs, path) : add_file(inputs, path);
    if (err)
        return error_system(error, err, "cannot list %s", path);
    if (inputs->paths.count == count)
        return error_set(error, -ENOENT,
                         "%s holds no .json, .json.gz, .xplane.pb, .pftrace or .sidetrace file",
                         path);
    return 0;
}

int inputs_add(struct inputs *inputs, const char *path, struct error *error)
{
    size_t first = inputs->paths.count;
    int err = inputs_add_all(inputs, path, error);
    if (err)
        return err;
    size_t count = inputs->paths.count - first;
    err = keep_newest_set(path, inputs->paths.items + first, &count, &inputs->notes);
    inputs->paths.count = first + count;
    return err ? error_system(error, err, "cannot list %s", path) : 0;
}

static void note_outcomes(struct buffer *notes, const struct job *job)
{
    const struct job_trace *first = job->traces.items;
    bool are_alike = job->traces.count > 1;
    ARRAY_EACH (trace, &job->traces)
        are_alike &= are_partial_alike(&first->info.report, &trace->info.report);
    if (are_alike) {
        char who[64];
        snprintf(who, sizeof who, "all %zu traces, such as rank %" PRId64 "'s", job->traces.count,
                 first->info.report.rank);
        note_outcome(notes, who, &first->info.report);
        return;
    }
    ARRAY_EACH (trace, &job->traces)
        note_outcome(notes, trace->path, &trace->info.report);
}

static void note_problems(struct buffer *notes, const struct job *job)
{
    for (size_t at = 0; at < job->failures.count; at++)
        note_add(notes, "%s", job->failures.items[at].error.text);
    bool ranks_vary = false;
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        if (trace->info.warning[0])
            note_add(notes, "%s: %s", trace->path, trace->info.warning);
        if (trace_is_merged(trace))
            note_add(notes,
                     "%s is merged from several ranks, and its steps and lines are not told apart "
                     "by rank. To compare the ranks, name their own files",
                     trace->path);
        ranks_vary |= trace->info.report.rank != job->traces.items[0].info.report.rank;
    }
    note_outcomes(notes, job);
    if (ranks_vary && !job->has_ranks)
        note_add(notes, "the ranks are not compared: name one trace for each");
}

bool inputs_analyse(struct inputs *inputs, struct job *job, struct model_options options)
{
    if (job_analyse(job, inputs->paths.items, inputs->paths.count, options) != 0) {
        note_add(&inputs->notes, "out of memory");
        return false;
    }
    note_problems(&inputs->notes, job);
    return job->traces.count > 0;
}

void inputs_free(struct inputs *inputs)
{
    for (size_t at = 0; at < inputs->paths.count; at++)
        free(inputs->paths.items[at]);
    free((void *)inputs->paths.items);
    buffer_free(&inputs->notes);
    *inputs = (struct inputs){0};
}
