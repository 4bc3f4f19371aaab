#include "runtime/memory_limit.h"

#include <limits.h>
#include <stdlib.h>

#include "base/files.h"

struct cgroup_files {
    const char *marker; /* in /proc/self/cgroup, before the path */
    const char *root;
    const char *limit;
    const char *used;
    const char *cache; /* in memory.stat */
};

static int64_t number_after(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? MAX(strtoll(found + strlen(key), NULL, 10), 0) : 0;
}

static int64_t number_in(const char *directory, const char *name, const char *key)
{
    char path[PATH_MAX];
    char text[4 * KIB];
    return path_format(path, "%s/%s", directory, name) == 0 &&
                   read_small_file(path, text, sizeof text, NULL) == 0
               ? number_after(text, key)
               : 0;
}

/* A container may show its own cgroup at the root, so the path need not exist. */
static void narrow(struct memory_limit *nearest, const char *cgroups,
                   const struct cgroup_files *files, int64_t machine)
{
    char directory[PATH_MAX];
    const char *own = strstr(cgroups, files->marker);
    own = own ? own + strlen(files->marker) : NULL;
    if (!own || path_format(directory, "%s%.*s", files->root, (int)strcspn(own, "\n"), own) != 0)
        return;
    for (; strlen(directory) >= strlen(files->root); *strrchr(directory, '/') = '\0') {
        int64_t limit = number_in(directory, files->limit, "");
        if (limit == 0 || limit >= machine)
            continue;
        int64_t used = MAX(number_in(directory, files->used, "") -
                               number_in(directory, "memory.stat", files->cache),
                           0);
        if (nearest->limit == machine || limit - used < nearest->limit - nearest->used)
            *nearest = (struct memory_limit){limit, used};
    }
}

struct memory_limit memory_limit_read(void)
{
    static const struct cgroup_files versions[] = {
        {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
         "\ntotal_inactive_file "},
        {"\n0::", "/sys/fs/cgroup", "memory.max", "memory.current", "\ninactive_file "}};
    char text[4 * KIB] = "";
    read_small_file("/proc/meminfo", text, sizeof text, NULL);
    int64_t machine = number_after(text, "MemTotal:") * KIB;
    struct memory_limit nearest = {machine, machine - number_after(text, "MemAvailable:") * KIB};
    text[0] = '\n';
    if (read_small_file("/proc/self/cgroup", text + 1, sizeof text - 1, NULL) == 0)
        for (size_t at = 0; at < COUNT_OF(versions); at++)
            narrow(&nearest, text, &versions[at], machine);
    return nearest;
}
