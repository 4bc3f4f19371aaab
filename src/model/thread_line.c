#include "model/thread_line.h"

#include <inttypes.h>

#include "model/code_origin.h"

size_t own_frame_count(const frame_list *frames)
{
    for (size_t at = 1; at < frames->count; at++)
        if (text_is(frames->items[at - 1].function, "_bootstrap") &&
            text_contains(frames->items[at].file, "/popen_fork.py"))
            return at;
    return frames->count;
}

bool frame_is_users(const struct code_place *frames, size_t at)
{
    size_t caller = at; /* of the first frame that is not part of an import */
    while (caller > 0 && text_starts(frames[caller - 1].file, "<frozen importlib"))
        caller--;
    bool is_spawning = caller > 0 && text_is(frames[at].file, "<string>") &&
                       text_contains(frames[caller - 1].file, "/multiprocessing/");
    return file_is_users(frames[at].file) && !is_spawning;
}

struct thread_line thread_line_of(const struct dumped_thread *thread)
{
    const struct code_place *frames = thread->frames.items;
    for (size_t at = 0, count = own_frame_count(&thread->frames); at < count; at++)
        if (frame_is_users(frames, at))
            return (struct thread_line){&frames[at], at > 0 ? &frames[at - 1] : NULL};
    return (struct thread_line){0};
}

static void add_file_and_line(struct buffer *out, const struct code_place *place)
{
    const char *slash = memrchr(place->file.bytes, '/', place->file.length);
    const char *name = slash ? slash + 1 : place->file.bytes;
    buffer_add(out, name, place->file.length - (size_t)(name - place->file.bytes));
    buffer_printf(out, ":%" PRId64, place->line);
}

static void add_library_frame(struct buffer *out, const char *verb, const struct code_place *place)
{
    buffer_add_string(out, verb);
    buffer_add(out, place->function.bytes, place->function.length);
    buffer_add_string(out, " (");
    add_file_and_line(out, place);
    buffer_add_string(out, "), ");
}

void thread_line_add_text(struct buffer *out, const struct dumped_thread *thread)
{
    struct thread_line line = thread_line_of(thread);
    if (line.users) {
        buffer_add_string(out, "at ");
        add_file_and_line(out, line.users);
        buffer_add_string(out, " in ");
        buffer_add(out, line.users->function.bytes, line.users->function.length);
        buffer_add_string(out, ", ");
    } else if (thread->frames.count > 0) {
        add_library_frame(out, "in ", thread->frames.items);
    }
    if (line.calls)
        add_library_frame(out, "calling ", line.calls);
    buffer_add_string(out, thread_state_text(thread->state));
    buffer_add_string(out, thread->holds_gil ? ", holding the GIL" : "");
}

const struct dumped_thread *leading_thread(const struct dumped_process *process)
{
    for (size_t at = 0; at < process->threads.count; at++)
        if (process->threads.items[at].is_stepping)
            return &process->threads.items[at];
    return process->threads.count > 0 ? process->threads.items : NULL;
}
