#include "stacks/interpreter.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/safe_read.h"

enum { ATTEMPTS = 8 };

/* Each is written once, before the sequentially consistent store of its pointer. */
static struct python_layout adopted;
static char problem[256];
static const struct python_layout *_Atomic shared_layout;
static const char *_Atomic shared_problem = "This process has no Python that has loaded sidetrace.";

const struct python_layout *interpreter_layout(void)
{
    return atomic_load(&shared_layout);
}

const char *interpreter_problem(void)
{
    return atomic_load(&shared_problem);
}

struct listing {
    struct walker walker;
    struct python_stack stack;
    ARRAY(struct python_thread) threads;
};

static void add_thread(void *context, const struct python_thread *thread)
{
    struct python_thread *added = ARRAY_PUSH(&((struct listing *)context)->threads);
    if (added)
        *added = *thread;
}

/* A thread that may run, and yet used no time while /proc was read, has no CPU. */
static enum thread_state state_now(const struct python_layout *layout, int tid)
{
    int64_t cpu_ns = thread_cpu_ns(tid);
    enum thread_state state;
    bool is_known = thread_read_state(layout, tid, &state);
    if (is_known && state != THREAD_RUNS)
        return state;
    nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL); /* it may need this CPU */
    return thread_cpu_ns(tid) != cpu_ns ? THREAD_RUNS
           : is_known                   ? THREAD_AWAITS_CPU
                                        : THREAD_BLOCKED;
}

static int visit_stacks(const struct python_layout *layout, int only_tid,
                        thread_stack_visitor *visit, void *context)
{
    struct listing *listing = calloc(1, sizeof *listing);
    if (!listing)
        return -ENOMEM;
    struct walker *walker = &listing->walker;
    walker->layout = layout;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        listing->threads.count = 0;
        if (walker_list_threads(walker, add_thread, listing))
            break;
    }
    uintptr_t gil_holder = walker_look(walker).gil_holder;
    for (size_t at = listing->threads.count; at-- > 0;) {
        struct python_thread *thread = &listing->threads.items[at];
        if (only_tid != 0 && thread->tid != only_tid)
            continue;
        struct thread_stack found = {thread->tid, .holds_gil = thread->state == gil_holder};
        for (int attempt = 0; attempt < ATTEMPTS && !found.stack; attempt++)
            if (walker_read_stack(walker, thread, &listing->stack, monotonic_ns()))
                found.stack = &listing->stack;
        if (only_tid == 0) {
            found.name = thread_name_of(thread->tid);
            found.state = state_now(layout, thread->tid);
        }
        if (found.stack ? found.stack->count > 0 : thread_cpu_ns(thread->tid) >= 0)
            visit(context, &found);
        python_thread_free(thread);
    }
    walker_free(walker);
    free(listing->threads.items);
    free(listing);
    return 0;
}

int interpreter_visit_stacks(thread_stack_visitor *visit, void *context)
{
    const struct python_layout *layout = interpreter_layout();
    return layout ? visit_stacks(layout, 0, visit, context) : -ENODEV;
}

struct self_test {
    const struct code_place *innermost;
    size_t count;
    bool has_passed;
};

static void compare_frames(void *context, const struct thread_stack *thread)
{
    struct self_test *test = context;
    const struct python_stack *stack = thread->stack;
    test->has_passed = stack && stack->count >= test->count;
    for (size_t at = 0; test->has_passed && at < test->count; at++) {
        struct code_place found = python_frame_place(&stack->frames[stack->count - 1 - at]);
        test->has_passed = found.line == test->innermost[at].line &&
                           text_equals(found.function, test->innermost[at].function);
    }
}

void interpreter_adopt(const struct python_layout *layout, const char *python_version,
                       const struct code_place *innermost, size_t count)
{
    struct self_test test = {innermost, count, false};
    if (layout)
        visit_stacks(layout, (int)syscall(SYS_gettid), compare_frames, &test);
    if (test.has_passed) {
        adopted = *layout;
        atomic_store(&shared_layout, &adopted);
        return;
    }
    char byte;
    if (safe_read(&byte, (uintptr_t)problem, 1) == 0)
        COPY_STRING(problem, "Python's stacks cannot be read: this sandbox refuses both "
                             "process_vm_readv and /proc/self/mem.");
    else
        snprintf(problem, sizeof problem, "The stacks of Python %.32s cannot be read: %s.",
                 python_version,
                 layout ? "its layout is not the one that sidetrace was compiled for. Reinstall "
                          "sidetrace with this Python"
                        : "sidetrace knows the layouts of CPython 3.10 to 3.14");
    atomic_store(&shared_problem, problem);
}
