/* The page's flame graphs, as the JSON that web/flame.js reads. */
#pragma once

#include "analysis/model.h"
#include "base/json_emit.h"

/* A member "threads" with the busiest, the training thread first, and that many frames in all. */
void page_add_stacks(struct json_emitter *json, const struct model *model, size_t max_frames);
