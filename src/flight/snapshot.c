#include "flight/snapshot.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "capture/capture.h"
#include "journal/writer.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

#define SPREAD_TIMEOUT_NS SECOND

/* Guards `saved`. It comes after the flight recorder's lock, and before captures_lock. */
static struct lock lock = LOCK_INIT(LOCK_GPU_WORK);
static struct saved {
    int64_t files;
    int64_t bytes;
    bool was_refused;
    unsigned spreading;
} saved;
static struct eventcount spread_ended;

struct broadcast {
    trigger_spreader *spread;
    struct trigger trigger;
};

static void *run_spreader(void *argument)
{
    struct broadcast *broadcast = argument;
    thread_become_background("sidetrace-alarm");
    broadcast->spread(&broadcast->trigger);
    free(broadcast);
    HOLD(&lock);
    saved.spreading--;
    eventcount_notify(&spread_ended);
    return NULL;
}

static void start_spreader(trigger_spreader *spread, const struct trigger *trigger)
{
    struct broadcast *broadcast = malloc(sizeof *broadcast);
    if (!broadcast)
        return;
    *broadcast = (struct broadcast){spread, *trigger};
    if (thread_start(run_spreader, broadcast) == 0)
        saved.spreading++;
    else
        free(broadcast);
}

int saving_begin(const struct trigger *trigger, const struct sidetrace_flight *options,
                 trigger_spreader *spread, sidetrace_capture **handle)
{
    HOLD(&lock);
    bool is_capped = options && strcmp(trigger->reason.trigger, "crash") != 0;
    struct capture_options how = {.reason = trigger->reason};
    struct sidetrace_request request = SIDETRACE_REQUEST(.output = options ? options->output : NULL,
                                                         .last_steps = trigger->last_steps);
    if (is_capped && (saved.files >= options->max_files || saved.bytes >= options->max_bytes)) {
        how.refusal = "The flight recorder has saved as much as max_files and max_bytes allow.";
        if (saved.was_refused && !handle)
            return 0; /* it has been said */
        saved.was_refused = true;
    } else if (is_capped) {
        request.max_size = MAX(MIN(options->max_bytes - saved.bytes, 4 * GIB), JOURNAL_MIN_SIZE);
    }
    sidetrace_capture *capture = NULL;
    int err = capture_submit(&request, how, &capture, &(struct error){0});
    if (err == 0 && sidetrace_capture_wait(capture, SIDETRACE_STAGE_COLLECT, 0) != -ECANCELED) {
        saved.files++;
        if (spread && !trigger->is_heard)
            start_spreader(spread, trigger);
    }
    if (handle)
        *handle = capture;
    else
        sidetrace_capture_release(capture);
    return err;
}

void saving_count_file(const char *path)
{
    struct stat file;
    int64_t size = stat(path, &file) == 0 ? file.st_size : 0;
    HOLD(&lock);
    saved.bytes += size;
}

static bool is_spreading(void)
{
    HOLD(&lock);
    return saved.spreading > 0;
}

void saving_finish(void)
{
    int64_t deadline_ns = monotonic_ns() + SPREAD_TIMEOUT_NS;
    uint32_t seen = eventcount_read(&spread_ended);
    while (is_spreading() && eventcount_wait(&spread_ended, seen, deadline_ns))
        seen = eventcount_read(&spread_ended);
}

static void forget_parent(void)
{
    lock_reset(&lock);
    saved = (struct saved){0};
}

ON_FORK(FORK_SNAPSHOTS, forget_parent)
