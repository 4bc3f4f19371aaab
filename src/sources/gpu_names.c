/* The names of arguments and of kernels. */
#include <dlfcn.h>

#include "sources/gpu_internal.h"

sidetrace_name gpu_keys[GPU_KEYS];

static char *(*demangle)(const char *name, char *out, size_t *length, int *status);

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
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    void *function = dlsym(library ? library : RTLD_DEFAULT, "__cxa_demangle");
    memcpy((void *)&demangle, (void *)&function, sizeof function);
}

void gpu_intern_keys(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, intern_keys);
}

char *gpu_demangle(const char *name)
{
    int status;
    return demangle && text_starts(text_of(name), "_Z") ? demangle(name, NULL, NULL, &status)
                                                        : NULL;
}
