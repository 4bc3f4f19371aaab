/* How a flight recorder's ring reaches the process that `sidetrace run` leaves beside the job. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The name of that process's socket in the sockets' directory. */
#define KEEPER_VARIABLE "SIDETRACE_FLIGHT_HOLDER"

/* Whether a socket's name, from the environment, is that of the rings' keeper or the monitor. */
bool handoff_is_sidecars(const char *name);
/* Sends a ring's descriptor there. The connection's end tells of this process's. */
void handoff_send_ring(const char *directory, const char *keeper, int ring_fd);
/* As recv. `fd` gets the descriptor that came with the bytes, or a negative errno. */
ssize_t handoff_receive(int connection, char *bytes, size_t size, int *fd);
