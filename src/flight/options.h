/* The flight recorder's options, from text, from the environment and from a caller. */
#pragma once

#include "base/error.h"
#include "sidetrace.h"

#define FLIGHT_VARIABLE "SIDETRACE_FLIGHT"

struct flight_field {
    const char *name;
    const char *flag;     /* of `sidetrace run` */
    const char *variable; /* through which that reaches the job */
    const char *help;
};

/* It ends with an entry that has no name. */
extern const struct flight_field flight_fields[];

int flight_options_set(struct sidetrace_flight *options, const char *name, const char *value,
                       struct error *error);
int flight_options_from_environment(struct sidetrace_flight *options, struct error *error);
/* Checks a caller's, which may be NULL, and copies them with the defaults filled in. */
int flight_options_accept(struct sidetrace_flight *accepted, const struct sidetrace_flight *given,
                          struct error *error);
