/* Picks from a thread's stack the one line that says where it is. */
#pragma once

#include "model/stack_dump.h"

/* How many of the innermost frames are the process's own. The rest are those of a parent at the
 * moment when multiprocessing forked it, which will never run again. */
size_t own_frame_count(const frame_list *frames);
/* As file_is_users, but for the string that multiprocessing gives a spawned worker to run. */
bool frame_is_users(const struct code_place *frames, size_t at);

struct thread_line {
    const struct code_place *users; /* its own innermost frame in the user's code, or NULL */
    const struct code_place *calls; /* the frame inside that one, or NULL */
};

struct thread_line thread_line_of(const struct dumped_thread *thread);
/* "at train.py:41 in step, calling wait (threading.py:320), waiting for a lock". */
void thread_line_add_text(struct buffer *out, const struct dumped_thread *thread);
/* The one that steps, or else the oldest. NULL if it has none. */
const struct dumped_thread *leading_thread(const struct dumped_process *process);
