#include "children/shared_page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

static bool map_page(struct shared_page_handle *handle, int fd)
{
    struct stat file;
    void *page = fd >= 0 && fstat(fd, &file) == 0 && file.st_size == sizeof *handle->page
                     ? mmap(NULL, sizeof *handle->page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
    *handle = (struct shared_page_handle){page != MAP_FAILED ? page : NULL, own_fd_adopt(fd)};
    own_fd_share(handle->file);
    if (!handle->page)
        shared_page_close(handle);
    return handle->page != NULL;
}

bool shared_page_create(struct shared_page_handle *handle, int64_t rank)
{
    int fd = memfd_create("sidetrace-board", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, sizeof *handle->page) != 0) {
        close(fd);
        fd = -1;
    }
    if (!map_page(handle, fd))
        return false;
    COPY_STRING(handle->page->magic, SHARED_PAGE_MAGIC);
    handle->page->pid = getpid();
    handle->page->rank = rank;
    handle->page->posted.is_shared = handle->page->replied.is_shared = true;
    return true;
}

bool shared_page_open(struct shared_page_handle *handle, const char *place)
{
    /* The parent may be long gone, and its numbers another's. */
    char target[64] = "";
    if (readlink(place, target, sizeof target - 1) < 0 ||
        !text_starts(text_of(target), "/memfd:sidetrace-board"))
        return false;
    if (map_page(handle, open(place, O_RDWR | O_CLOEXEC)) &&
        strncmp(handle->page->magic, SHARED_PAGE_MAGIC, sizeof handle->page->magic) != 0)
        shared_page_close(handle);
    return handle->page != NULL;
}

void shared_page_close(struct shared_page_handle *handle)
{
    if (handle->page)
        munmap(handle->page, sizeof *handle->page);
    handle->page = NULL;
    own_fd_close(&handle->file);
}

static struct flock lock_of(size_t index)
{
    return (struct flock){
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)index, .l_len = 1};
}

struct process_slot *shared_page_take_slot(const struct shared_page_handle *handle)
{
    for (uint32_t index = 0; index < SHARED_PAGE_SLOTS && own_fd_is_intact(handle->file); index++) {
        struct flock lock = lock_of(index);
        if (fcntl(handle->file.fd, F_SETLK, &lock) != 0)
            continue;
        struct process_slot *slot = &handle->page->slots[index];
        atomic_store(&slot->joined, 0);
        atomic_store(&slot->answered, 0);
        uint32_t used = atomic_load(&handle->page->slots_used);
        while (used <= index &&
               !atomic_compare_exchange_weak(&handle->page->slots_used, &used, index + 1))
            continue;
        return slot;
    }
    return NULL;
}

bool shared_page_slot_is_held(const struct shared_page_handle *handle, size_t first, size_t count)
{
    struct flock lock = lock_of(first);
    lock.l_len = (off_t)count;
    return own_fd_is_intact(handle->file) && fcntl(handle->file.fd, F_GETLK, &lock) == 0 &&
           lock.l_type != F_UNLCK;
}
