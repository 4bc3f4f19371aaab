#include "cupti.h"

#include <stdlib.h>
#include <string.h>

/* CUPTI owns the names of kernels, and shares each among its records. */
static char *names[4096];

static const char *owned_name(const char *name)
{
    char **known = names;
    while (*known && strcmp(*known, name) != 0)
        known++;
    return *known ? *known : (*known = strdup(name));
}

void record_forget_names(void)
{
    for (char **known = names; *known; known++) {
        explicit_bzero(*known, strlen(*known));
        free(*known);
        *known = NULL;
    }
}

#define SIZE_SINCE(release, type, older) (fake_state.version >= (release) ? sizeof(type) : (older))

size_t record_size(CUpti_ActivityKind kind)
{
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return SIZE_SINCE(
            CUDA_13_1, CUpti_ActivityKernel11,
            SIZE_SINCE(CUDA_13_0, CUpti_ActivityKernel10, sizeof(CUpti_ActivityKernel9)));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        return SIZE_SINCE(CUDA_12_8, CUpti_ActivityMemcpy6, sizeof(CUpti_ActivityMemcpy5));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return sizeof(CUpti_ActivityMemcpyPtoP4);
    case CUPTI_ACTIVITY_KIND_MEMSET:
        return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
        return SIZE_SINCE(CUDA_12_8, CUpti_ActivityCudaEvent2, sizeof(CUpti_ActivityCudaEvent));
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        return SIZE_SINCE(CUDA_12_8, CUpti_ActivitySynchronization2,
                          sizeof(CUpti_ActivitySynchronization));
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
        return SIZE_SINCE(CUDA_12_4, CUpti_ActivityOverhead3, sizeof(CUpti_ActivityOverhead));
    default:
        return 0;
    }
}

#define PLACE                                                             \
    .kind = (CUpti_ActivityKind)work->kind, .correlationId = correlation, \
    .contextId = (uint32_t)work->device + 1, .streamId = (uint32_t)work->stream
#define ON_DEVICE                                                                \
    PLACE, .deviceId = (uint32_t)work->device, .graphId = (uint32_t)work->graph, \
        .graphNodeId = (uint64_t)work->graph << 32 | (uint64_t)work->node
#define COPY                                                                         \
    ON_DEVICE, .bytes = (uint64_t)work->bytes, .copyKind = (uint8_t)work->detail[0], \
        .srcKind = (uint8_t)work->detail[1], .dstKind = (uint8_t)work->detail[2]
#define WRITE(type, ...)                                                                \
    (memcpy(record, &(type){__VA_ARGS__}, record_size((CUpti_ActivityKind)work->kind)), \
     (uint64_t *)((char *)record + offsetof(type, start)))

/* The newest structures, where the product reads the oldest. */
uint64_t *record_write(void *record, const struct fake_work *work, uint32_t correlation)
{
    switch (work->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return WRITE(CUpti_ActivityKernel11, ON_DEVICE, .name = owned_name(work->name),
                     .gridX = (int32_t)work->grid[0], .gridY = (int32_t)work->grid[1],
                     .gridZ = (int32_t)work->grid[2], .blockX = (int32_t)work->block[0],
                     .blockY = (int32_t)work->block[1], .blockZ = (int32_t)work->block[2],
                     .registersPerThread = (uint16_t)work->registers,
                     .staticSharedMemory = (int32_t)work->shared_memory / 2,
                     .dynamicSharedMemory = (int32_t)(work->shared_memory + 1) / 2);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        return WRITE(CUpti_ActivityMemcpy6, COPY);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return WRITE(CUpti_ActivityMemcpyPtoP4, COPY);
    case CUPTI_ACTIVITY_KIND_MEMSET:
        return WRITE(CUpti_ActivityMemset4, ON_DEVICE, .bytes = (uint64_t)work->bytes,
                     .memoryKind = (uint16_t)work->detail[2]);
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        return WRITE(CUpti_ActivitySynchronization2, PLACE,
                     .type = (CUpti_ActivitySynchronizationType)work->detail[0],
                     .cudaEventId = (uint32_t)work->detail[1]);
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
        return WRITE(CUpti_ActivityOverhead3, .kind = CUPTI_ACTIVITY_KIND_OVERHEAD,
                     .overheadKind = CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING);
    default:
        memcpy(record, &(CUpti_ActivityCudaEvent2){PLACE, .eventId = (uint32_t)work->detail[1]},
               record_size(CUPTI_ACTIVITY_KIND_CUDA_EVENT));
        return NULL;
    }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity **record)
{
    uint8_t *next = *record ? (uint8_t *)*record + record_size((*record)->kind) : buffer;
    if (next >= buffer + validBufferSizeBytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return record_size((*record)->kind) > 0 ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_KIND;
}
