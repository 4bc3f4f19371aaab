/* Captures what lies between the job's cudaProfilerStart and cudaProfilerStop. */
#pragma once

#include "sidetrace.h"

/* For entry/entry.c, which finds it by name. A start waits until the capture records. */
SIDETRACE_API void sidetrace_private_cuda_profiler(bool is_start);
