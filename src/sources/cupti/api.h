/* The CUDA driver and CUPTI, as far as they are used. Only the source's threads open them. */
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>

#include "sources/cupti/functions.h"
#include "sources/gpu.h"
#include "sources/libraries.h"

/* Values of cuptiGetVersion. */
enum {
    CUPTI_12_0 = 18,
    CUPTI_12_6 = 24,
    CUPTI_12_8 = 26,
    CUPTI_12_9 = 27,
    CUPTI_13_0 = 130000,
    CUPTI_13_1 = 130100,
    CUPTI_14_0 = 140000
};

/* Fixed once cupti_open has succeeded. */
extern struct cupti {
    CUPTI_FUNCTIONS(LIBRARY_MEMBER)
    /* NULL in older releases. */
    CUptiResult (*get_enabled_kinds)(CUpti_SubscriberHandle, CUpti_ActivityKind *, uint32_t *,
                                     uint32_t *);
    uint32_t version;
} cupti;

enum gpu_use cuda_use(void);
/* Needs a driver that is in use: without one, some releases of CUPTI crash in any call. */
int cupti_open(struct sidetrace_source_call *call);
void cuda_add_devices(void);
/* 0, or the result of gpu_explain. */
int cupti_check(CUptiResult result, const char *what, struct sidetrace_source_call *call);
