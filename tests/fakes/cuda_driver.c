/* A fake libcuda.so.1 with two A100s. It has no function that synchronises or launches. */
#include <cuda.h>
#include <stdatomic.h>
#include <stdio.h>

static _Atomic int initialisations;
static _Atomic int has_context;

/* Fixed before the first capture. */
static int device_count = 2;
static char device_name[128] = "Fake A100";
static size_t memory = 42297524224;
static int values[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 49152,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 166912,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 167936,
    [CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
};

/* For a replay, whose devices are those of the recording. */
void fake_describe(int count, const char *name, size_t bytes, const int *attributes, size_t length)
{
    device_count = count;
    snprintf(device_name, sizeof device_name, "%s", name);
    memory = bytes;
    for (size_t at = 0; at < length && at < CU_DEVICE_ATTRIBUTE_MAX; at++)
        values[at] = attributes[at];
}

int fake_initialisations(void)
{
    return initialisations;
}

void fake_create_context(void)
{
    has_context = 1;
}

CUresult cuInit(unsigned int Flags)
{
    initialisations++;
    return Flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check(CUdevice device)
{
    return !initialisations        ? CUDA_ERROR_NOT_INITIALIZED
           : device < device_count ? CUDA_SUCCESS
                                   : CUDA_ERROR_INVALID_DEVICE;
}

/* Like the runtime's, it initialises the driver. It counts its calls, so that a test sees them. */
int cuProfilerStart(void)
{
    has_context = 1;
    return ++initialisations;
}

int cuProfilerStop(void)
{
    return 0;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = 13020;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = device_count;
    return check(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return check(ordinal);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, (size_t)len, "%s", device_name);
    return check(dev);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    *bytes = memory;
    return check(dev);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
    *flags = 0;
    *active = has_context;
    return check(dev);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    *pi = values[attrib];
    return check(dev);
}
