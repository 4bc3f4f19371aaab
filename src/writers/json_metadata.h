/* Holds a program's top-level keys until the end of the events. A zeroed one is empty. */
#pragma once

#include "base/buffer.h"
#include "base/string_table.h"
#include "model/trace.h"

struct metadata_member {
    struct buffer text;
    int64_t time_ns;
};

struct json_metadata {
    ARRAY(struct metadata_member) members;
    struct string_table positions; /* from a key to a position plus one */
    size_t size;
};

/* A key's latest value is kept. 0 or -ENOMEM. */
int json_metadata_add(struct json_metadata *metadata, const struct trace_event *event);
/* Each member ends with a comma. */
void json_metadata_write(const struct json_metadata *metadata, struct buffer *out);
void json_metadata_free(struct json_metadata *metadata);
