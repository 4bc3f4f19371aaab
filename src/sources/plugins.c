/* Loads sources from shared objects.
 *
 * A plug-in's entry point is a table and not a function. So loading runs nothing but the object's
 * constructors, and is as safe inside our own constructor, where the dynamic loader's lock is held,
 * as anywhere. The plug-in's real work begins in its prepare, on a thread and under a deadline. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "sidetrace_source.h"
#include "sources/single_instance.h"

#define ENTRY_POINT "sidetrace_plugin"
#define CANNOT_LOAD "cannot load the plug-in %s"

/* Guards `loaded`. captures_lock may be taken under it. */
static struct lock lock = LOCK_INIT(LOCK_PLUGINS);
static struct {
    const struct sidetrace_source *tables[SIDETRACE_MAX_SOURCES];
    size_t count;
} loaded;

static int register_once(const struct sidetrace_source *table)
{
    HOLD(&lock);
    for (size_t at = 0; at < loaded.count; at++)
        if (loaded.tables[at] == table)
            return 0;
    int err = sidetrace_source_register(table);
    if (err == 0)
        loaded.tables[loaded.count++] = table;
    return err;
}

static int add_source(const char *path, const struct sidetrace_source *table, struct error *error)
{
    int err = register_once(table);
    switch (-err) {
    case 0:
        return 0;
    case EPROTO:
        if (table->version == SIDETRACE_SOURCE_VERSION)
            return error_set(error, err, CANNOT_LOAD ": it needs a later sidetrace than %s", path,
                             SIDETRACE_VERSION);
        return error_set(error, err,
                         CANNOT_LOAD ": it was built for version %u of the source interface, and "
                                     "this sidetrace has version %d",
                         path, table->version, SIDETRACE_SOURCE_VERSION);
    case EEXIST:
        return error_set(error, err, CANNOT_LOAD ": there is already a source named %s", path,
                         table->name);
    case ENOSPC:
        return error_set(error, err, CANNOT_LOAD ": there are already %d sources", path,
                         SIDETRACE_MAX_SOURCES);
    default:
        return error_set(error, err,
                         CANNOT_LOAD ": its table needs a size, a name of 1 to 31 bytes and an "
                                     "activity",
                         path);
    }
}

static int load(const char *given, struct error *error)
{
    if (!given || !*given)
        return error_set(error, -EINVAL, "cannot load a plug-in: its path is empty");
    char path[PATH_MAX]; /* absolute, or dlopen would search for a bare name */
    struct stat file;
    int err = path_absolute(path, given);
    if (err == 0 && stat(path, &file) != 0)
        err = -errno;
    if (err)
        return error_system(error, err, CANNOT_LOAD, given);
    if (!S_ISREG(file.st_mode))
        return error_set(error, -ENOEXEC, CANNOT_LOAD ": it is not a file", path);
    /* Python and NVTX load this library with RTLD_LOCAL, and a plug-in need not link it. */
    instance_open_first(RTLD_GLOBAL);
    /* RTLD_NOW makes a missing symbol an error here, and not the job's death later. The object is
     * never closed, since its constructors may have left threads or handlers behind. */
    void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!object)
        return error_set(error, -ENOEXEC, CANNOT_LOAD ": %s", path, dlerror());
    const struct sidetrace_source *table = dlsym(object, ENTRY_POINT);
    if (!table)
        return error_set(error, -ENOEXEC, CANNOT_LOAD ": it does not export " ENTRY_POINT, path);
    return add_source(path, table, error);
}

int sidetrace_load_plugin(const char *path, char *message, size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    load(path, &error);
    return error_export(&error, message, message_size);
}

static int repeat_failure(void *cause, struct sidetrace_source_call *call)
{
    COPY_STRING(call->reason, "load_failed");
    snprintf(call->message, sizeof call->message, "The job %s.", (const char *)cause);
    return -ENOEXEC;
}

/* Nobody is there to take an error, so a stand-in names it in the report of every capture. */
static void report_failure(const char *path, const struct error *error)
{
    notify_log(SIDETRACE_LOG_ERROR, "%s", error->text);
    hooks_run_at_exit();
    const char *slash = strrchr(path, '/');
    char name[32];
    COPY_STRING(name, slash && slash[1] ? slash + 1 : path);
    struct sidetrace_source placeholder = {.size = sizeof placeholder,
                                           .version = SIDETRACE_SOURCE_VERSION,
                                           .name = name,
                                           .activities = SIDETRACE_ALL,
                                           .context = strdup(error->text),
                                           .prepare = repeat_failure};
    if (placeholder.context && sidetrace_source_register(&placeholder) != 0)
        free(placeholder.context);
}

static void renew_lock(void)
{
    lock_reset(&lock);
}

ON_FORK(FORK_PLUGINS, renew_lock)

/* After the constructors that set the library up, and before the server takes requests. */
__attribute__((constructor(200))) static void load_from_environment(void)
{
    KEEP_ERRNO();
    const char *variable = secure_getenv("SIDETRACE_PLUGINS");
    char *list = variable && !instance_is_redundant() ? strdup(variable) : NULL;
    for (char *rest = list, *path; (path = strsep(&rest, ":"));) {
        struct error error = {0};
        if (*path && load(path, &error) != 0)
            report_failure(path, &error);
    }
    free(list);
}
