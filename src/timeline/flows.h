/* Joins the two ends of flows, in bounded memory. Only whole flows reach the consumer. */
#pragma once

#include "timeline/emitter.h"

struct flow_point {
    struct text name; /* lasts as long as the flows */
    uint64_t value;
    int64_t pid;
    int64_t tid;
    int64_t time_ns;
};

/* A zeroed one is empty. */
struct flows {
    struct flow_point *starts;     /* a table in which newer starts replace older ones */
    struct flow_point *early_ends; /* likewise, for starts that a sink may yet deliver */
    ARRAY(struct flow_point) waiting_ends;
    size_t due_count; /* the first of them, which have waited through a whole round */
    int64_t last_id;
};

void flows_add_start(struct flows *flows, struct emitter *emitter, const struct flow_point *start);
void flows_add_end(struct flows *flows, struct emitter *emitter, const struct flow_point *end);
/* Call it between rounds of draining. What one thread did before another's record may lie as late
 * in the journal as the next round, so ends from another thread wait that long. */
void flows_next_round(struct flows *flows, struct emitter *emitter);
void flows_free(struct flows *flows);
