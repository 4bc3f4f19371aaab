/* The members of a status that say how a process is doing. A job of 0.1.0 sends none of them. */
#pragma once

#include "base/json_emit.h"
#include "base/json_pull.h"
#include "runtime/recent_steps.h"

/* Each is 0 if it is not known. */
struct vitals {
    struct recent_steps recent;
    int64_t in_step_ns; /* how long the present step has lasted */
    int64_t resident_bytes;
};

void vitals_emit_members(struct json_emitter *json, const struct vitals *vitals);
/* False, with nothing read, if the key is not one of these. */
bool vitals_read_member(struct json *json, struct vitals *vitals);
