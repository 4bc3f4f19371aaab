/* Answers a request for stacks on a thread of its own, since a worker may be slow to answer and the
 * server has other clients. */
#pragma once

#include "base/buffer.h"

struct stacks_task;

/* Where workers leave their answers, and what to call when a task is done. Before any start. */
void stacks_tasks_set_up(const char *directory, void (*wake)(void));
/* At exit, or a task would leave its workers' directory behind. The wait is bounded. */
void stacks_tasks_await(void);
/* NULL without memory, or if too many are running. */
struct stacks_task *stacks_task_start(bool skips_workers);
/* The lines of the answer, or NULL until it is done. */
const struct buffer *stacks_task_result(const struct stacks_task *task);
/* It never waits. The task may be NULL. */
void stacks_task_release(struct stacks_task *task);
