/* A thread's equal samples in a row, until they become a record. */
#pragma once

#include "record/appender.h"
#include "stacks/threads.h"
#include "stacks/walker.h"

/* A zeroed one has no stack and no samples. */
struct sample_run {
    int64_t start_ns;
    int64_t count;
    int64_t discarded;
    enum thread_state state;
    unsigned flags; /* sample_flags */

    uint64_t stack_hash;
    ARRAY(struct sidetrace_arg) frames;
    struct buffer texts; /* of the frames that have no interned name */
    struct thread_name name;
    int64_t named_ns;
};

bool sample_run_has_stack(const struct sample_run *run, const struct python_stack *stack);
void sample_run_set_stack(struct sample_run *run, const struct python_stack *stack);
/* Makes a record that points into the run, and leaves the run its stack but no samples. False if it
 * had none. */
bool sample_run_end(struct sample_run *run, int tid, int64_t end_ns,
                    struct sidetrace_arg fields[SAMPLE_FIELDS], struct record_draft *draft);
void sample_run_free(struct sample_run *run);
