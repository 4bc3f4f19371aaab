/* What a node sends in place of a rank's trace: enough to tell whether the rank stands out. */
#pragma once

#include "base/json_emit.h"
#include "base/json_pull.h"

enum { MAX_SUMMARY_STEPS = 32, MAX_SUMMARY_STAYS = 128 };
/* Of any number in it, so that JSON holds it exactly and sums cannot overflow. */
#define MAX_SUMMARY_NUMBER ((INT64_C(1) << 53) - 1)

struct summary_step {
    int64_t number;
    int64_t communication_ns;
};

/* The time in one group's collectives during one step. */
struct summary_stay {
    int64_t step;
    int64_t group;
    int64_t time_ns;
};

struct rank_summary {
    /* Of all whole steps. The waits are means. */
    int64_t whole_steps;
    int64_t median_ns;
    int64_t longest_ns;
    int64_t data_wait_ns;
    int64_t communication_ns;
    bool communicates_on_device;

    /* The first whole steps that fit, by rising number. */
    size_t step_count;
    size_t stay_count;
    struct summary_step steps[MAX_SUMMARY_STEPS];
    struct summary_stay stays[MAX_SUMMARY_STAYS];
};

void rank_summary_emit(struct json_emitter *json, const char *key,
                       const struct rank_summary *summary);
/* Into a zeroed one. Items beyond its room are passed over. */
void rank_summary_read(struct json *json, struct rank_summary *summary);
