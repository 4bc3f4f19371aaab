/* Turns what either of AMD's APIs reports into the vendor-neutral form. */
#include "sources/rocm.h"

struct rocm_function rocm_function_named(const char *name)
{
    return (struct rocm_function){sidetrace_intern(name), gpu_role_of(name)};
}

struct gpu_call rocm_call(struct rocm_function function, uint32_t id, uint64_t correlation)
{
    return (struct gpu_call){
        function.name,    function.role, SIDETRACE_CUDA_RUNTIME, id, correlation, 0,
        .is_gated = false};
}

/* CLOCK_MONOTONIC less the API's clock, which runs on through a suspend. Under the work lock. */
static int64_t clock_offset;

/* A reading bounds the offset. Moving only as far as the bounds demand follows drift, yet adds no
 * jitter between batches, even if the thread is preempted. */
static void follow_clock(uint64_t (*read_clock)(void))
{
    int64_t before = monotonic_ns();
    int64_t theirs = (int64_t)read_clock();
    int64_t after = monotonic_ns();
    if (theirs != 0)
        clock_offset = MIN(MAX(clock_offset, before - theirs), after - theirs);
}

bool rocm_begin_batch(uint64_t (*read_clock)(void))
{
    if (!gpu_begin_batch(&rocm_gpu))
        return false;
    for (int reading = 0; reading < 3; reading++)
        follow_clock(read_clock);
    return true;
}

struct gpu_work rocm_work(uint64_t correlation, uint64_t start, uint64_t end, uint32_t node,
                          uint64_t queue)
{
    bool is_timed = start != 0 && end >= start && end <= INT64_MAX / 2;
    return (struct gpu_work){
        .correlation = correlation,
        .start_ns = is_timed ? (int64_t)start + clock_offset : 0,
        .end_ns = is_timed ? (int64_t)end + clock_offset : 0,
        .device = rocm_device_of(node),
        .context = SIDETRACE_UNSET,
        .stream = (int64_t)queue,
    };
}

void rocm_add_transfer(const struct gpu_work *work, enum rocm_transfer transfer, int64_t bytes)
{
    static const char *const titles[] = {
        [ROCM_HOST_TO_HOST] = "Memcpy HtoH (Host -> Host)",
        [ROCM_HOST_TO_DEVICE] = "Memcpy HtoD (Host -> Device)",
        [ROCM_DEVICE_TO_HOST] = "Memcpy DtoH (Device -> Host)",
        [ROCM_DEVICE_TO_DEVICE] = "Memcpy DtoD (Device -> Device)",
        [ROCM_OTHER_COPY] = "Memcpy (Unknown -> Unknown)",
        [ROCM_SET] = "Memset (Device)",
    };
    static sidetrace_name names[COUNT_OF(titles)]; /* under the work lock */
    if (!names[transfer])
        names[transfer] = sidetrace_intern(titles[transfer]);
    uint64_t activity = transfer == ROCM_SET ? SIDETRACE_GPU_MEMSET : SIDETRACE_GPU_MEMCPY;
    gpu_add_transfer(&rocm_gpu, work, activity, names[transfer], bytes);
}
