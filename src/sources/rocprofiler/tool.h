/* This library as a tool of rocprofiler-sdk: what the files of this directory ask of each other. */
#pragma once

#include "sources/libraries.h"
#include "sources/rocm.h"
#include "sources/rocprofiler/sdk.h"

#define SDK_FUNCTIONS(X)                                      \
    X(rocprofiler_configure_buffer_tracing_service)           \
    X(rocprofiler_configure_callback_tracing_service)         \
    X(rocprofiler_create_buffer)                              \
    X(rocprofiler_create_context)                             \
    X(rocprofiler_flush_buffer)                               \
    X(rocprofiler_get_timestamp)                              \
    X(rocprofiler_query_available_agents)                     \
    X(rocprofiler_query_callback_tracing_kind_operation_name) \
    X(rocprofiler_start_context)                              \
    X(rocprofiler_stop_context)

/* Written while the SDK starts, and fixed once rocprofiler_has_tool says so. */
extern struct sdk {
    SDK_FUNCTIONS(LIBRARY_MEMBER)
    rocprofiler_context_id_t launches;    /* the roles from ROLE_QUEUES up */
    rocprofiler_context_id_t plain_calls; /* ROLE_PLAIN */
    rocprofiler_context_id_t work;
    rocprofiler_buffer_id_t buffer;
} sdk;

/* ---- tool.c ---- */

/* Keeps the SDK from finalising until tool_leave. False if it has, or in a forked child. */
bool tool_enter(void);
void tool_leave(void);

/* ---- records.c ---- */

rocprofiler_status_t sdk_learn_agents(void);
void sdk_read_buffer(rocprofiler_context_id_t context, rocprofiler_buffer_id_t buffer,
                     rocprofiler_record_header_t **headers, size_t count, void *data,
                     uint64_t dropped);

/* ---- kernels.c ---- */

struct sdk_kernel {
    uint32_t registers;
    char name[];
};

void sdk_note_kernel(
    const rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t *symbol);
/* Valid for the life of the process. NULL if it is not known. */
const struct sdk_kernel *sdk_find_kernel(uint64_t id);
