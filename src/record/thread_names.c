#include "record/thread_names.h"

#include <stdatomic.h>

#include "record/names.h"

/* One for every id that Linux can give. Only pages that are written take memory. The release in
 * thread_names_set pairs with the acquire in thread_names_get, and hands over the name's text. */
static _Atomic sidetrace_name titles[1 << 22];

void thread_names_set(uint64_t tid, struct text title)
{
    title.length = MIN(title.length, THREAD_NAME_MAX_LENGTH);
    if (tid < COUNT_OF(titles))
        atomic_store_explicit(&titles[tid], names_intern_foreign(title), memory_order_release);
}

struct text thread_names_get(int32_t tid)
{
    if ((uint32_t)tid >= COUNT_OF(titles))
        return TEXT("");
    return names_text(atomic_load_explicit(&titles[tid], memory_order_acquire));
}
