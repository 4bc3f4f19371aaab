/* Asks the HSA and HIP runtimes whether they are in use, and for their devices. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>

#include "runtime/hooks.h"
#include "sources/libraries.h"
#include "sources/rocm.h"

static struct {
    LIBRARY_MEMBER(hsa_system_get_info)
    LIBRARY_MEMBER(hsa_iterate_agents)
    LIBRARY_MEMBER(hsa_agent_get_info)
} hsa;

static struct {
    LIBRARY_MEMBER(hipGetDeviceCount)
    LIBRARY_MEMBER(hipGetDevicePropertiesR0600)
} hip;

struct device {
    struct gpu_device properties;
    uint64_t address; /* on the PCI bus, without the function */
    int64_t node;     /* or SIDETRACE_UNSET */
};

/* Written once, before anything is traced. */
static struct device devices[GPU_MAX_DEVICES];
static uint32_t device_count;

static bool is_forked;

/* A child inherits a runtime that says it is initialised, but not the driver's mappings. */
static bool maps_the_driver(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    bool is_mapped = false;
    for (char line[PATH_MAX]; !is_mapped && fgets(line, sizeof line, maps);)
        is_mapped = ends_with(line, "/kfd\n");
    fclose(maps);
    return is_mapped;
}

static bool bind_hsa(void)
{
    const struct library_symbol symbols[] = {LIBRARY_SYMBOL(hsa, hsa_system_get_info)
                                                 LIBRARY_SYMBOL(hsa, hsa_iterate_agents)
                                                     LIBRARY_SYMBOL(hsa, hsa_agent_get_info)};
    void *library = library_loaded(ROCM_HSA);
    return library && !library_bind(library, symbols, COUNT_OF(symbols));
}

/* Any question to HIP would initialise it. HSA, beneath it, only refuses to answer. */
enum gpu_use rocm_use(void)
{
    if (!library_is_loaded(ROCM_HIP, NULL) || (is_forked && !maps_the_driver()))
        return USE_NONE;
    uint16_t version;
    bool is_initialised =
        (hsa.hsa_agent_get_info || bind_hsa()) &&
        hsa.hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &version) == HSA_STATUS_SUCCESS;
    return is_initialised ? USE_MAYBE_WORK : USE_NONE;
}

static uint64_t pci_address(uint32_t domain, uint32_t bus, uint32_t device)
{
    return (uint64_t)domain << 32 | bus << 8 | device << 3;
}

static struct device device_from(const hipDeviceProp_t *from)
{
    struct device device = {
        .properties = {.memory = (int64_t)from->totalGlobalMem,
                       .major = from->major,
                       .minor = from->minor,
                       .processors = from->multiProcessorCount,
                       .warp_size = from->warpSize,
                       .threads_per_block = from->maxThreadsPerBlock,
                       .threads_per_processor = from->maxThreadsPerMultiProcessor,
                       .registers_per_block = from->regsPerBlock,
                       .shared_per_block = (int)from->sharedMemPerBlock,
                       .shared_per_processor = (int)from->maxSharedMemoryPerMultiProcessor},
        .address = pci_address(from->pciDomainID, from->pciBusID, from->pciDeviceID),
        .node = SIDETRACE_UNSET,
    };
    copy_text(device.properties.name, sizeof device.properties.name,
              (struct text){from->name, strnlen(from->name, sizeof from->name)});
    return device;
}

static bool ask(hsa_agent_t agent, int attribute, void *value)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): AMD's extend the standard's */
    return hsa.hsa_agent_get_info(agent, (hsa_agent_info_t)attribute, value) == HSA_STATUS_SUCCESS;
}

/* HIP_VISIBLE_DEVICES hides and reorders devices, so they are matched by address. The partitions
 * of one GPU share theirs, and are matched in order. */
static hsa_status_t match_agent(hsa_agent_t agent, void *context)
{
    (void)context;
    hsa_device_type_t type;
    uint32_t node, domain, location;
    if (!ask(agent, HSA_AGENT_INFO_DEVICE, &type) || type != HSA_DEVICE_TYPE_GPU ||
        !ask(agent, HSA_AMD_AGENT_INFO_DRIVER_NODE_ID, &node) ||
        !ask(agent, HSA_AMD_AGENT_INFO_DOMAIN, &domain) ||
        !ask(agent, HSA_AMD_AGENT_INFO_BDFID, &location))
        return HSA_STATUS_SUCCESS;
    uint64_t address = pci_address(domain, location >> 8 & 0xff, location >> 3 & 0x1f);
    for (struct device *device = devices; device < devices + device_count; device++) {
        if (device->address == address && device->node == SIDETRACE_UNSET) {
            device->node = node;
            break;
        }
    }
    return HSA_STATUS_SUCCESS;
}

void rocm_learn_devices(void)
{
    const struct library_symbol symbols[] = {LIBRARY_SYMBOL(hip, hipGetDeviceCount)
                                                 LIBRARY_SYMBOL(hip, hipGetDevicePropertiesR0600)};
    void *library = library_loaded(ROCM_HIP);
    int count;
    if (!library || library_bind(library, symbols, COUNT_OF(symbols)) ||
        hip.hipGetDeviceCount(&count) != hipSuccess)
        return;
    hipDeviceProp_t properties;
    while ((int)device_count < MIN(count, GPU_MAX_DEVICES) &&
           hip.hipGetDevicePropertiesR0600(&properties, (int)device_count) == hipSuccess)
        devices[device_count++] = device_from(&properties);
    hsa.hsa_iterate_agents(match_agent, NULL);
}

void rocm_add_devices(void)
{
    for (uint32_t index = 0; index < device_count; index++)
        gpu_add_device(&rocm_gpu, index, &devices[index].properties);
}

uint32_t rocm_device_of(uint32_t node)
{
    for (uint32_t index = 0; index < device_count; index++)
        if (devices[index].node == node)
            return index;
    return MIN(device_count + (uint64_t)node, GPU_MAX_DEVICES - 1); /* a row that HIP's lack */
}

static void note_fork(void)
{
    is_forked = true;
}

ON_FORK(FORK_ROCM, note_fork)
