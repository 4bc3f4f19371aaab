/* The flight recorder's options, from text, from the environment and from a caller. */
#pragma once

#include "request/field_table.h"
#include "sidetrace.h"

#define FLIGHT_VARIABLE "SIDETRACE_FLIGHT"

/* It ends with an entry that has no name. */
extern const struct field flight_fields[];
extern const struct field_table flight_table;

int flight_options_from_environment(struct sidetrace_flight *options, struct error *error);
/* Checks a caller's, which may be NULL, and copies them with the defaults filled in. */
int flight_options_accept(struct sidetrace_flight *accepted, const struct sidetrace_flight *given,
                          struct error *error);
