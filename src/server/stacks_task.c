#include "server/stacks_task.h"

#include <stdlib.h>

#include "base/files.h"
#include "children/inquiry.h"
#include "children/worker_dumps.h"
#include "runtime/thread.h"
#include "stacks/own_dump.h"

enum { MAX_RUNNING = PAGE_INQUIRIES / 2 };

/* The atomics are sequentially consistent. */
struct stacks_task {
    bool skips_workers;
    struct buffer lines;
    _Atomic bool is_done; /* stored after `lines`, and loaded in stacks_task_result */
    _Atomic int holders;  /* the thread and the session; the last frees it */
};

/* Fixed while the server runs. */
static char prefix[PATH_MAX];
static void (*wake_server)(void);

static _Atomic int running; /* it falls once a task's files are gone */
static struct eventcount ended;

void stacks_tasks_set_up(const char *directory, void (*wake)(void))
{
    path_format(prefix, "%s/stacks", directory);
    wake_server = wake;
    atomic_store(&running, 0); /* the child of a fork has none of its parent's */
}

void stacks_tasks_await(void)
{
    eventcount_await_zero(&ended, &running, monotonic_ns() + REPLY_TIMEOUT_NS + SECOND);
}

void stacks_task_release(struct stacks_task *task)
{
    if (!task || atomic_fetch_sub(&task->holders, 1) > 1)
        return;
    buffer_free(&task->lines);
    free(task);
}

static void answer(struct stacks_task *task)
{
    struct stack_dump dump = {0};
    stack_dump_add_self(&dump);
    if (!task->skips_workers)
        stack_dump_add_workers(&dump, prefix);
    stack_dump_encode(&task->lines, &dump);
    task->lines.failed |= dump.failed;
    stack_dump_free(&dump);
    atomic_fetch_sub(&running, 1);
    eventcount_notify(&ended);
    atomic_store(&task->is_done, true);
}

static void *run_task(void *task)
{
    thread_become_background("sidetrace-dump");
    answer(task);
    wake_server();
    stacks_task_release(task);
    return NULL;
}

struct stacks_task *stacks_task_start(bool skips_workers)
{
    struct stacks_task *task = atomic_load(&running) < MAX_RUNNING ? calloc(1, sizeof *task) : NULL;
    if (!task)
        return NULL;
    task->skips_workers = skips_workers;
    atomic_fetch_add(&running, 1);
    atomic_store(&task->holders, 2);
    if (thread_start(run_task, task) != 0) { /* a job that has run out of threads is worth a look */
        atomic_store(&task->holders, 1);
        answer(task);
    }
    return task;
}

const struct buffer *stacks_task_result(const struct stacks_task *task)
{
    return atomic_load(&task->is_done) ? &task->lines : NULL;
}
