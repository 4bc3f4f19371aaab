#include "sources/cupti/api.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"

#define DRIVER_FUNCTIONS(EACH) \
    EACH(cuDriverGetVersion)   \
    EACH(cuDeviceGetCount)     \
    EACH(cuDeviceGet)          \
    EACH(cuDeviceGetName)      \
    EACH(cuDeviceGetAttribute) \
    EACH(cuDeviceTotalMem_v2)  \
    EACH(cuDevicePrimaryCtxGetState)

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

static struct {
    DRIVER_FUNCTIONS(LIBRARY_MEMBER)
    bool is_bound;
} driver;

struct cupti cupti;

/* Read when the library is loaded, since getenv races with the job's setenv. */
static char chosen_library[PATH_MAX];
static char toolkit[PATH_MAX] = "/usr/local/cuda";

__attribute__((constructor(101))) static void read_environment(void)
{
    const char *chosen = secure_getenv("SIDETRACE_CUPTI");
    const char *home = secure_getenv("CUDA_HOME");
    COPY_STRING(chosen_library, chosen ? chosen : "");
    if (home && *home)
        COPY_STRING(toolkit, home);
}

static bool bind_driver(void)
{
#define DRIVER_SYMBOL(function) LIBRARY_SYMBOL(driver, function)
    static const struct library_symbol symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};
    void *library = driver.is_bound ? NULL : library_loaded(cuda_gpu.runtime);
    if (library)
        driver.is_bound = library_bind(library, symbols, COUNT_OF(symbols)) == NULL;
    return driver.is_bound;
}

/* Before the job's cuInit this fails, and initialises nothing. */
static int count_devices(void)
{
    int count = 0;
    return bind_driver() && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

enum gpu_use cuda_use(void)
{
    int count = count_devices();
    for (int index = 0; index < count; index++) {
        CUdevice device;
        unsigned flags;
        int is_active = 1;
        if (driver.cuDeviceGet(&device, index) == CUDA_SUCCESS)
            driver.cuDevicePrimaryCtxGetState(device, &flags, &is_active);
        if (is_active)
            return USE_MAYBE_WORK;
    }
    return count > 0 ? USE_NO_WORK : USE_NONE;
}

static void describe(CUdevice handle, struct gpu_device *device)
{
    const struct {
        int *value;
        CUdevice_attribute attribute;
    } attributes[] = {
        {&device->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&device->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&device->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&device->warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
        {&device->threads_per_block, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
        {&device->threads_per_processor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
        {&device->registers_per_block, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
        {&device->registers_per_processor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
        {&device->shared_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
        {&device->shared_per_block_optin, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
        {&device->shared_per_processor, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
        {&device->shared_reserved_per_block, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK},
        {&device->blocks_per_processor, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR},
    };
    device->knows_occupancy = true;
    for (size_t at = 0; at < COUNT_OF(attributes); at++)
        device->knows_occupancy &=
            driver.cuDeviceGetAttribute(attributes[at].value, attributes[at].attribute, handle) ==
            CUDA_SUCCESS;
    size_t memory = 0;
    driver.cuDeviceTotalMem_v2(&memory, handle);
    device->memory = (int64_t)memory;
    driver.cuDeviceGetName(device->name, sizeof device->name - 1, handle);
}

void cuda_add_devices(void)
{
    for (int index = count_devices() - 1; index >= 0; index--) {
        CUdevice handle;
        struct gpu_device device = {0};
        if (driver.cuDeviceGet(&handle, index) == CUDA_SUCCESS)
            describe(handle, &device);
        if (gpu_begin_batch(&cuda_gpu)) {
            gpu_add_device(&cuda_gpu, (uint32_t)index, &device);
            gpu_end_batch(&cuda_gpu);
        }
    }
}

/* Beside the runtime, as in NVIDIA's packages; on the loader's path; or in the toolkit. */
static void *open_major(int major, const char *runtime_directory)
{
    const char *const places[][2] = {
        {runtime_directory, "/"},
        {runtime_directory, "/../../cuda_cupti/lib/"},
        {"", ""},
        {toolkit, "/lib64/"},
        {toolkit, "/extras/CUPTI/lib64/"},
    };
    void *library = NULL;
    for (size_t at = 0; at < COUNT_OF(places) && !library; at++) {
        char path[PATH_MAX];
        if (places[at][0] &&
            path_format(path, "%s%slibcupti.so.%d", places[at][0], places[at][1], major) == 0)
            library = dlopen(path, RTLD_LAZY);
    }
    return library;
}

static void *find_library(void)
{
    void *library = library_loaded("libcupti.so");
    char runtime[PATH_MAX];
    char *slash = library_is_loaded("libcudart.so.", runtime) ? strrchr(runtime, '/') : NULL;
    if (slash && !library) {
        *slash = '\0';
        return open_major((int)strtol(slash + sizeof "libcudart.so.", NULL, 10), runtime);
    }
    int version = 0; /* the runtime is linked statically, or not used */
    driver.cuDriverGetVersion(&version);
    for (int major = MIN(version / 1000, NEWEST_MAJOR); major >= OLDEST_MAJOR && !library; major--)
        library = open_major(major, NULL);
    return library;
}

int cupti_open(struct sidetrace_source_call *call)
{
#define CUPTI_SYMBOL(function) LIBRARY_SYMBOL(cupti, function)
    static const struct library_symbol symbols[] = {CUPTI_FUNCTIONS(CUPTI_SYMBOL)};
    if (cupti.version != 0)
        return 0;
    void *library = chosen_library[0] ? dlopen(chosen_library, RTLD_LAZY) : find_library();
    if (!library && chosen_library[0])
        return gpu_explain(call, "no_library", "SIDETRACE_CUPTI cannot be loaded: %s.", dlerror());
    if (!library)
        return gpu_explain(call, "no_library",
                           "No libcupti was found for the job's CUDA. Install nvidia-cuda-cupti or "
                           "the toolkit, or set SIDETRACE_CUPTI to its path.");
    const char *missing = library_bind(library, symbols, COUNT_OF(symbols));
    uint32_t version = 0;
    if (missing)
        return gpu_explain(call, "unsupported", "This libcupti lacks %s. Use CUDA 12 or 13.",
                           missing);
    if (cupti_check(cupti.cuptiGetVersion(&version), "give its version", call) != 0)
        return -EIO;
    if (version < CUPTI_12_0 || version >= CUPTI_14_0)
        return gpu_explain(call, "unsupported",
                           "This libcupti has the API version %u. Use CUDA 12 or 13.", version);
    library_bind(
        library,
        &(struct library_symbol){"cuptiActivityGetEnabledKinds", (void *)&cupti.get_enabled_kinds},
        1);
    cupti.version = version;
    return 0;
}

int cupti_check(CUptiResult result, const char *what, struct sidetrace_source_call *call)
{
    const char *name = NULL;
    if (result == CUPTI_SUCCESS)
        return 0;
    cupti.cuptiGetResultString(result, &name);
    return gpu_explain(call, "failed", "CUPTI failed to %s: %s (%d).%s", what,
                       name ? name : "an error", (int)result,
                       result == CUPTI_ERROR_NOT_INITIALIZED ? " The driver may be too old for it."
                                                             : "");
}
