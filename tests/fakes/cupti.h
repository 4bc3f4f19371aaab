/* A fake libcupti of any supported release, which aborts when its documented rules are broken.
 * cupti_callbacks.c is its callback interface, and cupti_activity.c and cupti_records.c its
 * activity interface. tests/python/fake_cuda.py plays the job, and repeats the two structures. */
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>
#include <stdbool.h>
#include <stdint.h>

/* Values of cuptiGetVersion. */
enum {
    CUDA_12_4 = 22,
    CUDA_12_6 = 24,
    CUDA_12_8 = 26,
    CUDA_12_9 = 27,
    CUDA_13_0 = 130000,
    CUDA_13_1 = 130100,
    CUDA_13_1_UPDATE_1 = 130101,
    CUDA_13_2 = 130200,
};

/* Each member is 64 bits wide. */
struct fake_work {
    const char *name;
    int64_t kind;             /* a CUpti_ActivityKind */
    int64_t start_ns, end_ns; /* on the client's clock; a start of 0 is "from now, for end_ns" */
    int64_t device, stream;
    int64_t grid[3], block[3];
    int64_t registers, shared_memory;
    int64_t bytes;
    int64_t detail[3]; /* the kind of copy and of its two memories; or of the wait, and its event */
    int64_t graph, node;
};

struct fake_state {
    /* The test's. */
    _Atomic int64_t version;
    _Atomic int64_t is_taken;        /* by another subscriber */
    _Atomic int64_t is_busy;         /* the device finishes nothing */
    _Atomic int64_t drift_ns;        /* of the device's clock */
    _Atomic int64_t loses_times;     /* records come with zeros */
    _Atomic int64_t hides_running;   /* a forced flush ends at the first incomplete record */
    _Atomic int64_t keeps_buffers;   /* as when another tool has replaced the callbacks */
    _Atomic int64_t foreign_kinds;   /* that another tool has enabled */
    _Atomic int64_t dump_fd;         /* gets each delivered buffer */
    _Atomic int64_t holds_callbacks; /* cuptiGetDeviceId makes it 2, and waits until it is 0 */
    /* The fake's. */
    _Atomic int64_t calls; /* into it, of any kind */
    _Atomic int64_t is_attached, is_subscribed;
    _Atomic int64_t kinds, callbacks; /* enabled */
    _Atomic int64_t subscriptions, finalizations;
    _Atomic int64_t dropped, kept; /* records of work whose kind was enabled */
    _Atomic int64_t lent_bytes, most_lent_bytes;
    _Atomic int64_t open_launches;
    _Atomic int64_t unsafe_disables; /* inside one of those; the real CUPTI crashes later */
};

extern struct fake_state fake_state;

void require(bool holds, const char *rule);
/* Every function of the interface begins with this. */
void enter_cupti(void);
extern _Thread_local bool in_buffer_callback;

/* CUPTI itself calls the driver, if the test has defined the function for that. */
void call_the_driver(void);

void activity_add(const struct fake_work *work, uint32_t correlation);
void activity_finalize(void);

size_t record_size(CUpti_ActivityKind kind);
/* Writes it without times, and returns where its start and end go, or NULL if it has none. */
uint64_t *record_write(void *record, const struct fake_work *work, uint32_t correlation);
void record_forget_names(void);
