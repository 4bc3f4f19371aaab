/* Turns what NVTX says of an event into a name and arguments, and records it. */
#pragma once

#define NVTX_NO_IMPL /* the types, without the side that calls a tool */
#include <nvtx3/nvToolsExt.h>

#include "base/util.h"
#include "sidetrace.h"
#include "sources/nvtx/categories.h"

/* Room for a wide string as UTF-8. A longer one is cut. */
struct nvtx_utf8 {
    char bytes[4096];
};

/* Its bytes are NULL for a registered string that found no room. */
struct text nvtx_message_text(int32_t type, nvtxMessageValue_t message, struct nvtx_utf8 *room);

/* `attributes` may be NULL. */
sidetrace_span nvtx_begin(nvtx_domain domain, const nvtxEventAttributes_t *attributes);
void nvtx_mark(nvtx_domain domain, const nvtxEventAttributes_t *attributes);

static inline bool nvtx_is_recording(void)
{
    return UNLIKELY(sidetrace_is_recording(SIDETRACE_USER_ANNOTATION));
}
