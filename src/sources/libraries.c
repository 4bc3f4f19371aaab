#include "sources/libraries.h"

#include <dlfcn.h>
#include <link.h>

#include "base/safe_read.h"
#include "runtime/lock.h"

/* A list that is being changed could lead in a circle. */
enum { MAX_LIBRARIES = 65536 };

/* Not dl_iterate_phdr. A thread may hold its lock while it waits for the GIL, as threadpoolctl
 * does, and a fork leaves that lock held in the child. */
bool library_is_loaded(const char *prefix, char *path)
{
    struct link_map entry = {.l_next = _r_debug.r_map};
    for (int seen = 0; entry.l_next && seen < MAX_LIBRARIES; seen++) {
        char name[PATH_MAX];
        if (safe_read(&entry, (uintptr_t)entry.l_next, sizeof entry) != sizeof entry)
            return false;
        name[safe_read(name, (uintptr_t)entry.l_name, sizeof name - 1)] = '\0';
        const char *slash = strrchr(name, '/');
        if (!text_starts(text_of(slash ? slash + 1 : name), prefix))
            continue;
        if (path)
            copy_text(path, PATH_MAX, text_of(name));
        return true;
    }
    return false;
}

void *library_loaded(const char *prefix)
{
    lock_check_order(LOCK_DYNAMIC_LOADER);
    char path[PATH_MAX];
    return library_is_loaded(prefix, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

const char *library_bind(void *library, const struct library_symbol *symbols, size_t count)
{
    for (const struct library_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
        void *function = dlsym(library, symbol->name);
        if (!function)
            return symbol->name;
        memcpy(symbol->address, (void *)&function, sizeof function);
    }
    return NULL;
}
