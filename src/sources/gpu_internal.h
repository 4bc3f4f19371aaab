/* What the vendor-neutral files share among themselves. */
#pragma once

#include "sources/gpu.h"

enum {
    GPU_LAUNCH_PLACES = 1 << 19,
    GPU_RECENT_GRAPHS = 4096,
    GPU_SHAPES = 4096,
    GPU_QUEUE_SIZE = 64
};
enum { GPU_MAX_ARGS = 12, SHAPE_WORDS = 7 };

/* See gpu_launches.c. The atomics order nothing. */
struct gpu_launches {
    _Atomic uint32_t entries[GPU_LAUNCH_PLACES];
    _Atomic uint64_t graphs[GPU_RECENT_GRAPHS]; /* the correlations of their launches, in order */
    _Atomic uint64_t graph_count;
    _Atomic uintptr_t graph_thread;   /* that launched the last */
    _Atomic bool graphs_may_overtake; /* several have, each with buffers of its own */
    /* Under the work lock. */
    uint64_t graphs_passed;
    struct graph_run {
        uint64_t correlation;
        uint32_t graph;
        uint64_t first_node;
        uint32_t entry;
    } run; /* the last whose correlation was not known */
};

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

/* This thread's calls are the source's, or the vendor's own on its behalf, so are not recorded. */
extern _Thread_local bool gpu_calls_are_ours;

int gpu_attach(struct gpu *gpu, struct sidetrace_source_call *call);
/* The pump's thread, given its gpu. It ends, after must_stop, by clearing is_pumping. */
void *gpu_run_pump(void *argument);
/* Puts the devices in the trace, unless they are there. */
void gpu_record_devices(struct gpu *gpu);

/* Before the vendor is attached. */
void gpu_gate_reset(struct gpu *gpu);
/* Around a launch or a copy. `enter` waits while the gate is closed; `leave` is true for the last.
 */
void gpu_gate_enter(struct gpu *gpu);
bool gpu_gate_leave(struct gpu *gpu);
/* Under the switch_lock. `close` keeps new threads out for that long, and is false, with the gate
 * open, if one is still inside. */
bool gpu_gate_close(struct gpu *gpu, int64_t patience_ns);
void gpu_gate_open(struct gpu *gpu);

enum gpu_untrace { UNTRACE_NEVER, UNTRACE_IF_POSTPONED, UNTRACE_WHEN_REPORTED, UNTRACE_NOW };

/* Switches on in the vendor what is wanted or being recorded, and switches off the rest. Returns
 * whether work is still traced that is no longer wanted. */
bool gpu_follow(struct gpu *gpu, enum gpu_untrace when);

void gpu_note_launch(struct gpu *gpu, const struct gpu_call *call, uint64_t activities,
                     bool is_before_window);
void gpu_stop_awaiting(struct gpu *gpu, uint64_t correlation);
void gpu_stop_awaiting_all(struct gpu *gpu);
/* The call's work is not to be kept after all. */
void gpu_reject_work(struct gpu *gpu, uint64_t correlation);
void gpu_forget_launches(struct gpu *gpu);
/* The awaited launches that no loss or other record accounts for. */
int64_t gpu_count_missing(struct gpu *gpu);

struct gpu_match {
    uint64_t activities; /* those that were being collected at its launch, or else at its start */
    bool is_linked;      /* to a call in the trace */
};

/* Inside a batch. The launch is no longer awaited. */
struct gpu_match gpu_match_work(struct gpu *gpu, const struct gpu_work *work, uint64_t activity);

/* The share of a processor's threads that the kernel can keep busy, from 0 to 1. */
double gpu_occupancy(const struct gpu_device *device, const struct gpu_kernel *kernel,
                     double blocks_per_processor);
