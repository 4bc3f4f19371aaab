/* `capture --config FILE`: Kineto's configuration text, which the other flags override. */
#pragma once

#include "base/buffer.h"
#include "cli/arguments.h"
#include "request/kineto_config.h"

struct field_flag {
    const char *field;
    const char *value;
};

/* A zeroed one names no file. */
struct config_file {
    const char *path;
    ARRAY(struct field_flag) flags;
    struct config config;
};

#define CONFIG_HELP \
    "  --config FILE         take the rest from Kineto's KEY=VALUE text; - is standard input\n"

/* Remembers a field that a flag has set: a zero in the request does not tell. */
void config_file_note_flag(struct config_file *file, const char *field, const char *value);
/* Call it once, after the last flag. The request may then point into `file`. */
void config_file_apply(struct config_file *file, const struct arguments *arguments,
                       struct sidetrace_request *request, bool until_stopped);
