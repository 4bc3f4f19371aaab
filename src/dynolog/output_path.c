#include "dynolog/output_path.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

static int add_pid(char *path, const char *log_file, int pid)
{
    const char *extension = strstr(log_file, ".pt.trace.json");
    extension = extension ? extension : strstr(log_file, ".json");
    return extension ? path_format(path, "%.*s_%d%s", (int)(extension - log_file), log_file, pid,
                                   extension)
                     : path_format(path, "%s", log_file);
}

/* Without its last slash, so the root is empty. */
static int resolve(char *real, const char *directory)
{
    if (!realpath(directory[0] ? directory : "/", real))
        return -errno;
    if (strcmp(real, "/") == 0)
        real[0] = '\0';
    return 0;
}

/* In a directory such as /tmp, another user could replace one of theirs after it has been checked.
 */
static bool has_foreign_directory(const char *directory, const char *root)
{
    char rest[PATH_MAX];
    struct stat top;
    struct stat each;
    if (stat(root[0] ? root : "/", &top) != 0)
        return true;
    COPY_STRING(rest, directory);
    for (; strlen(rest) > strlen(root); *strrchr(rest, '/') = '\0')
        if (lstat(rest, &each) != 0 || !S_ISDIR(each.st_mode) ||
            (each.st_uid != geteuid() && each.st_uid != top.st_uid && each.st_uid != 0))
            return true;
    return false;
}

int output_path_find(char path[PATH_MAX], const char *log_file, const char *allowed, int pid,
                     struct error *error)
{
    char wanted[PATH_MAX];
    char directory[PATH_MAX];
    char root[PATH_MAX];
    if (log_file[0] != '/' || strstr(log_file, ".."))
        return error_set(error, -EACCES, "%.400s is relative, or holds '..'", log_file);
    int err = add_pid(wanted, log_file, pid);
    if (err)
        return error_system(error, err, "%s", log_file);
    char *name = strrchr(wanted, '/');
    *name++ = '\0';
    if ((err = resolve(root, allowed)) != 0 || (err = resolve(directory, wanted)) != 0 ||
        (err = path_format(path, "%s/%s", directory, name)) != 0)
        return error_system(error, err, "%s", log_file);
    if (!text_starts(text_of(path), root) || path[strlen(root)] != '/')
        return error_set(error, -EACCES,
                         "%.300s is outside %.300s, which KINETO_ONDEMAND_TRACE_DIR can change",
                         log_file, allowed);
    if (has_foreign_directory(directory, root))
        return error_set(error, -EACCES, "%.400s is not in a directory of this user's", log_file);
    struct stat existing;
    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode) && !S_ISLNK(existing.st_mode))
        return error_set(error, -EINVAL, "%.400s is not a file", log_file);
    return 0;
}

int output_path_default(char path[PATH_MAX], const char *allowed, int pid, struct error *error)
{
    char root[PATH_MAX];
    int err = resolve(root, allowed);
    if (err == 0)
        err = path_format(path, "%s/libkineto_activities_%d.json", root, pid);
    return err ? error_system(error, err, "KINETO_ONDEMAND_TRACE_DIR: %s", allowed) : 0;
}
