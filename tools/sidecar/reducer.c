#include "sidecar/reducer.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "analysis/reduction.h"
#include "base/files.h"
#include "model/report.h"
#include "writers/convert.h"

/* The node is busy training, and each holds one trace's model in memory. */
enum { REDUCTIONS_AT_ONCE = 2 };

static sem_t turns;

struct task {
    const struct capture_progress *progress;
    struct answer *answer;
    bool is_reduced;
    _Atomic bool is_abandoned; /* orders nothing; the join orders the rest */
};

static int check_abandoned(void *task, double fraction)
{
    (void)fraction;
    return atomic_load(&((struct task *)task)->is_abandoned) ? -EINTR : 0;
}

/* It is the capture's write stage, so the report is the one that the requester would have made. */
static bool reduce(struct task *task)
{
    struct sidetrace_report *report = &task->answer->progress.report;
    char output[PATH_MAX];
    if (path_format(output, "%s.sidetrace", task->progress->journal) != 0)
        return false;
    struct summary summary;
    summary_init_for_job(&summary, (struct model_options){0});
    struct conversion conversion = {.journal = task->progress->journal,
                                    .output = output,
                                    .progress = check_abandoned,
                                    .context = task,
                                    .observer = &summary.sink};
    *report = task->progress->report;
    convert_capture(&conversion, report, monotonic_ns());
    report->output[0] = '\0';
    bool is_reduced = outcome_has_trace(report->outcome) && summary_finish(&summary) == 0 &&
                      rank_summary_make(&task->answer->summary, &summary) == 0;
    summary_free(&summary);
    return is_reduced;
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    while (sem_wait(&turns) != 0)
        continue;
    task->is_reduced = !atomic_load(&task->is_abandoned) && reduce(task);
    sem_post(&turns);
    return NULL;
}

static bool reduce_on_thread(const struct capture_progress *progress, struct answer *answer,
                             bool (*keep_alive)(void *context), void *context)
{
    struct task task = {.progress = progress, .answer = answer};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_task, &task) != 0)
        return false;
    while (pthread_timedjoin_np(thread, NULL, &(struct timespec){time(NULL) + 2, 0}) == ETIMEDOUT)
        if (!keep_alive(context))
            atomic_store(&task.is_abandoned, true);
    return task.is_reduced;
}

void reducer_install(struct tcp_listener *server)
{
    if (sem_init(&turns, 0, REDUCTIONS_AT_ONCE) == 0)
        server->reduce = reduce_on_thread;
}
