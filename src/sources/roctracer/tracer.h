/* roctracer's library, and what the files of this directory ask of each other. */
#pragma once

#define __HIP_PLATFORM_AMD__
#include <roctracer/roctracer_hip.h>

#include "sources/libraries.h"
#include "sources/rocm.h"

#define ROCTRACER_FUNCTIONS(X)           \
    X(roctracer_default_pool)            \
    X(roctracer_disable_op_activity)     \
    X(roctracer_disable_op_callback)     \
    X(roctracer_enable_op_activity_expl) \
    X(roctracer_enable_op_callback)      \
    X(roctracer_flush_activity_expl)     \
    X(roctracer_get_timestamp)           \
    X(roctracer_next_record)             \
    X(roctracer_op_string)               \
    X(roctracer_open_pool_expl)

extern struct roctracer {
    ROCTRACER_FUNCTIONS(LIBRARY_MEMBER)
} roctracer;

/* Notes a launch's grid, block and shared memory, which its record will lack. It takes no lock. */
void shapes_note(uint32_t function, const hip_api_data_t *call);
/* Fills them in, unless they were not noted or have been overwritten. */
void shapes_recall(uint64_t correlation, struct gpu_kernel *kernel);

/* The pool's callback. */
void roctracer_read_buffer(const char *begin, const char *end, void *context);
