/* Runs a program that the job cannot wait for, and whose end sends it no SIGCHLD. */
#pragma once

#include <stddef.h>

/* Returns once the program has written to its standard output, which it must do once and last, or
 * has ended. `answer` gets that as a string. 0, or a negative errno if it could not be started. */
int detached_run(char *const *command, char *const *environment, char *answer, size_t size);
