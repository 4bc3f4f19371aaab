#include "children/parent_side.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/lock.h"
#include "timeline/reader.h"

#define START_TIMEOUT_NS SECOND
#define END_TIMEOUT_NS (5 * SECOND)
/* A child that dies rings no eventcount. */
#define LOOK_EVERY_NS (20 * MILLISECOND)

struct shared_page_handle own_shared_page = {.file = {-1, 0}};

/* Guards the board's request and `last_serial` among drains. No other lock is taken under it. */
static struct lock lock = LOCK_INIT(LOCK_LEAF);
static uint64_t last_serial;

bool children_exist(void)
{
    return own_shared_page.page && atomic_load(&own_shared_page.page->slots_used) > 0 &&
           shared_page_slot_is_held(&own_shared_page, 0, SHARED_PAGE_SLOTS);
}

/* Returns how many were still awaited at the deadline. */
static unsigned await_children(uint64_t serial, bool for_their_end, int64_t timeout_ns)
{
    struct shared_page *shared_page = own_shared_page.page;
    for (int64_t deadline_ns = monotonic_ns() + timeout_ns;;) {
        uint32_t seen = eventcount_read(&shared_page->replied);
        unsigned awaited = 0;
        for (size_t index = 0;
             index < MIN(atomic_load(&shared_page->slots_used), SHARED_PAGE_SLOTS); index++) {
            const struct process_slot *slot = &shared_page->slots[index];
            awaited += (for_their_end ? atomic_load(&slot->joined) == serial
                                      : atomic_load(&slot->answered) < serial) &&
                       shared_page_slot_is_held(&own_shared_page, index, 1);
        }
        int64_t look_ns = monotonic_ns() + LOOK_EVERY_NS;
        if (awaited == 0 ||
            !eventcount_wait(&shared_page->replied, seen, MIN(deadline_ns, look_ns)))
            return awaited;
    }
}

static void post(struct children *children, const struct sidetrace_request *request,
                 uint64_t activities)
{
    struct shared_page *shared_page = own_shared_page.page;
    HOLD(&lock);
    children->serial = ++last_serial;
    atomic_store(&shared_page->capture, 0);
    shared_page->request = *request;
    COPY_STRING(shared_page->directory, children->directory);
    atomic_store(&shared_page->absent, 0);
    atomic_store(&shared_page->activities, activities);
    atomic_store(&shared_page->capture, children->serial);
    eventcount_notify(&shared_page->posted);
}

void children_record(struct children *children, const struct sidetrace_request *request,
                     uint64_t activities, const char *journal)
{
    struct shared_page *shared_page = own_shared_page.page;
    if (shared_page && children->serial == 0 &&
        path_format(children->directory, "%s.children", journal) == 0) {
        post(children, request, activities);
        atomic_fetch_add(&shared_page->absent,
                         await_children(children->serial, false, START_TIMEOUT_NS));
    } else if (shared_page && atomic_load(&shared_page->capture) == children->serial &&
               atomic_exchange(&shared_page->activities, activities) != activities) {
        eventcount_notify(&shared_page->posted);
    }
}

void children_stop(const struct children *children)
{
    uint64_t serial = children->serial;
    if (serial != 0 && atomic_compare_exchange_strong(&own_shared_page.page->capture, &serial, 0))
        eventcount_notify(&own_shared_page.page->posted);
}

/* False if something that it recorded is missing. One that was killed gave what it had. */
static bool take_journal(const char *path, struct journal_writer *writer)
{
    struct trace_info info;
    int err = journal_read_info(path, &info);
    if (err)
        return err == -ENODATA;
    writer->dropped += info.report.dropped;
    if (info.report.events > 0 && !journal_add_child(writer, path))
        writer->dropped += info.report.events;
    return !info.report.reason[0] ||
           strstr("exit killed source_failed dropped", info.report.reason);
}

void children_collect(const struct children *children, struct journal_writer *writer,
                      struct sidetrace_source_report *result)
{
    if (children->serial == 0)
        return;
    unsigned troubled = atomic_load(&own_shared_page.page->absent);
    unsigned count = 0;
    children_stop(children);
    troubled += await_children(children->serial, true, END_TIMEOUT_NS);
    DIR *listing = opendir(children->directory);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (entry->d_name[0] == '.' ||
            path_format(path, "%s/%s", children->directory, entry->d_name) != 0)
            continue;
        count++;
        troubled += writer && !take_journal(path, writer);
        unlink(path);
    }
    if (listing) {
        closedir(listing);
        rmdir(children->directory);
    }
    if (count + troubled > 0)
        *result =
            (struct sidetrace_source_report){.name = "children", .status = SIDETRACE_STATUS_OK};
    if (troubled > 0) {
        result->status = SIDETRACE_STATUS_ERROR;
        COPY_STRING(result->reason, "incomplete");
        snprintf(result->message, sizeof result->message,
                 "%u child processes were stopped, had a capture of their own, or reached a limit.",
                 troubled);
    }
}
