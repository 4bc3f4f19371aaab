/* The one thread that runs every capture's state lifecycle: it turns what other threads have done
 * into events, and carries out the actions. It never does I/O or calls a source itself. */
#pragma once

/* Starts it if need be. 0 or a negative errno. */
int controller_start(void);
