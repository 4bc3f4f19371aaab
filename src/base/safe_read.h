/* Reads this process's own memory at addresses that another thread may have freed. */
#pragma once

#include "base/util.h"

/* Returns how many bytes could be read. It takes no lock, and a bad address raises no signal. */
size_t safe_read(void *to, uintptr_t from, size_t size);
