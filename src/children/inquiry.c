#include "children/inquiry.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "base/files.h"
#include "children/membership.h"
#include "runtime/identity.h"

/* A worker that dies or is stopped notifies nobody. */
#define LOOK_EVERY_NS (20 * MILLISECOND)
enum { REMOVAL_ATTEMPTS = 3 };

struct worker {
    const struct process_slot *slot;
    uint64_t id;
    struct worker_reply reply;
};

typedef ARRAY(struct worker) worker_list;

const char *reply_state_text(enum reply_state state)
{
    static const char *const texts[] = {
        [REPLY_GIVEN] = "",
        [REPLY_DORMANT] = "it was forked and has recorded nothing, so it has no thread to answer",
        [REPLY_STOPPED] = "it is stopped",
        [REPLY_LATE] = "it did not answer within 2 s",
        [REPLY_EXITED] = "it has exited",
        [REPLY_NO_FILE] = "its answer could not be written to a file",
        [REPLY_NOT_ASKED] = "too many questions to the workers are open",
    };
    return texts[state];
}

static bool is_rank(const struct process_slot *slot)
{
    return atomic_load(&slot->trains) || atomic_load(&slot->state) == SLOT_RANK;
}

static int by_pid(const void *left, const void *right)
{
    return compare_integers(((const struct worker *)left)->reply.pid,
                            ((const struct worker *)right)->reply.pid);
}

/* The kernel's letter, or 0. */
static char state_of(int64_t pid)
{
    char path[48];
    char line[128];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
    read_small_file(path, line, sizeof line, NULL);
    const char *name_end = strrchr(line, ')');
    if (!name_end || !name_end[1])
        return '\0';
    return name_end[2];
}

/* False for one that is long gone. A dead child that this process has not waited for may be what it
 * is stuck on. */
static bool find_worker(const struct membership *self, const struct process_slot *slot,
                        struct worker_reply *reply)
{
    reply->pid = shared_page_slot_holder(&self->handle, slot);
    reply->state = atomic_load(&slot->state) == SLOT_DORMANT ? REPLY_DORMANT : REPLY_LATE;
    if (reply->pid >= 0)
        return true;
    reply->pid = atomic_load(&slot->pid);
    reply->state = REPLY_EXITED;
    return state_of(reply->pid) == 'Z' && parent_of(reply->pid) == getpid();
}

static void list_workers(const struct membership *self, worker_list *workers)
{
    struct shared_page *page = self->handle.page;
    for (size_t index = 0; index < shared_page_slot_count(page); index++) {
        const struct process_slot *slot = &page->slots[index];
        uint64_t id = atomic_load(&slot->id);
        if (slot == self->slot || id == 0 || is_rank(slot) ||
            !shared_page_works_for(page, &slot->ancestry, self->id))
            continue;
        struct worker_reply reply = {0};
        struct worker *worker = find_worker(self, slot, &reply) ? ARRAY_PUSH(workers) : NULL;
        if (worker)
            *worker = (struct worker){slot, id, reply};
    }
    if (workers->count > 1)
        qsort(workers->items, workers->count, sizeof *workers->items, by_pid);
}

static enum reply_state look_at(const struct membership *self, const struct worker *worker,
                                uint64_t inquiries_made)
{
    if (atomic_load(&worker->slot->id) != worker->id)
        return REPLY_EXITED;
    if (atomic_load(&worker->slot->inquiries_seen) >= inquiries_made)
        return REPLY_GIVEN;
    if (!shared_page_slot_is_held(&self->handle, worker->slot))
        return REPLY_EXITED;
    return state_of(worker->reply.pid) == 'T' ? REPLY_STOPPED : REPLY_LATE;
}

static void await_replies(const struct membership *self, const worker_list *workers,
                          uint64_t inquiries_made)
{
    struct eventcount *replied = &self->handle.page->replied;
    for (int64_t deadline_ns = monotonic_ns() + REPLY_TIMEOUT_NS;;) {
        uint32_t seen = eventcount_read(replied);
        bool is_owed = false;
        for (size_t at = 0; at < workers->count; at++) {
            struct worker *worker = &workers->items[at];
            if (worker->reply.state == REPLY_LATE)
                worker->reply.state = look_at(self, worker, inquiries_made);
            is_owed |= worker->reply.state == REPLY_LATE;
        }
        int64_t look_ns = monotonic_ns() + LOOK_EVERY_NS;
        if (!is_owed || monotonic_ns() >= deadline_ns)
            return;
        eventcount_wait(replied, seen, MIN(deadline_ns, look_ns));
    }
}

/* Returns what to say of the workers if it could not ask them, or else REPLY_GIVEN. */
static enum reply_state ask(const struct membership *self, const worker_list *workers,
                            struct question question, const char *directory)
{
    struct shared_page *page = self->handle.page;
    struct inquiry *inquiry = page->inquiries;
    while (inquiry < page->inquiries + PAGE_INQUIRIES &&
           !shared_page_claim(&self->handle, &inquiry->owner, self->id))
        inquiry++;
    if (inquiry == page->inquiries + PAGE_INQUIRIES)
        return REPLY_NOT_ASKED;
    atomic_store(&inquiry->open, 0);
    inquiry->question = question;
    COPY_STRING(inquiry->directory, directory);
    atomic_store(&inquiry->open, shared_page_new_id(page));
    uint64_t inquiries_made = atomic_fetch_add(&page->inquiries_made, 1) + 1;
    eventcount_notify(&page->posted);
    await_replies(self, workers, inquiries_made);
    atomic_store(&inquiry->open, 0);
    atomic_store(&inquiry->owner, 0);
    return REPLY_GIVEN;
}

/* A late worker may make its file meanwhile. */
static void remove_directory(const char *directory)
{
    for (int attempt = 0; rmdir(directory) != 0 && attempt < REMOVAL_ATTEMPTS; attempt++) {
        DIR *listing = opendir(directory);
        if (!listing)
            return;
        int fd = dirfd(listing);
        for (const struct dirent *entry; fd >= 0 && (entry = readdir(listing));)
            unlinkat(fd, entry->d_name, 0);
        closedir(listing);
    }
}

static void hand_over(const struct worker *worker, enum reply_state failure, const char *directory,
                      reply_visitor *visit, void *context)
{
    char path[PATH_MAX];
    struct worker_reply reply = worker->reply;
    if (failure != REPLY_GIVEN && reply.state == REPLY_LATE)
        reply.state = failure;
    if (reply.state == REPLY_GIVEN &&
        (path_format(path, REPLY_PATH_FORMAT, directory, worker->id) != 0 ||
         access(path, R_OK) != 0))
        reply.state = REPLY_NO_FILE;
    reply.path = reply.state == REPLY_GIVEN ? path : NULL;
    if (!is_rank(worker->slot)) /* the question has made it say what it is by now */
        visit(context, &reply);
}

void workers_ask(struct question question, const char *prefix, reply_visitor *visit, void *context)
{
    const struct membership *self = membership_get();
    worker_list workers = {0};
    if (self && self->slot)
        list_workers(self, &workers);
    if (workers.count == 0)
        return;
    char directory[PATH_MAX];
    bool has_directory = path_format(directory, "%s.workers-%" PRIx64, prefix,
                                     shared_page_new_id(self->handle.page)) == 0 &&
                         mkdir(directory, S_IRWXU) == 0;
    enum reply_state failure =
        has_directory ? ask(self, &workers, question, directory) : REPLY_NO_FILE;
    for (size_t at = 0; at < workers.count; at++)
        hand_over(&workers.items[at], failure, directory, visit, context);
    if (has_directory)
        remove_directory(directory);
    free(workers.items);
}

void workers_keep_samples(int64_t rate)
{
    const struct membership *self = membership_get();
    if (self && self->slot && atomic_exchange(&self->slot->history_rate, rate) != rate)
        eventcount_notify(&self->handle.page->posted);
}

bool workers_are_keeping_samples(void)
{
    const struct membership *self = membership_get();
    return self && self->slot && atomic_load(&self->slot->history_rate) > 0;
}
