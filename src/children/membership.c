/* The variable holds, with commas between them: where this process and the first process have the
 * page, the launcher's tag, and the ids of this process's ancestors and its own. */
#include "children/membership.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/role.h"

enum { PATH_SIZE = 48 };

/* Guards what follows, until `is_ready` is set. */
static struct lock lock = LOCK_INIT(LOCK_MEMBERSHIP);
static struct membership self;
static char first_path[PATH_SIZE];
static bool is_exported;
static _Atomic bool is_ready; /* stored after `self` is complete; sequentially consistent */

/* The first and the nearest are the ones that capture. */
static void add_ancestor(struct ancestry *ancestry, uint64_t id)
{
    if (ancestry->count == MAX_GENERATIONS)
        memmove(&ancestry->ids[1], &ancestry->ids[2], (--ancestry->count - 1) * sizeof id);
    ancestry->ids[ancestry->count++] = id;
}

static bool find_page(const char *variable)
{
    char value[2 * PATH_SIZE + 17 * (MAX_GENERATIONS + 2)];
    COPY_STRING(value, variable);
    char *rest = value;
    const char *parents_path = strsep(&rest, ",");
    const char *path = strsep(&rest, ",");
    const char *tag = strsep(&rest, ",");
    struct ancestry ancestry = {0};
    while (rest)
        add_ancestor(&ancestry, strtoull(strsep(&rest, ","), NULL, 16));
    if (!path || !tag || ancestry.count == 0 ||
        !(shared_page_open(&self.handle, parents_path, ancestry.ids[0]) ||
          shared_page_open(&self.handle, path, ancestry.ids[0])))
        return false;
    COPY_STRING(first_path, path);
    self.ancestry = ancestry;
    self.id = shared_page_new_id(self.handle.page);
    role_note_parent(strtoull(tag, NULL, 16));
    return true;
}

static void take_slot(void)
{
    if (!self.handle.page || atomic_load(&is_ready))
        return;
    self.slot = shared_page_take_slot(&self.handle, self.id, &self.ancestry);
    atomic_store(&is_ready, true);
}

static void export_variable(void)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), self.handle.file.fd);
    if (!first_path[0])
        COPY_STRING(first_path, path);
    struct buffer value = {0};
    buffer_printf(&value, "%s,%s,%" PRIx64, path, first_path, process_launcher_tag());
    for (size_t at = 0; at < self.ancestry.count; at++)
        buffer_printf(&value, ",%" PRIx64, self.ancestry.ids[at]);
    buffer_printf(&value, ",%" PRIx64, self.id);
    if (buffer_string(&value))
        setenv(PARENT_VARIABLE, value.bytes, 1);
    buffer_free(&value);
}

void membership_establish(void)
{
    const char *choice = getenv("SIDETRACE_CHILDREN");
    const char *variable = secure_getenv(PARENT_VARIABLE);
    HOLD(&lock);
    if (is_exported || (!self.handle.page && choice && strcmp(choice, "0") == 0))
        return;
    if (!self.handle.page && !(variable && find_page(variable))) {
        if (!shared_page_create(&self.handle))
            return;
        self.id = self.handle.page->first_id;
    }
    take_slot();
    export_variable();
    is_exported = true;
}

const struct membership *membership_get(void)
{
    if (!atomic_load(&is_ready)) {
        HOLD(&lock);
        take_slot();
    }
    return atomic_load(&is_ready) ? &self : NULL;
}

const struct membership *membership_of_forked_child(void)
{
    return &self;
}

bool membership_become_child(void)
{
    lock_reset(&lock);
    atomic_store(&is_ready, false);
    is_exported = false;
    if (!self.handle.page)
        return false;
    add_ancestor(&self.ancestry, self.id);
    self.id = shared_page_new_id(self.handle.page);
    self.slot = NULL;
    return true;
}
