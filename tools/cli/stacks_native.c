#include "cli/stacks_native.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/stack_groups.h"
#include "cli/targets.h"
#include "unwind/unwinder.h"

struct copied_process {
    size_t rank; /* positions in the stacks, and in that rank's dump */
    size_t process;
    thread_copies threads;
    struct error error;
};

typedef ARRAY(struct copied_process) copy_list;

static void copy_rank(struct rank_stacks *stacks, size_t position, copy_list *copies)
{
    const struct found_process *rank = stacks[position].rank;
    struct stack_dump *dump = &stacks[position].dump;
    if (dump->processes.count == 0 && rank->is_visible)
        stack_dump_add_process(dump, rank->inner_pid, false);
    for (size_t at = 0; at < dump->processes.count; at++) {
        const struct dumped_process *process = &dump->processes.items[at];
        struct copied_process *copy = process->problem != DUMP_EXITED ? ARRAY_PUSH(copies) : NULL;
        if (!copy)
            continue;
        *copy = (struct copied_process){position, .process = at};
        /* The numbers that it has given would be other processes' here. */
        if (!rank->is_visible || rank->inner_pid != rank->status.process.pid || process->pid <= 0)
            error_set(&copy->error, -ESRCH, "it is in another pid namespace; run this there");
        else
            copy_threads((int)process->pid, &copy->threads, &copy->error);
    }
}

static struct dumped_thread *find_thread(const struct stack_dump *dump, int64_t pid, int64_t tid)
{
    for (size_t at = 0; at < dump->processes.count; at++) {
        const struct dumped_process *process = &dump->processes.items[at];
        for (size_t thread = 0; process->pid == pid && thread < process->threads.count; thread++)
            if (process->threads.items[thread].tid == tid)
                return &process->threads.items[thread];
    }
    return NULL;
}

/* Those inside the innermost run of the interpreter's loop, or 0 if that is not among them. */
static size_t count_callees(const frame_list *native)
{
    for (size_t at = 0; at < native->count; at++)
        if (text_starts(native->items[at].function, "_PyEval_EvalFrameDefault") ||
            text_starts(native->items[at].function, "_TAIL_CALL_"))
            return MAX(at, 1);
    return 0;
}

/* The two kinds of frame are not of one moment. They are joined only if the Python stack was the
 * same before the copy and, in `later`, after it. */
static void add_thread(struct unwinder *unwinder, const struct thread_copy *copy,
                       struct stack_dump *dump, struct dumped_process *process,
                       const struct stack_dump *later)
{
    struct dumped_thread *thread = find_thread(dump, process->pid, copy->tid);
    if (!thread && (thread = stack_dump_add_thread(dump, process))) {
        *thread = (struct dumped_thread){copy->tid,
                                         .state = copy->is_runnable ? THREAD_RUNS : THREAD_BLOCKED};
        COPY_STRING(thread->name, copy->name);
    }
    if (!thread)
        return;
    unwinder_add_frames(unwinder, copy, dump, &thread->native);
    const struct dumped_thread *again = find_thread(later, process->pid, copy->tid);
    if (thread->frames.count == 0)
        thread->native_callees = thread->native.count;
    else if (again && frames_are_equal(&thread->frames, &again->frames))
        thread->native_callees = count_callees(&thread->native);
}

/* One that all processes share, as a lack of rights is, is said once. */
static void note_problems(const copy_list *copies, const struct rank_stacks *stacks,
                          struct buffer *problems)
{
    bool are_alike = true;
    for (size_t at = 0; at < copies->count; at++)
        are_alike &= strcmp(copies->items[at].error.text, copies->items->error.text) == 0;
    for (size_t at = 0; at < (are_alike ? MIN(copies->count, 1) : copies->count); at++) {
        const struct copied_process *copy = &copies->items[at];
        const struct dumped_process *process =
            &stacks[copy->rank].dump.processes.items[copy->process];
        if (copy->error.code == 0)
            continue;
        if (!are_alike && process->is_worker)
            buffer_printf(problems, "worker %" PRId64 " of ", process->pid);
        if (!are_alike)
            buffer_printf(problems, "%s: ", process_label(stacks[copy->rank].rank).text);
        buffer_printf(problems, "%s\n", copy->error.text);
    }
}

void add_native_frames(process_list *ranks, struct rank_stacks *stacks, struct buffer *problems)
{
    struct error error = {0};
    struct unwinder unwinder = {.libdw = libdw_open(&error)};
    if (!unwinder.libdw) {
        buffer_printf(problems, "%s\n", error.text);
        return;
    }
    copy_list copies = {0};
    for (size_t at = 0; at < ranks->count; at++)
        copy_rank(stacks, at, &copies);
    struct rank_stacks *later = fetch_stacks(ranks);
    for (size_t at = 0; at < copies.count; at++) {
        struct copied_process *copy = &copies.items[at];
        struct stack_dump *dump = &stacks[copy->rank].dump;
        struct dumped_process *process = &dump->processes.items[copy->process];
        if (later && copy->threads.count > 0 &&
            unwinder_open(&unwinder, (int)process->pid, &copy->error) == 0)
            for (size_t thread = 0; thread < copy->threads.count; thread++)
                add_thread(&unwinder, &copy->threads.items[thread], dump, process,
                           &later[copy->rank].dump);
        if (!later || dump->failed)
            error_set(&copy->error, -ENOMEM, "out of memory");
        thread_copies_free(&copy->threads);
    }
    note_problems(&copies, stacks, problems);
    rank_stacks_free(later, ranks->count);
    free(copies.items);
    unwinder_free(&unwinder);
}
