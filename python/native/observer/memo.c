#include "memo.h"

void memo_add(struct memo *memo, uint64_t key, sidetrace_name name)
{
    size_t number = atomic_fetch_add_explicit(&memo->made, 1, memory_order_relaxed) + 1;
    if (number > COUNT_OF(memo->entries))
        return;
    memo->entries[number - 1].key = key;
    memo->entries[number - 1].name = name;
    for (size_t probe = 0; probe < MEMO_PROBES; probe++) {
        uint16_t unused = 0;
        if (atomic_compare_exchange_strong_explicit(&memo->index[memo_place(key, probe)], &unused,
                                                    (uint16_t)number, memory_order_release,
                                                    memory_order_relaxed))
            return;
    }
}

/* Only what comes twice is kept. Layers of equal shape repeat a learning rate that no later step
 * has, so within one optimizer's step a real scalar counts once. */
bool bundle_memo_wants(struct bundle_memo *memo, struct bundle_key key, uint32_t optimizer_step)
{
    const struct memo *part = bundle_memo_part(memo, key);
    uint32_t step = key.has_real ? optimizer_step : 0;
    uint64_t mark = key.hash >> 32 << 32 | step;
    uint64_t before = atomic_exchange_explicit(&memo->seen[key.hash / 2 % MEMO_PLACES], mark,
                                               memory_order_relaxed);
    return before >> 32 == mark >> 32 && (step == 0 || before != mark) &&
           atomic_load_explicit(&part->made, memory_order_relaxed) < COUNT_OF(part->entries);
}
