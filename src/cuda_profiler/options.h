/* The options of `sidetrace run --cuda-profiler`, which reach the job in its environment. */
#pragma once

#include "base/error.h"
#include "sidetrace.h"

#define CUDA_PROFILER_LIBRARY "libsidetrace-cuda-profiler.so"
#define CUDA_PROFILER_OUTPUT "SIDETRACE_CUDA_PROFILER_OUTPUT"

struct cuda_profiler_option {
    const char *field; /* of a request */
    const char *flag;
    const char *variable;
};

/* It ends with an entry that has no field. */
extern const struct cuda_profiler_option cuda_profiler_options[];

/* Its output lies in the environment. */
int cuda_profiler_request(struct sidetrace_request *request, struct error *error);
