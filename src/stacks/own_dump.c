#include "stacks/own_dump.h"

#include <unistd.h>

#include "capture/window.h"
#include "stacks/interpreter.h"

struct dumping {
    struct stack_dump *dump;
    struct dumped_process *process;
    int stepping_tid;
};

static void add_thread(void *context, const struct thread_stack *found)
{
    const struct dumping *dumping = context;
    struct dumped_thread *thread = stack_dump_add_thread(dumping->dump, dumping->process);
    if (!thread)
        return;
    *thread = (struct dumped_thread){.tid = found->tid,
                                     .state = found->state,
                                     .holds_gil = found->holds_gil,
                                     .is_stepping = found->tid == dumping->stepping_tid,
                                     .is_unreadable = !found->stack};
    COPY_STRING(thread->name, found->name.text);
    for (size_t at = found->stack ? found->stack->count : 0; at-- > 0;)
        stack_dump_add_frame(dumping->dump, &thread->frames,
                             python_frame_place(&found->stack->frames[at]));
}

void stack_dump_add_self(struct stack_dump *dump)
{
    struct dumping dumping = {dump, stack_dump_add_process(dump, getpid(), false),
                              window_step_status().tid};
    int err = dumping.process ? interpreter_visit_stacks(add_thread, &dumping) : -ENOMEM;
    dump->failed |= err == -ENOMEM;
    if (err == -ENODEV) {
        dumping.process->problem = DUMP_NO_PYTHON;
        COPY_STRING(dumping.process->message, interpreter_problem());
    }
}
