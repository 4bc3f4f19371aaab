#include "client/connect_hosts.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/parallel.h"
#include "protocol/tcp.h"

/* A node asks its ranks before it lists them, and one may be stopped. */
#define LIST_TIMEOUT_NS (3 * ANSWER_TIMEOUT_NS)
enum { HOSTS_AT_ONCE = 64, CLOCK_READINGS = 8, MAX_RANKS_ON_A_HOST = 4096 };

struct visit {
    const struct address *address;
    const struct token *token;
    struct command command;
    struct answer answer;
    struct error error;
    enum reason reason; /* of the error */
};

static int receive(struct visit *visit, struct line_stream *stream, int64_t timeout_ns)
{
    int err = client_receive(stream, &visit->answer, monotonic_ns() + timeout_ns, &visit->error);
    visit->reason = err == -EPROTO || err == -EMSGSIZE ? REASON_NOT_UNDERSTOOD : REASON_NOT_REACHED;
    if (err || visit->answer.type != ANSWER_ERROR)
        return err;
    if (strcmp(visit->answer.reason, "denied") == 0)
        visit->reason = REASON_DENIED;
    else if (strcmp(visit->answer.reason, "protocol") == 0)
        visit->reason = REASON_NOT_UNDERSTOOD;
    return error_set(&visit->error, -EACCES, "%.700s", visit->answer.message);
}

static int ask(struct visit *visit, struct line_stream *stream, enum operation operation,
               enum answer_type expected)
{
    visit->command.operation = operation;
    visit->reason = REASON_NOT_REACHED;
    if (client_send(stream, &visit->command, &visit->error) != 0 ||
        receive(visit, stream, ANSWER_TIMEOUT_NS) != 0)
        return visit->error.code;
    visit->reason = REASON_NOT_UNDERSTOOD;
    return visit->answer.type == expected
               ? 0
               : error_set(&visit->error, -EPROTO, "its answer is of the wrong type");
}

/* The token goes only to something that has answered as sidetrace does. */
static int open_stream(struct visit *visit, struct line_stream *stream)
{
    visit->reason = REASON_NOT_REACHED;
    visit->error.code = 0;
    stream->fd = tcp_connect(visit->address, &visit->error);
    if (stream->fd < 0)
        return visit->error.code;
    int err = ask(visit, stream, OP_HELLO, ANSWER_OK);
    if (err == -ETIMEDOUT)
        return error_set(&visit->error, err,
                         "it does not answer; is it stopped, or not sidetrace?");
    if (err && err != -EACCES) {
        visit->reason = REASON_NOT_UNDERSTOOD;
        return error_set(&visit->error, err,
                         "what is on that port does not answer as sidetrace does");
    }
    visit->command.token = *visit->token;
    return err ? err : ask(visit, stream, OP_TOKEN, ANSWER_OK);
}

/* The other clock was read between our two readings, so the quickest exchange bounds the error. */
static int measure_clock(struct visit *visit, struct line_stream *stream, struct clock_offset *best)
{
    for (int reading = 0; reading < CLOCK_READINGS; reading++) {
        int64_t began_ns = monotonic_ns();
        int64_t ours_ns = clock_ns(CLOCK_REALTIME);
        if (ask(visit, stream, OP_CLOCK, ANSWER_CLOCK) != 0)
            return visit->error.code;
        int64_t error_ns = (monotonic_ns() - began_ns) / 2 + 1;
        if (reading == 0 || error_ns < best->error_ns)
            *best = (struct clock_offset){visit->answer.number - ours_ns - error_ns, error_ns};
    }
    return 0;
}

static int list_ranks(struct visit *visit, struct line_stream *stream, process_list *found)
{
    visit->command.operation = OP_LIST;
    int err = client_send(stream, &visit->command, &visit->error);
    while (err == 0 && (err = receive(visit, stream, LIST_TIMEOUT_NS)) == 0 &&
           visit->answer.type == ANSWER_STATUS) {
        struct found_process *process =
            found->count < MAX_RANKS_ON_A_HOST ? ARRAY_PUSH(found) : NULL;
        if (!process)
            return error_set(&visit->error, -ENOMEM, "it lists too many ranks");
        process->stream.fd = -1;
        process->status = visit->answer.status;
        if (visit->answer.message[0])
            error_set(&process->error, -ETIMEDOUT, "%.700s", visit->answer.message);
    }
    return err == 0 && found->count == 0
               ? error_set(&visit->error, -ESRCH, "its job has no rank yet")
               : err;
}

static struct found_process *add_absentee(process_list *found, int64_t rank)
{
    struct found_process *process = ARRAY_PUSH(found);
    if (process) {
        process->stream.fd = -1;
        process->status.process.pid = process->status.step = SIDETRACE_UNSET;
        process->status.process.rank = rank;
    }
    return process;
}

struct tour {
    const address_list *hosts;
    const rank_list *ranks;
    struct token token;
    struct error token_error;
    process_list *found; /* one list for each host */
};

static void visit_host(void *context, size_t index)
{
    const struct tour *tour = context;
    process_list *found = &tour->found[index];
    struct visit visit = {.address = &tour->hosts->items[index], .token = &tour->token};
    struct line_stream stream = {.fd = -1};
    struct clock_offset clock = {0};
    bool is_reached = open_stream(&visit, &stream) == 0 &&
                      measure_clock(&visit, &stream, &clock) == 0 &&
                      list_ranks(&visit, &stream, found) == 0;
    client_close(&stream);
    if (!is_reached) {
        process_list_free(found);
        if (tour->token_error.code != 0 && visit.reason == REASON_DENIED)
            visit.error = tour->token_error;
        if (add_absentee(found, SIDETRACE_UNSET))
            COPY_STRING(found->items->status.process.host, visit.address->host);
    }
    for (struct found_process *process = found->items; process < found->items + found->count;
         process++) {
        COPY_STRING(process->address, address_text(visit.address).text);
        process->clock = clock;
        visit.command.pid = process->status.process.pid;
        bool is_wanted =
            process->error.code == 0 && rank_list_has(tour->ranks, process->status.process.rank);
        if (!is_reached ||
            (is_wanted && (open_stream(&visit, &process->stream) != 0 ||
                           ask(&visit, &process->stream, OP_ATTACH, ANSWER_OK) != 0))) {
            process->error = visit.error;
            process->reason = visit.reason;
        }
    }
}

static int by_rank(const void *left, const void *right)
{
    /* Those of unknown rank come last. */
    uint64_t one = (uint64_t)((const struct found_process *)left)->status.process.rank;
    uint64_t other = (uint64_t)((const struct found_process *)right)->status.process.rank;
    return (one > other) - (one < other);
}

int connect_hosts(const address_list *hosts, const struct token_source *token,
                  const rank_list *ranks, process_list *found)
{
    struct tour tour = {
        .hosts = hosts, .ranks = ranks, .found = calloc(hosts->count, sizeof *tour.found)};
    if (!tour.found)
        return -ENOMEM;
    /* Without one, the hosts are still tried: that one is down says more. */
    token_read(token, false, &tour.token, &tour.token_error);
    parallel_for(hosts->count, HOSTS_AT_ONCE, visit_host, &tour);
    struct map seen = {0}; /* each rank may have a port, and each port reaches them all */
    int err = 0;
    for (process_list *host = tour.found; host < tour.found + hosts->count; host++) {
        err = host->count == 0 ? -ENOMEM : err;
        for (struct found_process *process = host->items; process < host->items + host->count;
             process++) {
            const struct process_identity *who = &process->status.process;
            uint64_t key =
                hash_text(text_of(who->host)) + ((uint64_t)who->rank << 32) + (uint64_t)who->pid;
            if (who->pid >= 0 && map_get(&seen, key) != 0)
                continue;
            struct found_process *kept = map_put(&seen, key, 1) ? ARRAY_PUSH(found) : NULL;
            if (kept) {
                *kept = *process;
                process->stream = (struct line_stream){.fd = -1};
            }
            err = kept ? err : -ENOMEM;
        }
        process_list_free(host);
    }
    map_free(&seen);
    free(tour.found);
    return err ? err : choose_ranks(found, ranks, true);
}

static int expect_rank(process_list *found, struct map *present, int64_t rank, size_t neighbour)
{
    if (map_get(present, (uint64_t)rank) != 0)
        return 0;
    struct found_process *process =
        map_put(present, (uint64_t)rank, 1) ? add_absentee(found, rank) : NULL;
    if (!process)
        return -ENOMEM;
    process->job = found->items[0].job;
    if (neighbour != SIZE_MAX) {
        COPY_STRING(process->status.process.host, found->items[neighbour].status.process.host);
        COPY_STRING(process->address, found->items[neighbour].address);
    }
    error_set(&process->error, -ESRCH,
              "it was not found: it has died, not yet started, or is elsewhere");
    return 0;
}

int choose_ranks(process_list *found, const rank_list *ranks, bool wants_all)
{
    struct map present = {0};
    size_t count = found->count;
    bool knows_all = true; /* else an absent rank already has a line, under no number */
    int err = 0;
    for (size_t at = 0; at < count; at++) {
        knows_all &= found->items[at].status.process.rank >= 0;
        err = map_put(&present, (uint64_t)found->items[at].status.process.rank, 1) ? err : -ENOMEM;
    }
    for (size_t at = 0; at < count && wants_all && knows_all && ranks->count == 0; at++) {
        struct process_identity who = found->items[at].status.process;
        for (int64_t local = 0; local < MIN(who.local_world_size, MAX_RANKS_ON_A_HOST) && err == 0;
             local++)
            err = expect_rank(found, &present, who.first_local_rank + local, at);
    }
    for (size_t at = 0; at < ranks->count && knows_all; at++)
        for (int64_t rank = ranks->items[at].first; rank <= ranks->items[at].last && err == 0;
             rank++)
            err = expect_rank(found, &present, rank, SIZE_MAX);
    map_free(&present);
    size_t kept = 0;
    for (size_t at = 0; at < found->count; at++) {
        int64_t rank = found->items[at].status.process.rank;
        if (rank < 0 || rank_list_has(ranks, rank))
            found->items[kept++] = found->items[at];
        else
            client_close(&found->items[at].stream);
    }
    found->count = kept;
    if (kept > 1)
        qsort(found->items, kept, sizeof *found->items, by_rank);
    return err;
}
