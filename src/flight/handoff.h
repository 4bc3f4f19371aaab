/* How a flight recorder's ring reaches its launcher, and its triggers the job's other ranks. */
#pragma once

#include "flight/recorder.h"

/* The name of the launcher's socket in the sockets' directory. */
#define KEEPER_VARIABLE "SIDETRACE_FLIGHT_HOLDER"

/* Sends a ring's descriptor there. The connection's end tells of this process's. */
void handoff_send_ring(int ring_fd);
/* The descriptor that has arrived on such a connection, or a negative errno. */
int handoff_receive_ring(int connection);
/* Tells the ranks on this node that are in one job with that process; or, if it is dead, in the job
 * of that name. */
void broadcast_trigger(const struct trigger *trigger, const char *directory, int64_t pid,
                       int64_t rank, const char *job);
