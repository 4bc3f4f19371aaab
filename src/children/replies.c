#include "children/replies.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/files.h"
#include "request/fields.h"
#include "runtime/role.h"
#include "stacks/history.h"
#include "stacks/own_dump.h"

static bool is_rank(void)
{
    return role_of(role_facts()) == PROCESS_RANK;
}

static int write_stacks(int fd)
{
    struct stack_dump dump = {0};
    struct buffer lines = {0};
    stack_dump_add_self(&dump);
    stack_dump_encode(&lines, &dump);
    int err = dump.failed || lines.failed ? -ENOMEM : write_all(fd, lines.bytes, lines.length);
    stack_dump_free(&dump);
    buffer_free(&lines);
    return err;
}

static void reply(const struct membership *self, struct inquiry *inquiry, uint64_t serial)
{
    char directory[PATH_MAX];
    char path[PATH_MAX];
    struct question question = inquiry->question;
    copy_text(directory, sizeof directory, (struct text){inquiry->directory, sizeof directory});
    if (atomic_load(&inquiry->open) != serial ||
        path_format(path, REPLY_PATH_FORMAT, directory, self->id) != 0)
        return;
    struct own_fd file = own_fd_adopt(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file.fd < 0)
        return;
    int err = question.kind == QUESTION_STACKS
                  ? write_stacks(file.fd)
                  : history_write(file, question.from_ns, question.until_ns);
    if (own_fd_close(&file) != 0 || err)
        unlink(path);
}

void replies_give(const struct membership *self, uint64_t answered[PAGE_INQUIRIES])
{
    struct shared_page *page = self->handle.page;
    uint64_t inquiries_made = atomic_load(&page->inquiries_made);
    for (size_t at = 0; at < PAGE_INQUIRIES; at++) {
        struct inquiry *inquiry = &page->inquiries[at];
        uint64_t serial = atomic_load(&inquiry->open);
        if (serial == 0 || serial == answered[at] || is_rank() ||
            !shared_page_works_for(page, &self->ancestry, atomic_load(&inquiry->owner)))
            continue;
        answered[at] = serial;
        reply(self, inquiry, serial);
    }
    if (atomic_exchange(&self->slot->inquiries_seen, inquiries_made) != inquiries_made)
        eventcount_notify(&page->replied);
}

bool replies_keep_samples(const struct membership *self)
{
    const struct page_handle *handle = &self->handle;
    int64_t rate = 0;
    for (size_t at = 0; at < self->ancestry.count; at++) {
        uint64_t id = self->ancestry.ids[at];
        const struct process_slot *above = shared_page_find_slot(handle->page, id);
        int64_t wanted = above ? atomic_load(&above->history_rate) : 0;
        if (wanted > rate && shared_page_works_for(handle->page, &self->ancestry, id) &&
            shared_page_slot_is_held(handle, above) && !is_rank())
            rate = MIN(wanted, MAX_SAMPLE_RATE);
    }
    history_set_rate(rate);
    return rate > 0;
}
