#include "client/coordinator.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/parallel.h"
#include "client/start_agreement.h"

#define TICK_NS (100 * MILLISECOND)
#define SILENCE_NS (10 * SECOND)
enum { TICKS_PER_HEARTBEAT = 10, MOST_WRITERS = 8, EVENTS_AT_ONCE = 64 };

struct writer {
    struct member *member; /* the thread's until it is done; NULL while there is none */
    pthread_t thread;
    struct writing writing;
    _Atomic bool is_done; /* the join orders the rest */
    int waker;
};

struct run {
    struct crew *crew;
    int poller;
    int waker;
    size_t unfinished;
    bool *is_followed; /* for each member: this thread may use it */
    size_t *writable;  /* a queue of members */
    size_t queued, dequeued;
    struct writer writers[MOST_WRITERS];
    _Atomic bool must_leave;
    enum crew_order order;
    struct roll_call roll_call;
};

static void *run_writer(void *argument)
{
    struct writer *writer = argument;
    member_write(writer->member, &writer->writing);
    atomic_store(&writer->is_done, true);
    eventfd_write(writer->waker, 1);
    return NULL;
}

static void tend_writers(struct run *run, bool waits)
{
    for (struct writer *writer = run->writers;
         writer < run->writers + MIN(processor_count(), MOST_WRITERS); writer++) {
        if (writer->member && (waits || atomic_load(&writer->is_done))) {
            pthread_join(writer->thread, NULL);
            writer->member = NULL;
            run->unfinished--;
        }
        while (!writer->member && !waits && run->dequeued < run->queued) {
            *writer = (struct writer){.member = &run->crew->members[run->writable[run->dequeued++]],
                                      .writing.must_leave = &run->must_leave,
                                      .waker = run->waker};
            if (pthread_create(&writer->thread, NULL, run_writer, writer) == 0)
                break;
            member_write(writer->member, &writer->writing);
            writer->member = NULL;
            run->unfinished--;
        }
    }
}

static void settle(struct run *run, size_t index)
{
    struct member *member = &run->crew->members[index];
    if (member->state < MEMBER_WRITABLE)
        return;
    run->is_followed[index] = false;
    epoll_ctl(run->poller, EPOLL_CTL_DEL, member->process->link.fd, NULL);
    if (member->state == MEMBER_WRITABLE) {
        run->writable[run->queued++] = index;
        return;
    }
    client_close(&member->process->link);
    run->unfinished--;
}

static void send_to_all(struct run *run, enum operation operation)
{
    struct command command = {.operation = operation};
    for (size_t index = 0; index < run->crew->targets->count; index++)
        if (run->is_followed[index])
            member_send(&run->crew->members[index], &command);
}

static void check_silence(struct run *run)
{
    int64_t asked_before_ns = monotonic_ns() - SILENCE_NS;
    for (size_t index = 0; index < run->crew->targets->count; index++) {
        struct member *member = &run->crew->members[index];
        if (!run->is_followed[index] || member->asked_ns == 0 || member->asked_ns > asked_before_ns)
            continue;
        member_advance(member); /* it may be this process that was stopped */
        if (member->state < MEMBER_WRITABLE && member->asked_ns != 0 &&
            member->asked_ns <= asked_before_ns)
            member_give_up(member);
        settle(run, index);
    }
}

static void take_order(struct run *run)
{
    const struct writer *writer = run->writers;
    while (writer < run->writers + MOST_WRITERS && !writer->member)
        writer++;
    bool is_writing = writer < run->writers + MOST_WRITERS;
    enum crew_order order =
        run->crew->check(run->crew, is_writing ? atomic_load(&writer->writing.percent) : -1);
    if (order <= run->order)
        return;
    run->order = order;
    if (order == ORDER_LEAVE)
        atomic_store(&run->must_leave, true);
    else
        send_to_all(run, OP_STOP);
}

static void follow(struct run *run)
{
    int64_t next_tick_ns = monotonic_ns() + TICK_NS;
    for (unsigned ticks = 0; run->unfinished > 0 && run->order != ORDER_LEAVE;) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int64_t left_ms = MAX(next_tick_ns - monotonic_ns(), 0) / MILLISECOND + 1;
        int count = epoll_wait(run->poller, events, COUNT_OF(events), (int)left_ms);
        for (int at = 0; at < count; at++) {
            size_t index = events[at].data.u64;
            if (index == SIZE_MAX) {
                eventfd_read(run->waker, &(eventfd_t){0});
            } else {
                member_advance(&run->crew->members[index]);
                settle(run, index);
            }
        }
        bool is_tick = monotonic_ns() >= next_tick_ns;
        if (is_tick || count < 0)
            take_order(run);
        if (is_tick) {
            next_tick_ns = monotonic_ns() + TICK_NS;
            check_silence(run);
            if (++ticks % TICKS_PER_HEARTBEAT == 0 || run->crew->shows_progress ||
                run->roll_call.awaits_pace)
                send_to_all(run, OP_NEWS);
        }
        roll_call_advance(&run->roll_call, run->is_followed);
        tend_writers(run, false);
    }
    tend_writers(run, true);
}

/* One more than the last step that every target has ended, so that all look back at the same. */
static int64_t common_step(const process_list *targets)
{
    int64_t step = INT64_MAX;
    for (size_t at = 0; at < targets->count; at++)
        if (targets->items[at].status.step > 0)
            step = MIN(step, targets->items[at].status.step);
    return step == INT64_MAX ? 0 : step;
}

static int begin(struct run *run)
{
    struct crew *crew = run->crew;
    if (run->poller < 0 || run->waker < 0 ||
        epoll_ctl(run->poller, EPOLL_CTL_ADD, run->waker,
                  &(struct epoll_event){EPOLLIN, {.u64 = SIZE_MAX}}) != 0)
        return -errno;
    crew->command.operation = OP_CAPTURE;
    crew->command.add_rank = crew->targets->count > 1;
    if (crew->command.request.last_steps != 0 && crew->targets->count > 1)
        crew->command.cue.until_step = common_step(crew->targets);
    roll_call_init(&run->roll_call, &crew->command, crew->members, crew->targets->count);
    for (size_t index = 0; index < crew->targets->count; index++) {
        struct member *member = &crew->members[index];
        member->process = &crew->targets->items[index];
        member->detach = crew->command.detach;
        member->observer = index == 0 ? crew->observer : NULL;
        member_begin(member, &crew->command);
        if (member->state == MEMBER_FOLLOWING &&
            epoll_ctl(run->poller, EPOLL_CTL_ADD, member->process->link.fd,
                      &(struct epoll_event){EPOLLIN, {.u64 = index}}) != 0)
            member_give_up(member);
        run->is_followed[index] = true;
        settle(run, index);
    }
    return 0;
}

int crew_run(struct crew *crew)
{
    size_t count = crew->targets->count;
    struct run run = {.crew = crew,
                      .unfinished = count,
                      .is_followed = calloc(count, sizeof *run.is_followed),
                      .writable = calloc(count, sizeof *run.writable),
                      .poller = epoll_create1(EPOLL_CLOEXEC),
                      .waker = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    crew->members = calloc(count, sizeof *crew->members);
    crew->is_followed = run.is_followed;
    int err = crew->members && run.is_followed && run.writable ? begin(&run) : -ENOMEM;
    if (err == 0)
        follow(&run);
    for (size_t index = 0; err == 0 && index < count; index++)
        member_end(&crew->members[index]);
    crew->is_followed = NULL;
    close(run.poller);
    close(run.waker);
    free(run.is_followed);
    free(run.writable);
    return err;
}

void crew_free(struct crew *crew)
{
    free(crew->members);
    crew->members = NULL;
}
