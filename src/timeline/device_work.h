/* Links a device's work to the call, the operator and the annotation that launched it. */
#pragma once

#include "timeline/collectives.h"
#include "timeline/launches.h"
#include "timeline/streams.h"

/* Set streams.emitter and zero the rest. */
struct work {
    struct launches launches;
    struct streams streams;
    struct collectives collectives;
    ARRAY(struct trace_event) annotations; /* each as wide as its work so far */
    struct map annotation_positions;       /* from an id and a row to a position plus one */
    int64_t extra_flows;
};

/* `span` is the record as an event, with its times. This sets its pid and tid. */
void work_add(struct work *work, const struct journal_record *record, struct trace_event *span);
/* Sends what is left, and frees it. */
void work_finish(struct work *work);
