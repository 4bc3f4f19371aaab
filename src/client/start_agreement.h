/* Two phases that give ranks one window: all prepare and hold, then all commit to a start ahead. */
#pragma once

#include "client/rank_client.h"

struct start_agreement {
    enum { AGREEMENT_DONE, AGREEMENT_GATHERING, AGREEMENT_POLLING } phase;
    const struct sidetrace_request *request;
    struct rank_client *clients;
    size_t count;
    size_t next;         /* those before it have done what the phase asks */
    int64_t earliest_ns; /* Unix time */
    int64_t called_ns;
    int calls;
    bool awaits_pace; /* a rank is ready, but has not stepped enough for its pace to be known */
};

/* Sets the command's `hold` if the ranks have a start to agree on. */
void start_agreement_init(struct start_agreement *agreement, struct command *capture,
                          struct rank_client *clients, size_t count);
/* After any progress. Clients that are not followed any more are passed over. */
void start_agreement_advance(struct start_agreement *agreement, const bool *is_followed);
