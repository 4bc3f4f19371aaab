/* What every GPU source does alike. A vendor supplies the calls into its library, and reports API
 * calls and finished work.
 *
 * API calls are recorded on the job's threads as they happen. Work is kept if the call that
 * launched it was made while its activity was being collected. So windows and toggles are exact
 * whatever the device's clock says, and however late the work is reported. Work from before the
 * window, or whose launch was not seen, is kept if it ran at such a time. */
#pragma once

#include "base/eventcount.h"
#include "base/string_table.h"
#include "record/record.h"
#include "runtime/lock.h"
#include "sidetrace_source.h"

#define GPU_CALLS (SIDETRACE_CUDA_RUNTIME | SIDETRACE_CUDA_DRIVER)
#define GPU_WORK \
    (SIDETRACE_KERNEL | SIDETRACE_GPU_MEMCPY | SIDETRACE_GPU_MEMSET | SIDETRACE_CUDA_SYNC)
#define GPU_MAX_DEVICES RECORD_MAX_DEVICES

#define ROCM_HIP "libamdhip64.so"

enum gpu_watch {
    WATCH_NOTHING,
    WATCH_LAUNCHES, /* the roles from ROLE_QUEUES up: to resume on the first, and to reject work */
    WATCH_ALL,      /* every role but ROLE_IGNORED */
};

enum gpu_use {
    USE_NONE,       /* the job has not initialised the driver */
    USE_NO_WORK,    /* it has, but cannot have launched anything yet */
    USE_MAYBE_WORK, /* it may have */
};

/* Only `watch` and `trace` can run on a job's thread, from inside its callbacks. They never run
 * together with each other, but may with `collect`. None may synchronise or initialise a device.
 * Those that return int give 0 or a negative errno, and explain a failure with gpu_explain. */
struct gpu_vendor {
    enum gpu_use (*use)(void);
    /* Once for each capture, when the driver is in use. After a failure nothing else is called. */
    int (*attach)(struct sidetrace_source_call *call);
    int (*watch)(enum gpu_watch calls, struct sidetrace_source_call *call);
    /* Traces these of GPU_WORK and SIDETRACE_OVERHEAD, and no others. */
    int (*trace)(uint64_t activities, struct sidetrace_source_call *call);
    /* Passes on finished work; with `is_last`, all that there is. */
    void (*collect)(bool is_last);
    /* Whether work that was queued by that time may yet be reported. It must not wait. */
    bool (*may_hold_work)(int64_t queued_by_ns);
    /* If something has to stay attached, it remarks on that. */
    void (*detach)(struct sidetrace_source_call *call);
};

/* Kineto's deviceProperties. 0 is not known. */
struct gpu_device {
    char name[256];
    int64_t memory;
    int major, minor;
    int processors;
    int warp_size;
    int threads_per_block, threads_per_processor;
    int registers_per_block, registers_per_processor;
    int shared_per_block, shared_per_block_optin, shared_per_processor, shared_reserved_per_block;
    int blocks_per_processor;
    bool knows_occupancy; /* it allots registers and shared memory as NVIDIA's devices do */
};

struct gpu_memory {
    char *bytes; /* aligned to 16; NULL if the buffer has no such room left */
    size_t size;
};

struct gpu {
    /* Fixed. */
    const char *name;
    const char *title;
    const char *runtime;             /* how the file name of the library that a job loads begins */
    const char *device_files[3];     /* one exists if the machine has such a GPU */
    const struct gpu_vendor *vendor; /* NULL if this build lacks the vendor's headers */
    bool has_device_file;
    int64_t timeout_ns; /* for work that is still running at the window's end */
    bool is_inherited;  /* the process was forked from one that had attached */
    const char *advice; /* on launches that gave no record; a vendor may change it as it attaches */

    /* Guards the vendor's `watch` and `trace`, and the seven members after it. The vendor's own
     * locks come after it, so its buffer callbacks must not take it. */
    struct lock switch_lock;
    enum gpu_watch watching;
    _Atomic uint64_t traced; /* a launch reads it without the lock, which orders nothing */
    uint64_t wanted_work;
    int64_t unwanted_since_ns; /* when some of that last ceased to be wanted */
    /* Since when untracing has waited for the gate, or 0. A call's exit reads it without the lock;
     * if that misses it, the pump tries again. */
    _Atomic int64_t postponed_ns;
    bool has_cut_work; /* it was untraced while wanted work may still have been running */
    struct sidetrace_source_call failure; /* the first */

    /* For the job's threads. Sequentially consistent; see gpu_follow. */
    _Atomic uint32_t epoch;      /* the capture's, while attached; else 0 */
    _Atomic uint64_t resumed;    /* the activities for which nothing is left to switch on */
    _Atomic uint32_t generation; /* grows with each change of `watching`, which loses exits */
    _Atomic uint64_t gate;       /* see gpu_gate.c */
    struct eventcount gate_opened;

    /* Counts, which order nothing. */
    _Atomic int64_t awaited;        /* launches whose work has not come */
    _Atomic int64_t unawaited;      /* the same, of those whose work is not wanted */
    _Atomic int64_t mismatched;     /* kernels that came under another number than their launch's */
    _Atomic int64_t vendor_dropped; /* see gpu_count_dropped */
    _Atomic int64_t untimed;
    _Atomic int64_t delivered;
    _Atomic int64_t unlinked;      /* work that was kept without a launch */
    _Atomic int graph_captures;    /* under way; their launches do not run */
    _Atomic bool has_collected;    /* a call has come inside the window */
    _Atomic bool must_untrace;     /* from a vendor that cannot go on without memory */
    _Atomic bool has_hidden_work;  /* from one whose last records ended at an unfinished one */
    struct gpu_launches *launches; /* fixed from the first attach */

    /* Guards the members after it, while work is added. The sink's lock comes after it. */
    struct lock work_lock;
    sidetrace_sink *sink; /* NULL outside a capture */
    struct map names;     /* from the address of a kernel's mangled name to its interned name */
    struct string_table mangled_names; /* gives an address to those that have no stable one */
    uint32_t sink_changes;
    struct gpu_device *devices; /* GPU_MAX_DEVICES of them, from the first attach */
    struct gpu_shape *shapes;   /* likewise */
    struct gpu_queue *queue;    /* likewise */
    bool devices_are_recorded;
    int64_t batch_ns;

    /* The source's thread sets these before it starts the pump, and reads them after its end. */
    bool is_attached;
    bool was_attached;  /* ever, or tried to be */
    uint64_t requested; /* the request's activities */
    int64_t began_ns;
    int64_t missing;
    struct gpu_memory memory;
    /* From the source's thread to the pump, and back. Sequentially consistent. */
    _Atomic uint64_t wanted;
    _Atomic bool must_stop;
    _Atomic bool is_pumping;
    struct eventcount pump_wakeup; /* a vendor may notify it to have `collect` called soon */
};

extern struct gpu cuda_gpu, rocm_gpu;

/* Makes both sources of this process. */
void gpu_register_sources(void);
/* Sets the call's reason and message, and returns -EIO. */
int gpu_explain(struct sidetrace_source_call *call, const char *reason, const char *format, ...)
    PRINTF_LIKE(3);
/* Sets the reason, and adds a sentence to the message. */
void gpu_remark(struct sidetrace_source_call *call, const char *reason, const char *format, ...)
    PRINTF_LIKE(3);
/* Makes the capture partial, from any thread but one in `watch` or `trace`. */
void gpu_fail(struct gpu *gpu, const struct sidetrace_source_call *failure);

/* ---- API calls, on the job's threads ---- */

enum gpu_role {
    ROLE_IGNORED, /* too frequent and too cheap to show */
    ROLE_PLAIN,
    ROLE_POLLS,    /* it gives the record of a wait, even if it finds the device not ready */
    ROLE_QUEUES,   /* a copy, set or wait, which may give a record */
    ROLE_LAUNCHES, /* a kernel, which must give one */
    ROLE_LAUNCHES_GRAPH,
    ROLE_BEGINS_GRAPH,
    ROLE_ENDS_GRAPH,
};

static inline bool role_launches(enum gpu_role role)
{
    return role == ROLE_LAUNCHES || role == ROLE_LAUNCHES_GRAPH;
}

static inline bool role_queues(enum gpu_role role)
{
    return role == ROLE_QUEUES || role_launches(role);
}

/* From a CUDA or HIP function's name. Too slow for each call. */
enum gpu_role gpu_role_of(const char *function);

struct gpu_call {
    sidetrace_name name;
    enum gpu_role role;
    uint64_t activity; /* one of GPU_CALLS */
    uint32_t id;       /* the vendor's number for the function */
    uint64_t correlation;
    uint64_t due_transfer; /* the activity of a copy or set that is sure to give a record, or 0 */
    bool is_gated;         /* tracing must not be switched off while a thread is inside it */
};

/* Either may come without the other, around a change of `watch`. */
void gpu_call_enter(struct gpu *gpu, const struct gpu_call *call);
void gpu_call_exit(struct gpu *gpu, const struct gpu_call *call, bool has_succeeded);

/* ---- Work, from any thread, between gpu_begin_batch and gpu_end_batch ---- */

struct gpu_work {
    uint64_t correlation;
    int64_t start_ns; /* on CLOCK_MONOTONIC; 0 if the vendor has no time for it */
    int64_t end_ns;
    uint32_t device;
    int64_t context; /* or SIDETRACE_UNSET */
    int64_t stream;  /* SIDETRACE_UNSET for a wait on the whole device */
    uint32_t graph;  /* or 0 */
    uint64_t graph_node;
};

struct gpu_kernel {
    const char *mangled_name;
    bool name_is_stable; /* during the capture, that address always holds that name */
    uint32_t grid[3];    /* in blocks; zeros if not known */
    uint32_t block[3];
    int64_t registers; /* each SIDETRACE_UNSET if not known */
    int64_t shared_memory;
};

/* False outside a capture; then add nothing, and do not end the batch. */
bool gpu_begin_batch(struct gpu *gpu);
void gpu_end_batch(struct gpu *gpu);

void gpu_add_device(struct gpu *gpu, uint32_t index, const struct gpu_device *device);
void gpu_add_kernel(struct gpu *gpu, const struct gpu_work *work, const struct gpu_kernel *kernel);
/* A copy or a set, named as Kineto does. `bytes` may be SIDETRACE_UNSET. */
void gpu_add_transfer(struct gpu *gpu, const struct gpu_work *work, uint64_t activity,
                      sidetrace_name name, int64_t bytes);
/* Up to 8 arguments. */
void gpu_add_work(struct gpu *gpu, const struct gpu_work *work, uint64_t activity, const char *name,
                  const struct sidetrace_arg *args, size_t count);

/* Time that the vendor's tracing itself took on the host. */
void gpu_add_overhead(struct gpu *gpu, const char *name, int64_t start_ns, int64_t end_ns);

/* These need no batch, and wait for no slow work. */

/* In this capture. */
bool gpu_has_launched_graphs(struct gpu *gpu);
/* Records that the vendor lost. They reach the report. */
void gpu_count_dropped(struct gpu *gpu, int64_t records);
/* Ends the capture with buffer_full; false if its window has closed, so that only later work is
 * refused. Only between `attach` and the return of `detach`. */
bool gpu_report_buffer_full(struct gpu *gpu);

/* ---- Memory, between `attach` and the return of `detach` ---- */

/* A quarter of the capture's buffer_size, for the vendor's buffers. */
struct gpu_memory gpu_take_memory(struct gpu *gpu);
/* For when the vendor never gives some of it back: it then stays mapped for good. */
void gpu_abandon_memory(struct gpu *gpu);
