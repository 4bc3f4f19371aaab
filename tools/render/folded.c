#include "render/folded.h"

#include <inttypes.h>

#include "base/escape.h"

/* The format has no escape for its separator. */
static void add_name(struct buffer *out, struct text name)
{
    size_t start = out->length;
    terminal_add_text(out, name);
    for (size_t at = start; at < out->length; at++)
        if (out->bytes[at] == ';')
            out->bytes[at] = ',';
}

static void add_thread(struct buffer *out, const struct threads *threads, const struct frame *root)
{
    for (size_t at = 0; at < threads->all.count; at++)
        if (threads->all.items[at].root == root && threads->all.items[at].is_in_child)
            buffer_printf(out, "process %" PRId64 ";", threads->all.items[at].pid);
    add_name(out, *root->name);
}

void folded_add(struct buffer *out, const struct threads *threads)
{
    ARRAY(const struct frame *) stack = {0};
    for (size_t at = 0; at < threads->frames.frames.count; at++) {
        const struct frame *frame = threads->frames.frames.items[at];
        int64_t microseconds = saturating_add(frame->self_ns, MICROSECOND / 2) / MICROSECOND;
        if (microseconds == 0)
            continue;
        for (; frame->caller; frame = frame->caller) {
            if (ARRAY_PUSH(&stack))
                stack.items[stack.count - 1] = frame;
            else
                out->failed = true;
        }
        add_thread(out, threads, frame);
        for (; stack.count > 0; stack.count--) {
            buffer_add_byte(out, ';');
            add_name(out, *stack.items[stack.count - 1]->name);
        }
        buffer_printf(out, " %" PRId64 "\n", microseconds);
    }
    free((void *)stack.items);
}
