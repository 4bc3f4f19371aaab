/* Finds roctracer's library, and its functions. */
#include <dlfcn.h>

#include "runtime/hooks.h"
#include "sources/roctracer/tracer.h"

struct roctracer roctracer;

/* Only the one beside the job's HIP: another release's would bring a second HSA runtime. */
static void *open_beside_hip(void)
{
    char path[PATH_MAX];
    char *slash = library_is_loaded(ROCM_HIP, path) ? strrchr(path, '/') : NULL;
    void *library = NULL;
    const char *const names[] = {"/" ROCM_ROCTRACER ".4", "/" ROCM_ROCTRACER};
    for (size_t at = 0; slash && !library && at < COUNT_OF(names); at++) {
        copy_text(slash, (size_t)(path + sizeof path - slash), text_of(names[at]));
        library = dlopen(path, RTLD_LAZY);
    }
    return library;
}

#define ROCTRACER_SYMBOL(function) LIBRARY_SYMBOL(roctracer, function)

bool roctracer_load(struct sidetrace_source_call *call)
{
    const struct library_symbol symbols[] = {ROCTRACER_FUNCTIONS(ROCTRACER_SYMBOL)};
    void *library = library_loaded(ROCM_ROCTRACER);
    /* Exit handlers run in reverse, so captures then end before its destructors. */
    if (!library && (library = open_beside_hip()))
        hooks_run_first_at_exit();
    const char *missing = library ? library_bind(library, symbols, COUNT_OF(symbols)) : NULL;
    if (!library)
        gpu_explain(call, "no_library",
                    "The job has not started rocprofiler-sdk, and there is no " ROCM_ROCTRACER
                    " beside its " ROCM_HIP ". Install roctracer.");
    else if (missing)
        gpu_explain(call, "unsupported", "The job's " ROCM_ROCTRACER " lacks %s.", missing);
    return library && !missing;
}
