#include "children/shared_page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

#define PAGE_MAGIC "sidetrace page 4"
#define FILE_NAME "sidetrace-children"

/* Without `is_in_file`, the file only holds the slots' locks. */
static bool map_page(struct page_handle *handle, int fd, bool is_in_file)
{
    void *page = fd < 0 ? MAP_FAILED
                        : mmap(NULL, sizeof *handle->page, PROT_READ | PROT_WRITE,
                               is_in_file ? MAP_SHARED : MAP_SHARED | MAP_ANONYMOUS,
                               is_in_file ? fd : -1, 0);
    *handle = (struct page_handle){page != MAP_FAILED ? page : NULL, own_fd_keep(fd)};
    own_fd_share(handle->file);
    if (!handle->page)
        own_fd_close(&handle->file);
    return handle->page != NULL;
}

bool shared_page_create(struct page_handle *handle)
{
    int fd = memory_file_create(FILE_NAME, sizeof *handle->page);
    if (!map_page(handle, fd >= 0 ? fd : memory_file_create(FILE_NAME, 0), fd >= 0))
        return false;
    struct shared_page *page = handle->page;
    COPY_STRING(page->magic, PAGE_MAGIC);
    page->last_id = page->first_id = (hash_add((uint64_t)getpid(), monotonic_ns()) >> 16) + 1;
    page->posted.is_shared = page->replied.is_shared = true;
    return true;
}

bool shared_page_open(struct page_handle *handle, const char *path, uint64_t first_id)
{
    /* The process in the path may be long gone, and its numbers another's. */
    char target[64] = "";
    struct stat file;
    if (readlink(path, target, sizeof target - 1) < 0 ||
        !text_starts(text_of(target), "/memfd:" FILE_NAME) || stat(path, &file) != 0 ||
        file.st_size != sizeof *handle->page ||
        !map_page(handle, open(path, O_RDWR | O_CLOEXEC), true))
        return false;
    if (strncmp(handle->page->magic, PAGE_MAGIC, sizeof handle->page->magic) == 0 &&
        handle->page->first_id == first_id)
        return true;
    munmap(handle->page, sizeof *handle->page);
    handle->page = NULL;
    own_fd_close(&handle->file);
    return false;
}

uint64_t shared_page_new_id(struct shared_page *page)
{
    return atomic_fetch_add(&page->last_id, 1) + 1;
}

static struct flock lock_of(size_t index)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)index, .l_len = 1};
}

struct process_slot *shared_page_take_slot(const struct page_handle *handle, uint64_t id,
                                           const struct ancestry *ancestry)
{
    struct shared_page *page = handle->page;
    for (uint32_t index = 0; index < PAGE_SLOTS && own_fd_is_intact(handle->file); index++) {
        struct flock lock = lock_of(index);
        if (fcntl(handle->file.fd, F_SETLK, &lock) != 0)
            continue;
        struct process_slot *slot = &page->slots[index];
        atomic_store(&slot->id, 0);
        slot->ancestry = *ancestry;
        slot->pid = getpid();
        slot->state = SLOT_DORMANT;
        slot->is_instrumented = slot->trains = false;
        slot->posts_seen = slot->joined = slot->inquiries_seen = 0;
        slot->history_rate = 0;
        slot->follower_began_ns = slot->recorder_began_ns = 0;
        atomic_store(&slot->id, id);
        uint32_t used = atomic_load(&page->slots_used);
        while (used <= index && !atomic_compare_exchange_weak(&page->slots_used, &used, index + 1))
            continue;
        return slot;
    }
    return NULL;
}

struct process_slot *shared_page_find_slot(struct shared_page *page, uint64_t id)
{
    for (size_t index = 0, count = shared_page_slot_count(page); index < count; index++)
        if (atomic_load(&page->slots[index].id) == id)
            return &page->slots[index];
    return NULL;
}

int64_t shared_page_slot_holder(const struct page_handle *handle, const struct process_slot *slot)
{
    struct flock lock = lock_of((size_t)(slot - handle->page->slots));
    bool is_held = own_fd_is_intact(handle->file) && fcntl(handle->file.fd, F_GETLK, &lock) == 0 &&
                   lock.l_type != F_UNLCK;
    return is_held ? MAX(lock.l_pid, 0) : -1;
}

bool shared_page_slot_is_held(const struct page_handle *handle, const struct process_slot *slot)
{
    return shared_page_slot_holder(handle, slot) >= 0;
}

bool shared_page_claim(const struct page_handle *handle, _Atomic uint64_t *owner, uint64_t id)
{
    uint64_t before = atomic_load(owner);
    const struct process_slot *slot =
        before != 0 ? shared_page_find_slot(handle->page, before) : NULL;
    bool is_taken = before == id || (slot && shared_page_slot_is_held(handle, slot));
    return !is_taken && atomic_compare_exchange_strong(owner, &before, id);
}

bool shared_page_works_for(struct shared_page *page, const struct ancestry *ancestry, uint64_t id)
{
    size_t count = MIN(ancestry->count, MAX_GENERATIONS);
    size_t at = 0;
    while (at < count && ancestry->ids[at] != id)
        at++;
    for (size_t below = at + 1; below < count; below++) {
        const struct process_slot *slot = shared_page_find_slot(page, ancestry->ids[below]);
        if (slot && (atomic_load(&slot->state) == SLOT_RANK ||
                     (atomic_load(&slot->trains) && atomic_load(&slot->joined) == 0)))
            return false;
    }
    return at < count;
}

void shared_page_count_absent(struct shared_page *page, const struct ancestry *ancestry)
{
    for (size_t at = 0; page && at < PAGE_POSTS; at++)
        if (atomic_load(&page->posts[at].open) != 0 &&
            shared_page_works_for(page, ancestry, atomic_load(&page->posts[at].owner)))
            atomic_fetch_add(&page->posts[at].counts[COUNT_ABSENT], 1);
}
