/* Two phases that give ranks one window: all prepare and hold, then all commit to a start ahead. */
#pragma once

#include "client/rank_client.h"

struct roll_call {
    enum { ROLL_DONE, ROLL_GATHERING, ROLL_CALLING } phase;
    const struct sidetrace_request *request;
    struct member *members;
    size_t count;
    size_t next;         /* those before it have done what the phase asks */
    int64_t earliest_ns; /* Unix time */
    int64_t called_ns;
    int calls;
    bool awaits_pace; /* a rank is ready, but has not stepped enough for its pace to be known */
};

/* Sets the command's `hold` if the ranks have a start to agree on. */
void roll_call_init(struct roll_call *roll_call, struct command *capture, struct member *members,
                    size_t count);
/* After any news. Members that are not followed any more are passed over. */
void roll_call_advance(struct roll_call *roll_call, const bool *is_followed);
