/* What a sample of a Python thread says, and how the event stream shows it. */
#pragma once

#include "base/util.h"
#include "record/thread_state.h"

/* A thread's samples are spans on a row of their own, whose tid is the thread's plus the offset.
 * Frames are named "function (file:line)". Innermost is a span for the state, such as "[running]".
 */
#define SAMPLE_CATEGORY "python_sample"
#define SAMPLE_ROW_OFFSET 20000000
/* The arguments of a state's span. */
#define SAMPLES_KEY "samples"
#define DISCARDED_KEY "discarded"
#define HOLDS_GIL_KEY "holds GIL"

/* Such as "waiting for a lock". */
const char *thread_state_text(enum thread_state state);
/* For programs: "running", "waiting_for_cpu", "waiting_for_gil" or "blocked". */
const char *thread_state_code(enum thread_state state);
/* From the name of a state's span. False if it is a frame's. */
bool thread_state_of_span(struct text name, enum thread_state *state);

struct code_place {
    struct text function;
    struct text file;
    int64_t line; /* 0 if it is not known */
};

/* From the name of a frame's span. A name of another form is taken for the function. */
struct code_place code_place_of_span(struct text name);
