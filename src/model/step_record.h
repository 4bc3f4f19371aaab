/* What a job publishes of each step, under `sidetrace run` with a monitor. */
#pragma once

#include "base/util.h"

/* Times that the job adds up as they pass. They can overlap each other. */
enum step_part {
    STEP_DATA,       /* the stepping thread waited for a DataLoader */
    STEP_COLLECTIVE, /* a collective ran on the host, as gloo's do */
    STEP_GC,
    STEP_EXCUSED, /* an evaluation or the like, which does not make the step a slow one */
    STEP_PARTS
};

struct step_record {
    int64_t number; /* the program's, which may jump, repeat or start again */
    int64_t end_unix_ns;
    int64_t duration_ns;
    int64_t parts_ns[STEP_PARTS];
    int64_t cpu_ns;       /* of the stepping thread */
    int64_t was_captured; /* 1 if a capture ran in it, which slows it */
    /* The monitor fills in these two, from what it reads several times a second. */
    int64_t cpu_wait_ns; /* the stepping thread was ready, but had no CPU */
    int64_t resident_bytes;
};
