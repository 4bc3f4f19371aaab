/* The job's Unix socket, served by one thread that sleeps until a client or a capture has
 * something. */
#pragma once

/* Starts it in a forked process that has become a rank, if an ancestor had one. On any thread. */
void server_start_for_rank(void);
