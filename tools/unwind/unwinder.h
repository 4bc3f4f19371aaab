/* Turns copies of threads into named C frames. */
#pragma once

#include "model/stack_dump.h"
#include "unwind/libdw.h"
#include "unwind/thread_copy.h"

/* Set `libdw` and zero the rest. Names are kept from one process to the next, since finding one
 * reads a library's whole table of symbols. */
struct unwinder {
    const struct libdw *libdw;
    struct dwfl *dwfl;
    const struct thread_copy *thread;
    struct string_table names; /* also from a library and an offset to a position plus one */
    frame_list places;
};

/* Chooses the process of the threads that follow. */
int unwinder_open(struct unwinder *unwinder, int pid, struct error *error);
/* A frame has its source file and line where the library says them, and else the library's path. */
void unwinder_add_frames(struct unwinder *unwinder, const struct thread_copy *thread,
                         struct stack_dump *dump, frame_list *frames);
void unwinder_free(struct unwinder *unwinder);
