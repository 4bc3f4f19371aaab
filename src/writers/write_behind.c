#include "writers/write_behind.h"

#include <sys/prctl.h>

#include "runtime/thread.h"

/* A smaller file is not worth a thread. */
#define MIN_SIZE (1 * MIB)

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

/* It inherits its owner's priority. */
static void *run_writer(void *argument)
{
    struct write_behind *behind = argument;
    prctl(PR_SET_NAME, "sidetrace-write");
    for (bool goes_on = true; goes_on; sem_post(&behind->done)) {
        await(&behind->given);
        goes_on = behind->write != NULL;
        if (goes_on)
            behind->write(behind->context, buffer_text(&behind->bytes));
    }
    return NULL;
}

static bool start(struct write_behind *behind)
{
    return sem_init(&behind->given, 0, 0) == 0 && sem_init(&behind->done, 0, 0) == 0 &&
           thread_start(run_writer, behind) == 0;
}

static void wake(struct write_behind *behind, bytes_writer *write)
{
    behind->write = write;
    behind->is_busy = true;
    sem_post(&behind->given);
}

void write_behind_give(struct write_behind *behind, struct buffer *bytes, bytes_writer *write,
                       void *context)
{
    struct buffer spare = behind->bytes;
    spare.length = 0;
    if (!behind->has_thread && behind->written >= MIN_SIZE)
        behind->has_thread = start(behind);
    if (!behind->has_thread || !buffer_reserve(&spare, bytes->length)) {
        behind->written += bytes->length;
        write(context, buffer_text(bytes));
        return;
    }
    behind->bytes = *bytes;
    behind->context = context;
    *bytes = spare;
    wake(behind, write);
}

void write_behind_wait(struct write_behind *behind)
{
    if (behind->is_busy)
        await(&behind->done);
    behind->is_busy = false;
}

void write_behind_end(struct write_behind *behind)
{
    write_behind_wait(behind);
    if (behind->has_thread) {
        wake(behind, NULL);
        write_behind_wait(behind);
    }
    buffer_free(&behind->bytes);
    *behind = (struct write_behind){0};
}
