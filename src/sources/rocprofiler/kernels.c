/* Kernels' names. The SDK gives each once, as its code is loaded, and afterwards only an id. They
 * outlive an unload, since records may still be on their way. */
#include <stdlib.h>

#include "runtime/lock.h"
#include "sources/rocprofiler/tool.h"

#define MAX_BYTES (64 * MIB)
#define BYTES_PER_ENTRY (4 * sizeof(struct map_entry)) /* in a map at its emptiest */

/* Guards the three below. It comes after the work lock, and no other is taken under it. A forked
 * child never gets here. */
static struct lock lock = LOCK_INIT(LOCK_LEAF);
static struct map by_id;
static struct map by_content; /* each device loads the same kernels */
static size_t bytes_used;

static struct sdk_kernel *kernel_in(const struct map *map, uint64_t key)
{
    return (struct sdk_kernel *)map_get(map, key); /* NOLINT(performance-no-int-to-ptr) */
}

static struct sdk_kernel *intern_kernel(struct text name, uint32_t registers)
{
    uint64_t hash = hash_text(name) + registers;
    struct sdk_kernel *kernel = kernel_in(&by_content, hash);
    if (kernel && kernel->registers == registers && text_is(name, kernel->name))
        return kernel;
    size_t size = sizeof *kernel + name.length + 1;
    if (!(kernel = malloc(size)))
        return NULL;
    kernel->registers = registers;
    copy_text(kernel->name, name.length + 1, name);
    if (!map_put(&by_content, hash, (uintptr_t)kernel)) {
        free(kernel);
        return NULL;
    }
    bytes_used += size + BYTES_PER_ENTRY;
    return kernel;
}

void sdk_note_kernel(
    const rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t *symbol)
{
    if (!symbol->kernel_name)
        return;
    struct text name = text_of(symbol->kernel_name);
    if (ends_with(name.bytes, ".kd")) /* the symbol is that of the kernel's descriptor */
        name.length -= strlen(".kd");
    HOLD(&lock);
    if (bytes_used >= MAX_BYTES)
        return;
    struct sdk_kernel *kernel =
        intern_kernel(name, symbol->arch_vgpr_count + symbol->accum_vgpr_count);
    if (kernel && map_put(&by_id, symbol->kernel_id, (uintptr_t)kernel))
        bytes_used += BYTES_PER_ENTRY;
}

const struct sdk_kernel *sdk_find_kernel(uint64_t id)
{
    HOLD(&lock);
    return kernel_in(&by_id, id);
}
