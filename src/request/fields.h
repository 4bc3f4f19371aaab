/* The fields of a request. Every front door sets and checks them through this one table. */
#pragma once

#include "base/json_emit.h"
#include "request/field_table.h"
#include "sidetrace.h"

enum { MAX_SAMPLE_RATE = 10000 };

/* It ends with an entry that has no name. */
extern const struct field request_fields[];
extern const struct field_table request_table;

bool request_starts_at_a_step(const struct sidetrace_request *request);
bool request_looks_back(const struct sidetrace_request *request);

int request_set(struct sidetrace_request *request, const char *name, const char *value,
                struct error *error);

/* Checks a caller's request, of any release's size, and copies it with the defaults filled in. */
int request_accept(struct sidetrace_request *accepted, const struct sidetrace_request *request,
                   struct error *error);

/* What it asks to be recorded, without when or where. */
struct sidetrace_request request_details_of(const struct sidetrace_request *request);

/* An object of the fields that are set, each as a string for request_set. */
void request_emit(struct json_emitter *json, const char *key,
                  const struct sidetrace_request *request);
