/* What the fakes of AMD's libraries share. Each aborts on a call that AMD's would not take. */
#pragma once

#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s: not %s\n", __func__, #condition), abort()))

/* Nodes 0 and 1 are CPUs. HIP sees the GPUs in reverse, as HIP_VISIBLE_DEVICES could have it. */
enum { GPUS = 4, NODES = 2 + GPUS };
#define NODE_OF(device) (NODES - 1 - (device))
#define BUS_OF(node) (0x20 + 3 * (node))

enum kind { NO_WORK, KERNEL, TO_DEVICE, TO_HOST, ON_DEVICE, FILL };

/* A HIP call, and the work that it queues. */
struct work {
    const char *function;
    const char *kernel;
    int64_t kind, device, queue, bytes;
    int64_t blocks, threads, shared_memory;
    int64_t start_ns, duration_ns; /* on CLOCK_MONOTONIC; a start of 0 is at once */
    int64_t is_untimed, fails;
    int64_t correlation_shift; /* of its record: 1 for the next call's; INT64_MIN for none at all */
    /* The fakes' own. */
    uint64_t correlation, kernel_id, begin, end;
    bool is_traced;
    struct work *next;
};

struct tracer {
    void (*call)(struct work *work, bool is_entry);
    void (*queue)(struct work *work);
    void (*finish)(const struct work *work); /* on the device's thread */
    bool follows_batches; /* it hears of work from HIP, and not from the device */
};

/* hsa.c */
void fake_initialise_hsa(void);
int fake_is_initialised(void);
void fake_refuse_children(void);
int64_t fake_host_ns(void);
uint64_t fake_clock_at(int64_t host_ns);

/* hip.c */
void fake_set_tracer(const struct tracer *tracer);
void fake_run_elsewhere(void *(*function)(void *));
