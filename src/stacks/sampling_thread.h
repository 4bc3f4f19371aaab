/* The one thread that takes samples, for each of its users at that user's rate. Their rounds share
 * one limit on CPU time. */
#pragma once

#include "base/util.h"
#include "runtime/lock.h"

enum sampling_user { SAMPLING_FOR_CAPTURE, SAMPLING_FOR_HISTORY, SAMPLING_USERS };

/* Guards the schedule and the users' samplers. It is held through each round. */
extern struct lock sampling_lock;

/* `before_ns` is when the user's round before it was, or would have been. */
typedef void round_taker(int64_t before_ns, int64_t now_ns);

/* Both need the lock. 0, or why there is no thread. */
int sampling_start(enum sampling_user user, int64_t rate, round_taker *take_round);
void sampling_stop(enum sampling_user user);

/* For the stress test, before any start. */
void sampling_lift_limit(void);
/* In the child of a fork. */
void sampling_forget_parent(void);
