/* The names of each domain's numbered categories: lock-free and of fixed size. */
#pragma once

#include "sidetrace.h"

/* A domain is its interned name, and 0 is the default one. So it needs no memory of its own, and
 * libraries that create the same domain share it. */
typedef sidetrace_name nvtx_domain;

/* Does nothing if there is no room. */
void nvtx_name_category(nvtx_domain domain, uint32_t category, sidetrace_name name);
/* 0 if it has none. */
sidetrace_name nvtx_category_name(nvtx_domain domain, uint32_t category);
