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
enum { TICKS_PER_HEARTBEAT = 10, MAX_WRITERS = 8, EVENTS_AT_ONCE = 64 };

struct writer {
    struct rank_client *client; /* the thread's until it is done; NULL while there is none */
    pthread_t thread;
    struct writing writing;
    _Atomic bool is_done; /* the join orders the rest */
    int waker;
};

struct run {
    struct coordinator *coordinator;
    int poller;
    int waker;
    size_t unfinished;
    bool *is_followed; /* for each client: this thread may use it */
    size_t *writable;  /* a queue of clients */
    size_t queued, dequeued;
    struct writer writers[MAX_WRITERS];
    _Atomic bool must_leave;
    enum coordinator_order order;
    struct start_agreement start_agreement;
};

static void *run_writer(void *argument)
{
    struct writer *writer = argument;
    rank_client_write(writer->client, &writer->writing);
    atomic_store(&writer->is_done, true);
    eventfd_write(writer->waker, 1);
    return NULL;
}

static void tend_writers(struct run *run, bool waits)
{
    for (struct writer *writer = run->writers;
         writer < run->writers + MIN(processor_count(), MAX_WRITERS); writer++) {
        if (writer->client && (waits || atomic_load(&writer->is_done))) {
            pthread_join(writer->thread, NULL);
            writer->client = NULL;
            run->unfinished--;
        }
        while (!writer->client && !waits && run->dequeued < run->queued) {
            *writer = (struct writer){
                .client = &run->coordinator->clients[run->writable[run->dequeued++]],
                .writing.must_leave = &run->must_leave,
                .waker = run->waker};
            if (pthread_create(&writer->thread, NULL, run_writer, writer) == 0)
                break;
            rank_client_write(writer->client, &writer->writing);
            writer->client = NULL;
            run->unfinished--;
        }
    }
}

static void settle(struct run *run, size_t index)
{
    struct rank_client *client = &run->coordinator->clients[index];
    if (client->state < RANK_WRITABLE)
        return;
    run->is_followed[index] = false;
    epoll_ctl(run->poller, EPOLL_CTL_DEL, client->process->stream.fd, NULL);
    if (client->state == RANK_WRITABLE) {
        run->writable[run->queued++] = index;
        return;
    }
    if (client->state != RANK_REDUCED)
        client_close(&client->process->stream);
    run->unfinished--;
}

static void send_to_all(struct run *run, enum operation operation)
{
    struct command command = {.operation = operation};
    for (size_t index = 0; index < run->coordinator->targets->count; index++)
        if (run->is_followed[index])
            rank_client_send(&run->coordinator->clients[index], &command);
}

static void check_silence(struct run *run)
{
    int64_t asked_before_ns = monotonic_ns() - SILENCE_NS;
    for (size_t index = 0; index < run->coordinator->targets->count; index++) {
        struct rank_client *client = &run->coordinator->clients[index];
        if (!run->is_followed[index] || client->asked_ns == 0 || client->asked_ns > asked_before_ns)
            continue;
        rank_client_advance(client); /* it may be this process that was stopped */
        if (client->state < RANK_WRITABLE && client->asked_ns != 0 &&
            client->asked_ns <= asked_before_ns)
            rank_client_give_up(client);
        settle(run, index);
    }
}

static void take_order(struct run *run)
{
    const struct writer *writer = run->writers;
    while (writer < run->writers + MAX_WRITERS && !writer->client)
        writer++;
    bool is_writing = writer < run->writers + MAX_WRITERS;
    enum coordinator_order order = run->coordinator->check(
        run->coordinator, is_writing ? atomic_load(&writer->writing.percent) : -1);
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
                rank_client_advance(&run->coordinator->clients[index]);
                settle(run, index);
            }
        }
        bool is_tick = monotonic_ns() >= next_tick_ns;
        if (is_tick || count < 0)
            take_order(run);
        if (is_tick) {
            next_tick_ns = monotonic_ns() + TICK_NS;
            check_silence(run);
            if (++ticks % TICKS_PER_HEARTBEAT == 0 || run->coordinator->shows_progress ||
                run->start_agreement.awaits_pace)
                send_to_all(run, OP_PROGRESS);
        }
        start_agreement_advance(&run->start_agreement, run->is_followed);
        tend_writers(run, false);
    }
    tend_writers(run, true);
}

/* Where a look back by steps ends, so that it is the same for all: before the step of the rank that
 * is furthest behind. */
struct common_end {
    int64_t step; /* see step_offset; INT64_MAX if there is none */
    bool by_number;
};

static struct common_end find_common_end(const struct coordinator *coordinator)
{
    const process_list *targets = coordinator->targets;
    struct common_end end = {INT64_MAX, true};
    if (coordinator->command.request.last_steps == 0 || targets->count < 2)
        return end;
    for (size_t at = 0; at < targets->count; at++)
        end.by_number &=
            targets->items[at].status.step < 0 || targets->items[at].status.position.is_consecutive;
    for (size_t at = 0; at < targets->count; at++) {
        struct step_position position = targets->items[at].status.position;
        if (position.index > 0)
            end.step = MIN(end.step, position.index + step_offset(position, end.by_number));
    }
    return end;
}

/* A process with neither a rank nor steps, such as an actor of Ray's, records for about as long as
 * the others will take. False if it needs no request of its own. */
static bool convert_to_time(const process_list *targets, const struct job_status *own,
                            struct command *command)
{
    struct sidetrace_request *request = &command->request;
    int64_t step_ns = 0;
    if (own->step >= 0 || own->process.rank_origin != RANK_NONE || request->steps == 0)
        return false;
    ARRAY_EACH (other, targets)
        step_ns = MAX(step_ns, other->status.step_ns);
    if (step_ns == 0)
        return false;
    double steps = (double)request->steps + (double)request->warmup_steps + 1;
    if (request->duration_ns == 0)
        request->duration_ns = (int64_t)MIN(steps * (double)step_ns + 2 * TICK_NS, 3600.0 * SECOND);
    request->steps = request->align = request->warmup_steps = request->step_timeout_ns = 0;
    request->start_step = SIDETRACE_UNSET;
    command->hold = false;
    return true;
}

static void start_following(struct run *run, size_t index)
{
    struct rank_client *client = &run->coordinator->clients[index];
    if (client->state == RANK_FOLLOWING &&
        epoll_ctl(run->poller, EPOLL_CTL_ADD, client->process->stream.fd,
                  &(struct epoll_event){EPOLLIN, {.u64 = index}}) != 0)
        rank_client_give_up(client);
    run->is_followed[index] = true;
    settle(run, index);
}

static void fetch_chosen(struct run *run)
{
    struct coordinator *coordinator = run->coordinator;
    coordinator->observer->choose(coordinator->observer->context);
    for (size_t index = 0; index < coordinator->targets->count; index++) {
        struct rank_client *client = &coordinator->clients[index];
        if (client->state != RANK_REDUCED)
            continue;
        rank_client_decide(client, client->is_chosen && run->order != ORDER_LEAVE);
        run->unfinished++;
        start_following(run, index);
    }
    follow(run);
}

static int begin(struct run *run)
{
    struct coordinator *coordinator = run->coordinator;
    if (run->poller < 0 || run->waker < 0 ||
        epoll_ctl(run->poller, EPOLL_CTL_ADD, run->waker,
                  &(struct epoll_event){EPOLLIN, {.u64 = SIZE_MAX}}) != 0)
        return -errno;
    coordinator->command.operation = OP_CAPTURE;
    coordinator->command.add_rank = coordinator->targets->count > 1;
    struct common_end end = find_common_end(coordinator);
    start_agreement_init(&run->start_agreement, &coordinator->command, coordinator->clients,
                         coordinator->targets->count);
    for (size_t index = 0; index < coordinator->targets->count; index++) {
        struct rank_client *client = &coordinator->clients[index];
        client->process = &coordinator->targets->items[index];
        client->detach = coordinator->command.detach;
        client->observer = coordinator->observer;
        client->position = index;
        if (end.step != INT64_MAX)
            coordinator->command.reason = (struct snapshot_reason){
                .until_step =
                    MAX(end.step - step_offset(client->process->status.position, end.by_number), 1),
                .is_by_index = true};
        struct command own = coordinator->command;
        client->goes_by_time =
            convert_to_time(coordinator->targets, &client->process->status, &own);
        rank_client_begin(client, &own);
        start_following(run, index);
    }
    return 0;
}

int coordinator_run(struct coordinator *coordinator)
{
    size_t count = coordinator->targets->count;
    struct run run = {.coordinator = coordinator,
                      .unfinished = count,
                      .is_followed = calloc(count, sizeof *run.is_followed),
                      .writable = calloc(count, sizeof *run.writable),
                      .poller = epoll_create1(EPOLL_CLOEXEC),
                      .waker = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    coordinator->clients = calloc(count, sizeof *coordinator->clients);
    coordinator->is_followed = run.is_followed;
    int err = coordinator->clients && run.is_followed && run.writable ? begin(&run) : -ENOMEM;
    if (err == 0)
        follow(&run);
    if (err == 0 && coordinator->command.reduce)
        fetch_chosen(&run);
    for (size_t index = 0; err == 0 && index < count; index++)
        rank_client_end(&coordinator->clients[index]);
    coordinator->is_followed = NULL;
    close(run.poller);
    close(run.waker);
    free(run.is_followed);
    free(run.writable);
    return err;
}

void coordinator_free(struct coordinator *coordinator)
{
    for (size_t index = 0; coordinator->clients && index < coordinator->targets->count; index++)
        free(coordinator->clients[index].summary);
    free(coordinator->clients);
    coordinator->clients = NULL;
}
