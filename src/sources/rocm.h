/* What AMD's two tracing APIs share. rocm.c chooses one of them for the life of the process. */
#pragma once

#include "sources/gpu.h"

#define ROCM_HSA "libhsa-runtime64.so"
#define ROCM_ROCTRACER "libroctracer64.so"
#define ROCM_ROCPROFILER "librocprofiler-sdk.so"

/* Both APIs record these together. */
#define ROCM_WORK (SIDETRACE_KERNEL | SIDETRACE_GPU_MEMCPY | SIDETRACE_GPU_MEMSET)
/* Of each half of either API's double buffer. Neither can be freed safely or resized. */
#define ROCM_BUFFER_SIZE (256 * KIB)
#define ROCM_MAX_FUNCTIONS 1024
#define ROCM_UNKNOWN_KERNEL "<unknown kernel>"

/* AMD often gives a grid in threads, and its last block may be partial. */
static inline uint32_t rocm_blocks(uint32_t threads, uint32_t block)
{
    return block ? threads / block + (threads % block != 0) : 0;
}

/* ---- The two APIs. rocm.c answers `use` and `may_hold_work` for both. ---- */

extern const struct gpu_vendor roctracer_vendor, rocprofiler_vendor;

/* The job's own, or else the one that goes with its HIP. If false, it explains. */
bool roctracer_load(struct sidetrace_source_call *call);
/* Whether the SDK took this library as a tool when it started. */
bool rocprofiler_has_tool(void);
/* Without a tool: whether the SDK has started all the same. If so, it explains. */
bool rocprofiler_explain_start(struct sidetrace_source_call *call);

/* ---- rocm/pending_work.c ---- */

bool rocm_may_hold_work(int64_t queued_by_ns);

/* ---- rocm/runtime.c ---- */

enum gpu_use rocm_use(void);
/* Once the runtime is in use, and before any tracing. */
void rocm_learn_devices(void);
/* Inside a batch. */
void rocm_add_devices(void);
/* HIP's index for a node of the kernel driver's topology, which is how both APIs name devices. */
uint32_t rocm_device_of(uint32_t node);

/* ---- rocm/records.c ---- */

struct rocm_function {
    sidetrace_name name;
    enum gpu_role role;
};

struct rocm_function rocm_function_named(const char *name);
struct gpu_call rocm_call(struct rocm_function function, uint32_t id, uint64_t correlation);

enum rocm_transfer {
    ROCM_HOST_TO_HOST,
    ROCM_HOST_TO_DEVICE,
    ROCM_DEVICE_TO_HOST,
    ROCM_DEVICE_TO_DEVICE,
    ROCM_OTHER_COPY,
    ROCM_SET,
};

/* gpu_begin_batch, and a look at the API's clock. `read_clock` gives 0 if it fails. */
bool rocm_begin_batch(uint64_t (*read_clock)(void));
/* These two are for use inside a batch. The times are on the API's clock. */
struct gpu_work rocm_work(uint64_t correlation, uint64_t start, uint64_t end, uint32_t node,
                          uint64_t queue);
void rocm_add_transfer(const struct gpu_work *work, enum rocm_transfer transfer, int64_t bytes);
