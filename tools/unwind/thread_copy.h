/* Copies the registers and the stack of each thread of another process, with ptrace. One thread is
 * stopped at a time, and only for the copy; unwinding comes later. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { MAX_REGISTERS = 32 };

struct thread_copy {
    int tid;
    char name[16];
    bool is_runnable;
    uint64_t pc;
    uint64_t registers[MAX_REGISTERS]; /* by DWARF's numbers */
    unsigned register_count;
    uint64_t stack_address;
    struct buffer stack;
};

typedef ARRAY(struct thread_copy) thread_copies;

/* Leaves out sidetrace's own threads. `error` tells of the first that could not be copied. */
void copy_threads(int pid, thread_copies *copies, struct error *error);
void thread_copies_free(thread_copies *copies);
