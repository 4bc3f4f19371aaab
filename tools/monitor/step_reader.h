/* Reads one rank's step log, and adds what /proc says of the rank. */
#pragma once

#include "monitor/consumer.h"
#include "runtime/step_log.h"

struct step_reader {
    const struct step_log *log; /* the rank can write anything there */
    struct monitored_rank rank;
    uint64_t read;
    int64_t tid;
    int64_t waited_ns;     /* for a CPU, by that thread, in all */
    int64_t unassigned_ns; /* of that, what no step has got yet */
    int64_t resident_bytes;
};

/* 0, -EPROTO for the log of another release, or another negative errno. */
int step_reader_open(struct step_reader *reader, int fd, int64_t pid);
void step_reader_close(struct step_reader *reader);
/* The steps that are new. */
size_t step_reader_take(struct step_reader *reader, struct step_record records[STEP_LOG_RECORDS]);
/* That of the newest. */
int64_t step_reader_rank(const struct step_reader *reader);
