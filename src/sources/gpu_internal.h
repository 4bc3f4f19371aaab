/* What the vendor-neutral files share among themselves. */
#pragma once

#include "sources/gpu.h"

enum { GPU_LAUNCH_PLACES = 1 << 19, GPU_SHAPES = 4096, GPU_QUEUE_SIZE = 64 };
enum { GPU_MAX_ARGS = 12, SHAPE_WORDS = 7 };

struct gpu_args {
    size_t count;
    struct sidetrace_arg items[GPU_MAX_ARGS];
};

/* Launches repeat, so a kernel's name and arguments are worked out once for each shape. */
struct gpu_shape {
    uint64_t key[SHAPE_WORDS];
    sidetrace_name name;
    sidetrace_packed_args *args; /* owned; without those of a graph */
};

/* Work on its way to the sink, which takes many items for one lock. Empty outside a batch. */
struct gpu_queue {
    size_t count;
    int64_t delivered; /* in this batch */
    struct sidetrace_device_work work[GPU_QUEUE_SIZE];
    struct gpu_args args[GPU_QUEUE_SIZE]; /* each item's own */
};

/* The names of arguments, interned before the first attach. */
enum gpu_key {
    KEY_CBID,
    KEY_CORRELATION,
    KEY_LAUNCH,
    KEY_CONTEXT,
    KEY_REGISTERS,
    KEY_SHARED_MEMORY,
    KEY_BLOCKS_PER_SM,
    KEY_WARPS_PER_SM,
    KEY_GRID,
    KEY_BLOCK,
    KEY_OCCUPANCY,
    KEY_GRAPH,
    KEY_GRAPH_NODE,
    KEY_BYTES,
    KEY_BANDWIDTH,
    GPU_KEYS
};

extern sidetrace_name gpu_keys[GPU_KEYS];
void gpu_intern_keys(void);
/* After that. The caller frees the result. NULL if the name is not a mangled one. */
char *gpu_demangle(const char *name);

/* This thread's calls are the source's, or the vendor's own on its behalf, so are not recorded. */
extern _Thread_local bool gpu_calls_are_ours;

int gpu_attach(struct gpu *gpu, struct sidetrace_source_call *call);
/* The pump's thread, given its gpu. It ends, after must_stop, by clearing is_pumping. */
void *gpu_run_pump(void *argument);
/* Puts the devices in the trace, unless they are there. */
void gpu_record_devices(struct gpu *gpu);

/* Switches on in the vendor what is wanted or being recorded, and switches off the rest. Work stays
 * traced unless `may_untrace`. Returns whether any is traced needlessly. */
bool gpu_follow(struct gpu *gpu, bool may_untrace);

/* The activities that were being collected at that call, or 0. The launch is no longer awaited. */
uint64_t gpu_settle_launch(struct gpu *gpu, uint64_t correlation);
void gpu_forget_launches(struct gpu *gpu);

/* The share of a processor's threads that the kernel can keep busy, from 0 to 1. */
double gpu_occupancy(const struct gpu_device *device, const struct gpu_kernel *kernel,
                     double blocks_per_processor);
