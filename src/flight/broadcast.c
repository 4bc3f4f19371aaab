#include "flight/broadcast.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/discovery.h"
#include "runtime/hooks.h"
#include "runtime/role.h"
#include "runtime/thread.h"

#define EXIT_TIMEOUT_NS SECOND

/* Sequentially consistent. The count falls, and then `ended` is notified. */
static const char *_Atomic own_directory;
static _Atomic int running;
static struct eventcount ended;

void broadcast_set_directory(const char *directory)
{
    atomic_store(&own_directory, directory);
}

/* From one rank's indices to another's. */
static void translate(struct snapshot_reason *reason, struct step_position from,
                      struct step_position to)
{
    bool by_number = from.is_consecutive && to.is_consecutive;
    int64_t shift = step_offset(from, by_number) - step_offset(to, by_number);
    int64_t *steps[] = {&reason->until_step, &reason->slow_step};
    for (size_t at = 0; at < COUNT_OF(steps); at++)
        if (*steps[at] != 0)
            *steps[at] = MAX(*steps[at] + shift, 1);
}

/* Processes that were given no rank all have 0. */
static bool has_namesake(const process_list *found, const struct found_process *process)
{
    for (const struct found_process *other = found->items; other < found->items + found->count;
         other++)
        if (other != process && other->job == process->job && !other->is_auxiliary &&
            other->status.process.rank == process->status.process.rank)
            return true;
    return false;
}

void broadcast_trigger(const struct trigger *trigger, const char *directory, int64_t pid,
                       int64_t rank, const char *job)
{
    process_list found = {0};
    struct error error = {0};
    discover_in(directory, &found, &error);
    const struct found_process *self = NULL;
    for (size_t at = 0; at < found.count; at++)
        if (found.items[at].status.process.pid == pid && found.items[at].is_visible)
            self = &found.items[at];
    for (size_t at = 0; at < found.count; at++) {
        struct found_process *other = &found.items[at];
        bool is_peer = self ? other->job == self->job : *job && strcmp(other->status.job, job) == 0;
        if (!is_peer || other == self || other->is_auxiliary || other->error.code != 0)
            continue;
        struct command command = {.operation = OP_TRIGGER, .reason = trigger->reason};
        command.request = SIDETRACE_REQUEST(.last_steps = trigger->last_steps);
        snprintf(command.reason.message, sizeof command.reason.message,
                 "On rank %" PRId64 ": %.220s", rank, trigger->reason.message);
        command.reason.is_by_index = true;
        if (other->status.process.rank == rank || has_namesake(&found, other))
            command.reason.named_unix_ns = 0; /* or one file would replace another */
        if (self)
            translate(&command.reason, self->status.position, other->status.position);
        client_send(&other->stream, &command, &error);
    }
    process_list_free(&found);
}

static void end_broadcast(struct trigger *trigger)
{
    free(trigger);
    atomic_fetch_sub(&running, 1);
    eventcount_notify(&ended);
}

static void *run_broadcast(void *trigger)
{
    thread_become_background("sidetrace-tell");
    broadcast_trigger(trigger, atomic_load(&own_directory), getpid(), process_identify().rank,
                      role_job());
    end_broadcast(trigger);
    return NULL;
}

void broadcast_start(const struct trigger *trigger)
{
    struct trigger *copy = atomic_load(&own_directory) ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return;
    *copy = *trigger;
    atomic_fetch_add(&running, 1);
    if (thread_start(run_broadcast, copy) != 0)
        end_broadcast(copy);
} /* NOLINT(clang-analyzer-unix.Malloc): the thread frees it */

static void await_broadcasts(void)
{
    eventcount_await_zero(&ended, &running, monotonic_ns() + EXIT_TIMEOUT_NS);
}

static void forget_parent(void)
{
    own_directory = NULL;
    running = 0;
}

ON_EXIT(EXIT_BROADCASTS, await_broadcasts)
ON_FORK(FORK_BROADCASTS, forget_parent)
