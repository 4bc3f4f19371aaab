/* A capture of the past: its drain takes an excerpt of the ring in place of live records. */
#pragma once

#include "capture/kind.h"
#include "protocol/protocol.h"

/* Set the reason, with its steps as indices, and zero the rest. */
struct snapshot_reader {
    struct snapshot_reason reason;
    struct excerpt excerpt;
    struct buffer holders;
};

/* The drain's `prepare`, `begin` and `end`. Their state begins with a snapshot_reader. */
void snapshot_reader_prepare(void *state, struct drain *drain);
void snapshot_reader_begin(void *state, struct drain *drain);
void snapshot_reader_end(void *state, struct drain *drain);
