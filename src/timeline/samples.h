/* Turns samples into nested spans, as a flame chart shows them: a frame lasts as long as the
 * samples in a row that have it. */
#pragma once

#include "base/map.h"
#include "journal/decoder.h"
#include "timeline/emitter.h"

struct sample_row;

/* Set the emitter and zero the rest. */
struct samples {
    struct emitter *emitter;
    ARRAY(struct sample_row) rows;
    struct map positions; /* from a tid to a position plus one */
    struct buffer name;
};

/* The times are the record's, on the trace's clock and cut to its window. */
void samples_add(struct samples *samples, const struct journal_record *record, int64_t start_ns,
                 int64_t end_ns);
/* Sends what is left, and frees them. */
void samples_finish(struct samples *samples);
