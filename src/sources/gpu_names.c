/* The names of arguments and of kernels. */
#include "base/demangle.h"
#include "sources/gpu_internal.h"

sidetrace_name gpu_keys[GPU_KEYS];

static void intern_keys(void)
{
    static const char *const texts[GPU_KEYS] = {"cbid",
                                                "correlation",
                                                LAUNCH_FLOW,
                                                "context",
                                                "registers per thread",
                                                "shared memory",
                                                "blocks per SM",
                                                "warps per SM",
                                                "grid",
                                                "block",
                                                "est. achieved occupancy %",
                                                "graph id",
                                                "graph node id",
                                                "bytes",
                                                "memory bandwidth (GB/s)"};
    for (size_t key = 0; key < GPU_KEYS; key++)
        gpu_keys[key] = sidetrace_intern(texts[key]);
    demangle_prepare();
}

void gpu_intern_keys(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, intern_keys);
}
