#include "children/worker_dumps.h"

#include <fcntl.h>
#include <unistd.h>

#include "children/inquiry.h"

enum { READ_SIZE = 64 * KIB };

static bool read_file(const char *path, struct buffer *contents)
{
    struct own_fd file = own_fd_adopt(open(path, O_RDONLY | O_CLOEXEC));
    ssize_t got = -1;
    while (file.fd >= 0 && buffer_reserve(contents, READ_SIZE) &&
           (got = read(file.fd, contents->bytes + contents->length, READ_SIZE)) > 0)
        contents->length += (size_t)got;
    own_fd_close(&file);
    return got == 0;
}

static bool decode_file(struct stack_dump *dump, const char *path)
{
    struct buffer contents = {0};
    bool is_sound = read_file(path, &contents);
    struct text rest = buffer_text(&contents);
    for (const char *end; is_sound && (end = memchr(rest.bytes, '\n', rest.length));) {
        struct text line = {rest.bytes, (size_t)(end - rest.bytes)};
        is_sound = stack_dump_decode(dump, line, &(struct error){0}) == 0;
        rest = (struct text){end + 1, rest.length - line.length - 1};
    }
    buffer_free(&contents);
    return is_sound;
}

static void add_worker(void *context, const struct worker_reply *reply)
{
    struct stack_dump *dump = context;
    size_t position = dump->processes.count;
    bool is_read = reply->path && decode_file(dump, reply->path);
    bool is_added = dump->processes.count > position;
    struct dumped_process *process =
        is_added ? &dump->processes.items[position] : stack_dump_add_process(dump, 0, true);
    if (!process)
        return;
    process->pid = reply->pid; /* the worker may be in a namespace of its own */
    process->is_worker = true;
    if (is_read && is_added)
        return;
    process->problem = reply->state == REPLY_DORMANT  ? DUMP_DORMANT
                       : reply->state == REPLY_EXITED ? DUMP_EXITED
                                                      : DUMP_UNANSWERED;
    COPY_STRING(process->message,
                reply->path ? "its answer could not be read" : reply_state_text(reply->state));
}

void stack_dump_add_workers(struct stack_dump *dump, const char *prefix)
{
    workers_ask((struct question){.kind = QUESTION_STACKS}, prefix, add_worker, dump);
}
