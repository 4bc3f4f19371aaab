#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/util.h"

enum { MAX_THREADS = 64 };

struct loop {
    _Atomic size_t next; /* only shares out the work; the joins order its results */
    size_t count;
    void (*work)(void *context, size_t index);
    void *context;
};

static void *take_turns(void *argument)
{
    struct loop *loop = argument;
    for (size_t index; (index = atomic_fetch_add(&loop->next, 1)) < loop->count;)
        loop->work(loop->context, index);
    return NULL;
}

void parallel_for(size_t count, size_t most_threads, void (*work)(void *context, size_t index),
                  void *context)
{
    struct loop loop = {0, count, work, context};
    pthread_t threads[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < MIN(count, MIN(most_threads, MAX_THREADS)) &&
           pthread_create(&threads[started], NULL, take_turns, &loop) == 0)
        started++;
    take_turns(&loop);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

size_t processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}
