#pragma once

#include "base/json_emit.h"
#include "model/samples.h"

/* Null if `place` is NULL. */
static inline void place_emit(struct json_emitter *json, const char *key,
                              const struct code_place *place)
{
    if (!place) {
        json_emit_null(json, key);
        return;
    }
    json_emit_object(json, key);
    json_emit_text(json, "file", place->file);
    json_emit_integer(json, "line", place->line);
    json_emit_text(json, "function", place->function);
    json_end_object(json);
}
