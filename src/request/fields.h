/* The fields of a request. Every front door sets and checks them through this one table. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "sidetrace.h"

enum field_type {
    FIELD_FLAG,
    FIELD_COUNT,
    FIELD_DURATION,
    FIELD_WALL_TIME,
    FIELD_SIZE,
    FIELD_ACTIVITIES,
    FIELD_PATH
};

struct request_field {
    const char *name;
    enum field_type type;
    size_t offset;
    int64_t least;
    int64_t most;
    const char *help;
};

/* It ends with an entry that has no name. */
extern const struct request_field request_fields[];

bool request_looks_back(const struct sidetrace_request *request);

int request_set(struct sidetrace_request *request, const char *name, const char *value,
                struct error *error);

/* Checks a caller's request, of any release's size, and copies it with the defaults filled in. */
int request_accept(struct sidetrace_request *accepted, const struct sidetrace_request *request,
                   struct error *error);

/* What it asks to be recorded, without when or where. */
struct sidetrace_request request_details_of(const struct sidetrace_request *request);

/* An object of the fields that are set, each as a string for request_set. */
void request_add_json(struct buffer *out, const struct sidetrace_request *request);
