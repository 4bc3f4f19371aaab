/* The Python stacks of a rank and its workers at one moment, and their lines of JSON. */
#pragma once

#include "base/error.h"
#include "base/string_table.h"
#include "model/samples.h"

/* Innermost first. The texts are the dump's. */
typedef ARRAY(struct code_place) frame_list;

struct dumped_thread {
    int64_t tid;
    char name[64];
    enum thread_state state;
    bool holds_gil;
    bool is_stepping;   /* it ended the last step */
    bool is_unreadable; /* its stack changed too fast */
    frame_list frames;

    /* Only the command fills these in. */
    frame_list native;
    size_t native_callees; /* how many of those the innermost Python frame is known to be in */
};

enum dump_problem {
    DUMP_IS_WHOLE,
    DUMP_NO_PYTHON, /* none that can be read */
    DUMP_DORMANT,
    DUMP_EXITED,
    DUMP_UNANSWERED,
    DUMP_PROBLEMS,
};

struct dumped_process {
    int64_t pid;
    bool is_worker; /* of the process that was asked */
    enum dump_problem problem;
    char message[256];
    ARRAY(struct dumped_thread) threads;
};

/* A zeroed one is empty. Running out of memory sets `failed`. */
struct stack_dump {
    ARRAY(struct dumped_process) processes;
    struct string_table strings;
    size_t size; /* of the threads and frames */
    bool failed;
};

/* Both are NULL without memory, and last until the next of their kind is added. */
struct dumped_process *stack_dump_add_process(struct stack_dump *dump, int64_t pid, bool is_worker);
struct dumped_thread *stack_dump_add_thread(struct stack_dump *dump,
                                            struct dumped_process *process);
/* Copies the texts. */
void stack_dump_add_frame(struct stack_dump *dump, frame_list *frames, struct code_place place);
void stack_dump_free(struct stack_dump *dump);

/* A line for each process, and after it one for each of its threads. Each fits in a message. */
void stack_dump_encode(struct buffer *out, const struct stack_dump *dump);
/* Adds what one such line says. 0, -EPROTO or -ENOMEM. */
int stack_dump_decode(struct stack_dump *dump, struct text line, struct error *error);
