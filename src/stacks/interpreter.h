/* The Python interpreter of this process, as far as its stacks can be read. */
#pragma once

#include "stacks/threads.h"
#include "stacks/walker.h"

/* Keeps the layout if it leads to these frames of the calling thread, or else why it does not. */
void interpreter_adopt(const struct python_layout *layout, const char *python_version,
                       const struct code_place *innermost, size_t count);
/* NULL in a process without Python, or with one that cannot be read. */
const struct python_layout *interpreter_layout(void);
/* A sentence that says why that is NULL. */
const char *interpreter_problem(void);

struct thread_stack {
    int tid;
    struct thread_name name;
    enum thread_state state;
    bool holds_gil;
    const struct python_stack *stack; /* NULL if it changed too fast to be read */
};

typedef void thread_stack_visitor(void *context, const struct thread_stack *thread);

/* Visits each thread that runs Python, oldest first. 0, -ENOMEM, or -ENODEV without a layout. */
int interpreter_visit_stacks(thread_stack_visitor *visit, void *context);
