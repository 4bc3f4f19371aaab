/* Kineto's configuration text, and the request that it means. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "sidetrace.h"

enum setting_name {
    SETTING_ITERATIONS,
    SETTING_DURATION,
    SETTING_START_ITERATION,
    SETTING_ROUNDUP,
    SETTING_START_TIME,
    SETTING_WARMUP_ITERATIONS,
    SETTING_WARMUP,
    SETTING_BUFFER_SIZE,
    SETTING_SHAPES,
    SETTING_STACKS,
    SETTING_MEMORY,
    SETTING_FLOPS,
    SETTING_ACTIVITIES,
    SETTING_LOG_FILE,
    SETTING_TRACE_ID,
    SETTING_ENABLED,
    SETTINGS
};

struct setting {
    const char *key; /* NULL unless the text sets it */
    size_t line;
    int64_t value;    /* a number, a flag, or a mask of activities */
    const char *unit; /* of the number, as request_set reads it */
    bool is_settled;  /* honoured, overridden or named as idle */
};

struct config {
    struct setting settings[SETTINGS];
    char log_file[PATH_MAX];
    char trace_id[sizeof((struct sidetrace_report){0}.id)];
    char idle[2048]; /* a sentence that names what has no effect here, or empty */
    bool chose_start_step;
};

/* Every message begins with the number of its line. */
int config_parse(struct config *config, struct text text, struct error *error);
/* Adds a name to `idle`, once. */
void config_name_idle(struct config *config, const char *name);

/* Fills in what the request leaves unset; its output may then point into `config`. The length, the
 * start and the warm-up each come whole from one of the two. Only a request from dynolog takes the
 * trace id. */
int config_apply(struct config *config, struct sidetrace_request *request, bool is_from_dynolog,
                 struct error *error);
/* As in Kineto, a start iteration that the job has passed gives way to the round-up. */
void config_catch_up(const struct config *config, struct sidetrace_request *request, int64_t step);
