#include "base/demangle.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/util.h"

static char *(*cxa_demangle)(const char *name, char *out, size_t *length, int *status);

static void load(void)
{
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    void *function = dlsym(library ? library : RTLD_DEFAULT, "__cxa_demangle");
    memcpy((void *)&cxa_demangle, (void *)&function, sizeof function);
}

void demangle_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
}

char *demangle(const char *name)
{
    if (!text_starts(text_of(name), "_Z"))
        return NULL;
    demangle_prepare();
    return cxa_demangle ? cxa_demangle(name, NULL, NULL, &(int){0}) : NULL;
}
