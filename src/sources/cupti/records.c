/* The oldest structures are used throughout: from CUDA 12.0 to 13, newer ones only add members. */
#include "sources/cupti/records.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"

enum { CONTEXT_PLACES = 256, EVENT_PLACES = 1024, EVENT_HISTORY = 4 };
enum { COPY_KINDS = 12, MEMORY_KINDS = 9 }; /* the last of each is for any that is not known */

/* A context above its device plus one. They order nothing. */
static _Atomic uint64_t contexts[CONTEXT_PLACES];

/* The last few times that each event was recorded. */
static struct event_place {
    CUpti_ActivityCudaEvent recent[EVENT_HISTORY];
    unsigned next;
} events[EVENT_PLACES];

static ARRAY(CUpti_ActivitySynchronization) waits;

bool records_know_context(uint32_t context)
{
    uint64_t entry =
        atomic_load_explicit(&contexts[context % CONTEXT_PLACES], memory_order_relaxed);
    return entry != 0 && entry >> 32 == context;
}

void records_note_context(uint32_t context, uint32_t device)
{
    atomic_store_explicit(&contexts[context % CONTEXT_PLACES],
                          (uint64_t)context << 32 | (device + 1), memory_order_relaxed);
}

void records_begin(void)
{
    for (size_t at = 0; at < COUNT_OF(contexts); at++)
        atomic_store_explicit(&contexts[at], 0, memory_order_relaxed);
    memset(events, 0, sizeof events);
}

static sidetrace_name transfer_name(unsigned copy, unsigned from, unsigned to)
{
    static const char *const copies[COPY_KINDS] = {NULL,   "HtoD", "DtoH", "HtoA",
                                                   "AtoH", "AtoA", "AtoD", "DtoA",
                                                   "DtoD", "HtoH", "PtoP", "Unknown"};
    static const char *const memories[MEMORY_KINDS] = {
        "Unknown", "Pageable",      "Pinned",         "Device", "Array",
        "Managed", "Device Static", "Managed Static", "Unknown"};
    static sidetrace_name names[COPY_KINDS][MEMORY_KINDS][MEMORY_KINDS];
    copy = MIN(copy, COPY_KINDS - 1);
    from = MIN(from, MEMORY_KINDS - 1);
    to = MIN(to, MEMORY_KINDS - 1);
    if (names[copy][from][to] != 0)
        return names[copy][from][to];
    char name[64];
    if (copies[copy])
        snprintf(name, sizeof name, "Memcpy %s (%s -> %s)", copies[copy], memories[from],
                 memories[to]);
    else
        snprintf(name, sizeof name, "Memset (%s)", memories[to]);
    return names[copy][from][to] = sidetrace_intern(name);
}

/* The four kinds of work name these members alike. */
#define WORK_OF(record)                                                                     \
    (struct gpu_work)                                                                       \
    {                                                                                       \
        (record)->correlationId, (int64_t)(record)->start, (int64_t)(record)->end,          \
            (record)->deviceId, (record)->contextId, (record)->streamId, (record)->graphId, \
            (record)->graphNodeId                                                           \
    }

#define ADD_COPY(record)                                                                 \
    gpu_add_transfer(&cuda_gpu, &WORK_OF(record), SIDETRACE_GPU_MEMCPY,                  \
                     transfer_name((record)->copyKind ? (record)->copyKind : COPY_KINDS, \
                                   (record)->srcKind, (record)->dstKind),                \
                     (int64_t)(record)->bytes)

static void add_kernel(const CUpti_ActivityKernel9 *record)
{
    struct gpu_kernel kernel = {
        .mangled_name = record->name,
        .name_is_stable = true,
        .grid = {(uint32_t)record->gridX, (uint32_t)record->gridY, (uint32_t)record->gridZ},
        .block = {(uint32_t)record->blockX, (uint32_t)record->blockY, (uint32_t)record->blockZ},
        .registers = record->registersPerThread,
        .shared_memory = (int64_t)record->staticSharedMemory + record->dynamicSharedMemory,
    };
    gpu_add_kernel(&cuda_gpu, &WORK_OF(record), &kernel);
}

static void add_set(const CUpti_ActivityMemset4 *record)
{
    gpu_add_transfer(&cuda_gpu, &WORK_OF(record), SIDETRACE_GPU_MEMSET,
                     transfer_name(0, 0, record->memoryKind), (int64_t)record->bytes);
}

static void add_event(const CUpti_ActivityCudaEvent *record)
{
    struct event_place *place = &events[record->eventId % EVENT_PLACES];
    place->recent[place->next++ % EVENT_HISTORY] = *record;
}

static void keep_wait(const CUpti_ActivitySynchronization *record)
{
    CUpti_ActivitySynchronization *kept = ARRAY_PUSH(&waits);
    if (kept)
        *kept = *record;
    else
        gpu_count_dropped(&cuda_gpu, 1);
}

static void add_overhead(const CUpti_ActivityOverhead *record)
{
    static const char *const names[] = {"Driver Compiler",
                                        "Buffer Flush",
                                        "Instrumentation",
                                        "Resource",
                                        "Runtime Triggered Module Loading",
                                        "Lazy Function Loading",
                                        "Command Buffer Full",
                                        "Activity Buffer Request"};
    unsigned kind = (unsigned)record->overheadKind >> 16;
    bool is_known =
        record->overheadKind != CUPTI_ACTIVITY_OVERHEAD_UNKNOWN && kind < COUNT_OF(names);
    gpu_add_overhead(&cuda_gpu, is_known ? names[kind] : "Unknown", (int64_t)record->start,
                     (int64_t)record->end);
}

static void add_record(const CUpti_Activity *record)
{
    switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        add_kernel((const void *)record);
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        ADD_COPY((const CUpti_ActivityMemcpy5 *)record);
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        ADD_COPY((const CUpti_ActivityMemcpyPtoP4 *)record);
        break;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        add_set((const void *)record);
        break;
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
        add_event((const void *)record);
        break;
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        keep_wait((const void *)record);
        break;
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
        add_overhead((const void *)record);
        break;
    default:
        break;
    }
}

void records_decode(uint8_t *bytes, size_t used)
{
    if (used == 0 || !gpu_begin_batch(&cuda_gpu))
        return;
    CUptiResult status;
    for (CUpti_Activity *record = NULL;
         (status = cupti.cuptiActivityGetNextRecord(bytes, used, &record)) == CUPTI_SUCCESS;)
        add_record(record);
    if (status != CUPTI_ERROR_MAX_LIMIT_REACHED) /* an incomplete record hides those after it */
        atomic_store(&cuda_gpu.has_hidden_work, true);
    gpu_end_batch(&cuda_gpu);
}

/* The last recording of the event before the wait, or NULL. */
static const CUpti_ActivityCudaEvent *awaited_event(const CUpti_ActivitySynchronization *wait)
{
    const CUpti_ActivityCudaEvent *recent = events[wait->cudaEventId % EVENT_PLACES].recent;
    const CUpti_ActivityCudaEvent *best = NULL;
    for (const CUpti_ActivityCudaEvent *event = recent; event < recent + EVENT_HISTORY; event++)
        if (event->correlationId != 0 && event->eventId == wait->cudaEventId &&
            event->correlationId < wait->correlationId &&
            (!best || event->correlationId > best->correlationId))
            best = event;
    return best;
}

static struct sidetrace_arg integer_arg(const char *key, int64_t value)
{
    return (struct sidetrace_arg){sidetrace_intern(key), SIDETRACE_ARG_INT, {value}, 0};
}

static void add_wait(const CUpti_ActivitySynchronization *wait)
{
    static const char *const names[] = {"Unknown Sync", "Event Sync", "Stream Wait Event",
                                        "Stream Sync", "Context Sync"};
    struct text name = text_of(names[(unsigned)wait->type < COUNT_OF(names) ? wait->type : 0]);
    bool on_stream = wait->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT ||
                     wait->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE;
    bool for_event = wait->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT ||
                     wait->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE;
    const CUpti_ActivityCudaEvent *event = awaited_event(wait);
    struct sidetrace_arg args[] = {
        {sidetrace_intern("cuda_sync_kind"), SIDETRACE_ARG_TEXT, {.text = name.bytes}, name.length},
        integer_arg("wait_on_stream", event ? (int64_t)event->streamId : -1),
        integer_arg("wait_on_cuda_event_record_corr_id",
                    event ? (int64_t)event->correlationId : -1),
        integer_arg("wait_on_cuda_event_id", wait->cudaEventId),
    };
    uint32_t device_plus_one = (uint32_t)atomic_load(&contexts[wait->contextId % CONTEXT_PLACES]);
    struct gpu_work work = {.correlation = wait->correlationId,
                            .start_ns = (int64_t)wait->start,
                            .end_ns = (int64_t)wait->end,
                            .device = MAX(device_plus_one, 1) - 1,
                            .context = wait->contextId,
                            .stream = on_stream ? (int64_t)wait->streamId : SIDETRACE_UNSET};
    gpu_add_work(&cuda_gpu, &work, SIDETRACE_CUDA_SYNC, name.bytes, args,
                 for_event ? COUNT_OF(args) : 1);
}

void records_end_round(void)
{
    if (waits.count > 0 && gpu_begin_batch(&cuda_gpu)) {
        for (size_t at = 0; at < waits.count; at++)
            add_wait(&waits.items[at]);
        gpu_end_batch(&cuda_gpu);
    }
    free(waits.items);
    memset(&waits, 0, sizeof waits);
}
