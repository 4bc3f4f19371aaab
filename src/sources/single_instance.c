#include "sources/single_instance.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "sources/libraries.h"

/* Fixed once the library is loaded. */
static bool is_redundant;

bool instance_is_redundant(void)
{
    return is_redundant;
}

void *instance_open_first(int scope)
{
    char path[PATH_MAX];
    return library_is_loaded(LIBRARY_FILE, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD | scope)
                                                 : NULL;
}

__attribute__((constructor(101))) static void claim_process(void)
{
    KEEP_ERRNO();
    char first[PATH_MAX];
    Dl_info own;
    if (!library_is_loaded(LIBRARY_FILE, first) || !dladdr(&is_redundant, &own))
        return;
    is_redundant = strcmp(first, own.dli_fname) != 0;
    const char *injected = getenv(NVTX_VARIABLE);
    char real[PATH_MAX];
    /* Replacing a value swaps one pointer, which a thread that is in getenv survives. */
    if (injected && path_is_our_library(injected) && realpath(first, real) &&
        strcmp(injected, real) != 0)
        setenv(NVTX_VARIABLE, real, 1);
}
