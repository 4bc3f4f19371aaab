#pragma once

#include <stdbool.h>

/* Starts a detached thread that takes none of the job's signals. 0 or a negative errno. */
int thread_start(void *(*run)(void *), void *argument);

/* Names the calling thread, and keeps it from preempting the job's thread that wakes it. */
void thread_become_background(const char *name);

/* Names the calling thread, and has it run as soon as it wakes. A sampler that waited its turn on a
 * busy CPU would see the job only where that lets go of it. */
void thread_become_punctual(const char *name);

/* Moves the calling thread to another of its CPUs, if it has one. It may come back. */
void thread_leave_cpu(void);

/* Of this process. */
bool thread_is_alive(int tid);
