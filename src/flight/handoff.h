/* How a flight recorder's ring reaches the process that `sidetrace run` leaves beside the job. */
#pragma once

/* The name of that process's socket in the sockets' directory. */
#define KEEPER_VARIABLE "SIDETRACE_FLIGHT_HOLDER"

/* Sends a ring's descriptor there. The connection's end tells of this process's. */
void handoff_send_ring(const char *directory, const char *keeper, int ring_fd);
/* The descriptor that has arrived on such a connection, or a negative errno. */
int handoff_receive_ring(int connection);
