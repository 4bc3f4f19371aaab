#include "cli/inputs.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "cli/newest_set.h"
#include "render/output.h"
#include "writers/format.h"

static bool is_directory(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

/* An unfinished journal is a capture in progress, or a part of one. It is read only by name. */
static int is_named_as_trace(const struct dirent *entry)
{
    enum format format = format_of(entry->d_name);
    return entry->d_name[0] != '.' && !ends_with(entry->d_name, PARTIAL_EXTENSION) &&
           (format == FORMAT_JSON || format == FORMAT_JSON_GZ || format == FORMAT_JOURNAL);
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

static int add_directory(struct inputs *inputs, const char *directory)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, is_named_as_trace, versionsort);
    if (count < 0)
        return -errno;
    int err = 0;
    for (int at = 0; at < count; at++) {
        char path[PATH_MAX];
        if (err == 0)
            err = path_format(path, "%s%s%s", directory, ends_with(directory, "/") ? "" : "/",
                              entries[at]->d_name);
        if (err == 0 && !is_directory(path))
            err = add_file(inputs, path);
        free(entries[at]);
    }
    free((void *)entries);
    return err;
}

int inputs_add_all(struct inputs *inputs, const char *path, struct error *error)
{
    size_t count = inputs->paths.count;
    int err = is_directory(path) ? add_directory(inputs, path) : add_file(inputs, path);
    if (err)
        return error_system(error, err, "cannot list %s", path);
    if (inputs->paths.count == count)
        return error_set(error, -ENOENT, "%s holds no .json, .json.gz or .sidetrace file", path);
    return 0;
}

int inputs_add(struct inputs *inputs, const char *path, struct error *error)
{
    size_t first = inputs->paths.count;
    int err = inputs_add_all(inputs, path, error);
    if (err)
        return err;
    size_t count = inputs->paths.count - first;
    err = keep_newest_set(path, inputs->paths.items + first, &count);
    inputs->paths.count = first + count;
    return err ? error_system(error, err, "cannot list %s", path) : 0;
}

static void complain_of_traces(const struct job *job)
{
    for (size_t at = 0; at < job->failures.count; at++)
        complain("%s", job->failures.items[at].error.text);
    bool ranks_vary = false;
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        if (trace->info.warning[0])
            complain("%s: %s", trace->path, trace->info.warning);
        complain_of_outcome(trace->path, &trace->info.report);
        ranks_vary |= trace->info.report.rank != job->traces.items[0].info.report.rank;
    }
    if (ranks_vary && !job->has_ranks)
        complain("the ranks are not compared: name one trace for each");
}

bool inputs_analyse(const struct inputs *inputs, struct job *job, struct summary_options options)
{
    if (job_analyse(job, inputs->paths.items, inputs->paths.count, options) != 0) {
        complain("out of memory");
        return false;
    }
    complain_of_traces(job);
    return job->traces.count > 0;
}

void inputs_free(struct inputs *inputs)
{
    for (size_t at = 0; at < inputs->paths.count; at++)
        free(inputs->paths.items[at]);
    free((void *)inputs->paths.items);
    *inputs = (struct inputs){0};
}
