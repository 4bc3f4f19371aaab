/* The library that `sidetrace run --cuda-profiler` preloads. It passes the job's calls on to CUDA,
 * and tells libsidetrace of them. Until the first it loads and runs nothing, since every process of
 * the job has it.
 *
 * CUPTI could report these calls too, but only by staying attached for the job's whole life. */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

enum { NEWEST_RUNTIME = 20, OLDEST_RUNTIME = 11, NOT_INITIALIZED = 3 };

static void *find_in(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? dlsym(handle, name) : NULL;
}

/* RTLD_NEXT misses a library that only an extension module has loaded. */
static int call_cuda(const char *name)
{
    void *found = dlsym(RTLD_NEXT, name);
    for (int major = NEWEST_RUNTIME; major >= OLDEST_RUNTIME && !found; major--) {
        char runtime[32];
        snprintf(runtime, sizeof runtime, "libcudart.so.%d", major);
        found = find_in(runtime, name);
    }
    found = found ? found : find_in("libcuda.so.1", name);
    int (*function)(void);
    memcpy((void *)&function, (void *)&found, sizeof found);
    return function ? function() : NOT_INITIALIZED;
}

/* The soname gives the job's own copy, or else the one beside this library. */
static void tell_sidetrace(bool is_start)
{
    int before = errno;
    void *library = dlopen("libsidetrace.so.0", RTLD_LAZY);
    void *found = library ? dlsym(library, "sidetrace_private_cuda_profiler") : NULL;
    void (*function)(bool);
    memcpy((void *)&function, (void *)&found, sizeof found);
    if (function)
        function(is_start);
    else if (is_start)
        fprintf(stderr, "sidetrace: cudaProfilerStart begins no capture: %s\n", dlerror());
    errno = before;
}

/* CUDA's own call comes first, since it may be the one that initialises the driver. */
static int start(const char *name)
{
    int result = call_cuda(name);
    tell_sidetrace(true);
    return result;
}

static int stop(const char *name)
{
    tell_sidetrace(false);
    return call_cuda(name);
}

EXPORTED int cudaProfilerStart(void)
{
    return start(__func__);
}

EXPORTED int cudaProfilerStop(void)
{
    return stop(__func__);
}

EXPORTED int cuProfilerStart(void)
{
    return start(__func__);
}

EXPORTED int cuProfilerStop(void)
{
    return stop(__func__);
}
