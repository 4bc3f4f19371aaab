/* The page's data on memory, which tools/web/memory.js draws. */
#pragma once

#include "analysis/summary.h"
#include "base/json_emit.h"

/* As the member "devices" of the open object. */
void page_add_memory(struct json_emitter *json, const struct summary *summary);
