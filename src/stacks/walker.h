/* Reads Python's threads and their stacks while they run, without the GIL.
 *
 * A thread may change or free anything in the midst of a walk. So each value is hostile input, and
 * a stack that does not hold together is discarded. */
#pragma once

#include "stacks/chain.h"
#include "stacks/code_cache.h"

/* A deeper stack keeps both its ends, and a frame without code stands for the rest. */
enum { MAX_FRAMES = 240 };
#define LEFT_OUT_FUNCTION "(frames left out)"

struct python_frame {
    struct code *code;
    int64_t line;
};

struct python_stack {
    size_t count;
    struct python_frame frames[MAX_FRAMES]; /* outermost first */
};

/* Set the layout and zero the rest. */
struct walker {
    const struct python_layout *layout;
    struct code_cache codes;
    struct chain_reader reader;
};

struct interpreter_view {
    uintptr_t newest_thread;
    uintptr_t gil_holder; /* a thread's `state`, or 0 */
};

struct interpreter_view walker_look(const struct walker *walker);

typedef void python_thread_visitor(void *context, const struct python_thread *thread);
/* Newest first. A thread that starts or ends meanwhile can hide older ones; then it gives false. */
bool walker_list_threads(struct walker *walker, python_thread_visitor *visit, void *context);

/* False if the stack was torn in several attempts, or the thread is gone. A thread that runs no
 * Python has no frames. The frames last until the next walk. */
bool walker_read_stack(struct walker *walker, struct python_thread *thread,
                       struct python_stack *stack, int64_t now_ns);
struct code_place python_frame_place(const struct python_frame *frame);

void python_thread_free(struct python_thread *thread);
void walker_free(struct walker *walker);
