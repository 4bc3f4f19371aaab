#include "sources/nvtx/categories.h"

#include <stdatomic.h>

#include "base/util.h"

enum { ENTRY_BITS = 12, MAX_PROBES = 64 };

/* Sequentially consistent. nvtx_name_category claims a key for good and then stores the name;
 * nvtx_category_name sees 0 in between. */
static struct entry {
    _Atomic uint64_t key;
    _Atomic sidetrace_name name;
} entries[1 << ENTRY_BITS];

static struct entry *find(nvtx_domain domain, uint32_t category, bool may_claim)
{
    uint64_t key = (uint64_t)domain << 32 | category;
    size_t home = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - ENTRY_BITS);
    for (size_t probe = 0; probe < MAX_PROBES; probe++) {
        struct entry *entry = &entries[(home + probe) % COUNT_OF(entries)];
        uint64_t found = atomic_load(&entry->key);
        if (found == 0 && !may_claim)
            break;
        if ((found == 0 && atomic_compare_exchange_strong(&entry->key, &found, key)) ||
            found == key)
            return entry;
    }
    return NULL;
}

void nvtx_name_category(nvtx_domain domain, uint32_t category, sidetrace_name name)
{
    struct entry *entry = category != 0 ? find(domain, category, true) : NULL;
    if (entry)
        atomic_store(&entry->name, name);
}

sidetrace_name nvtx_category_name(nvtx_domain domain, uint32_t category)
{
    struct entry *entry = find(domain, category, false);
    return entry ? atomic_load(&entry->name) : 0;
}
