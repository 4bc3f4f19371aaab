/* Reads this process's own memory at addresses that another thread may have freed. */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

/* Returns how many bytes could be read. It takes no lock, and a bad address raises no signal. */
size_t safe_read(void *to, uintptr_t from, size_t size);
/* The same for several ranges, which are put end to end. It stops at the first bad one. */
size_t safe_read_ranges(void *to, const struct iovec *ranges, size_t count);

/* Saves each later read of this thread a system call. Only for a thread that never forks. */
void safe_read_remember_pid(void);

static inline struct iovec safe_range(uintptr_t from, size_t size)
{
    return (struct iovec){(void *)from, size}; /* NOLINT(performance-no-int-to-ptr) */
}
