#include "cli/top_ranks.h"

#include <stdlib.h>

#include "base/map.h"

/* Of one rank, and of all together. */
enum { SAMPLES_A_SECOND = 20, JOB_SAMPLES_A_SECOND = 500, JOB_STATUSES_A_SECOND = 250 };
/* Samples are kept for this long, or in a large job until a rank has that many. */
#define RECENT_NS (10 * SECOND)
enum { MIN_KEPT_SAMPLES = 50 };
#define SHOW_EXITED_NS (30 * SECOND)
/* So that one talkative rank cannot hold up the rest. */
enum { MAX_READS_AT_ONCE = 16 };

static int64_t sample_interval_ns(const struct watched_job *job)
{
    return MAX(SECOND / SAMPLES_A_SECOND,
               (int64_t)job->ranks.count * SECOND / JOB_SAMPLES_A_SECOND);
}

/* At uneven intervals, which cannot fall in step with the job's loop. */
static int64_t about(struct watched_job *job, int64_t interval_ns)
{
    return (int64_t)((0.5 + erand48(job->random)) * (double)interval_ns);
}

static int64_t status_interval_ns(const struct watched_job *job)
{
    return MAX(SECOND / 2, (int64_t)job->ranks.count * SECOND / JOB_STATUSES_A_SECOND);
}

static void end_question(struct watched_rank *rank)
{
    rank->is_asked = false;
    stack_dump_free(&rank->dump);
    rank->dump = (struct stack_dump){0};
}

static void disconnect(struct watched_rank *rank)
{
    client_close(&rank->process.stream);
    end_question(rank);
    recent_samples_free(&rank->samples);
    rank->closed_ns = monotonic_ns();
}

static void free_rank(struct watched_rank *rank)
{
    disconnect(rank);
    free(rank);
}

static void lose_connection(struct watched_rank *rank, int err)
{
    if (err == -EPIPE || err == -ECONNRESET)
        error_set(&rank->process.error, -EPIPE, "%s",
                  rank->process.address[0] ? "it has exited, or its port has" : "it has exited");
    else
        error_system(&rank->process.error, err, "the connection failed");
    disconnect(rank);
}

static void take_sample(const struct watched_job *job, struct watched_rank *rank)
{
    if (rank->dump.processes.count == 0)
        return;
    const struct dumped_process *process = rank->dump.processes.items;
    COPY_STRING(rank->no_stacks, process->problem == DUMP_IS_WHOLE ? "" : process->message);
    recent_samples_add(&rank->samples, process, job->mine, monotonic_ns());
}

static int take_line(const struct watched_job *job, struct watched_rank *rank, struct text line)
{
    struct found_process *process = &rank->process;
    struct answer answer;
    process->error.code = 0;
    if (answer_decode(line, &answer, &process->error) != 0)
        return process->error.code;
    if (answer_is_of_stacks(&answer))
        return stack_dump_decode(&rank->dump, line, &process->error);
    if (answer.type == ANSWER_STATUS) {
        answer.status.process.pid = process->status.process.pid; /* as it is seen from here */
        process->status = answer.status;
    } else if (answer.type == ANSWER_OK) {
        take_sample(job, rank);
    } else if (rank->is_asked && rank->question == OP_STACKS) {
        COPY_STRING(rank->no_stacks, answer.message);
    } else {
        return error_set(&process->error, -EPROTO, "%.700s", answer.message);
    }
    end_question(rank);
    return 0;
}

static void receive(const struct watched_job *job, struct watched_rank *rank)
{
    struct line_stream *stream = &rank->process.stream;
    for (int reads = 0; reads < MAX_READS_AT_ONCE && (reads == 0 || rank->is_asked); reads++) {
        int err = line_stream_receive(stream);
        if (err != 0) {
            lose_connection(rank, err);
            return;
        }
        if (stream->incoming.length == 0)
            return;
        for (struct text line; line_stream_next_line(stream, &line);) {
            if (take_line(job, rank, line) != 0) {
                disconnect(rank);
                return;
            }
        }
    }
}

static void ask(struct watched_job *job, struct watched_rank *rank, int64_t now_ns)
{
    rank->is_asked = true;
    rank->asked_ns = now_ns;
    rank->question = now_ns >= rank->status_due_ns ? OP_STATUS : OP_STACKS;
    if (rank->question == OP_STATUS)
        rank->status_due_ns = now_ns + about(job, status_interval_ns(job));
    else /* One that has no stacks to give is seldom asked again. */
        rank->sample_due_ns =
            now_ns + about(job, MAX(sample_interval_ns(job), rank->no_stacks[0] ? SECOND : 0));
    command_encode(&rank->process.stream.outgoing,
                   &(struct command){.operation = rank->question, .skips_workers = true});
}

/* Returns when it next needs attention. */
static int64_t attend(struct watched_job *job, struct watched_rank *rank, int64_t now_ns)
{
    if (rank->process.stream.fd < 0)
        return NEVER;
    recent_samples_drop_before(&rank->samples,
                               now_ns - MAX(RECENT_NS, MIN_KEPT_SAMPLES * sample_interval_ns(job)));
    if (!rank->is_asked && now_ns >= MIN(rank->status_due_ns, rank->sample_due_ns))
        ask(job, rank, now_ns);
    int err = line_stream_send(&rank->process.stream);
    if (err != 0) {
        lose_connection(rank, err);
        return NEVER;
    }
    if (!rank->is_asked)
        return MIN(rank->status_due_ns, rank->sample_due_ns);
    if (now_ns < rank->asked_ns + ANSWER_TIMEOUT_NS)
        return rank->asked_ns + ANSWER_TIMEOUT_NS;
    error_set(&rank->process.error, -ETIMEDOUT, "it does not answer; is it stopped?");
    return NEVER;
}

bool watched_job_poll(struct watched_job *job, int64_t deadline_ns, struct pollfd *others,
                      size_t other_count)
{
    size_t count = job->ranks.count;
    struct pollfd *fds = calloc(count + other_count + 1, sizeof *fds);
    if (!fds)
        return false;
    int64_t now_ns = monotonic_ns();
    for (size_t at = 0; at < count; at++) {
        int64_t due_ns = attend(job, job->ranks.items[at], now_ns);
        deadline_ns = MIN(deadline_ns, due_ns);
        fds[at] = (struct pollfd){job->ranks.items[at]->process.stream.fd, POLLIN, 0};
    }
    for (size_t at = 0; at < other_count; at++)
        fds[count + at] = (struct pollfd){others[at].fd, others[at].events, 0};
    poll(fds, count + other_count, (int)(MAX(deadline_ns - now_ns, 0) / MILLISECOND + 1));
    for (size_t at = 0; at < count; at++)
        if (fds[at].revents != 0)
            receive(job, job->ranks.items[at]);
    for (size_t at = 0; at < other_count; at++)
        others[at] = fds[count + at];
    free(fds);
    return true;
}

static uint64_t key_of(const struct found_process *process)
{
    const struct process_identity *who = &process->status.process;
    /* Containers may share a pid, but not a socket. */
    uint64_t key = hash_add(
        hash_text(text_of(process->address[0] ? process->address : process->socket)), who->pid);
    return who->pid < 0 ? hash_add(key, who->rank) : key;
}

/* Takes the process's connection, unless the rank has one. */
static void adopt(struct watched_job *job, struct watched_rank *rank, struct found_process *process,
                  bool is_new)
{
    if (!is_new && rank->process.stream.fd >= 0)
        return;
    if (!is_new && process->error.code != 0) { /* one that is silent does not say who it is */
        rank->process.error = process->error;
        return;
    }
    rank->process = *process;
    process->stream = (struct line_stream){.fd = -1};
    if (!rank_answers(rank))
        client_close(&rank->process.stream);
    bool is_old = rank_answers(rank) && !rank->process.status.has_role;
    COPY_STRING(rank->no_stacks, is_old ? "its sidetrace is too old to show stacks" : "");
    /* Spread over an interval, so that the first questions keep to the limits too. */
    double phase = erand48(job->random);
    int64_t now_ns = monotonic_ns();
    rank->status_due_ns = now_ns + (int64_t)(phase * (double)status_interval_ns(job));
    rank->sample_due_ns =
        is_old ? NEVER : now_ns + (int64_t)(phase * (double)sample_interval_ns(job));
}

static int by_rank(const void *left, const void *right)
{
    const struct found_process *one = &(*(struct watched_rank *const *)left)->process;
    const struct found_process *other = &(*(struct watched_rank *const *)right)->process;
    /* Those of unknown rank come last. */
    uint64_t ranks[] = {(uint64_t)one->status.process.rank, (uint64_t)other->status.process.rank};
    if (ranks[0] != ranks[1])
        return ranks[0] < ranks[1] ? -1 : 1;
    int64_t pids[] = {one->status.process.pid, other->status.process.pid};
    return pids[0] != pids[1] ? (pids[0] < pids[1] ? -1 : 1) : strcmp(one->address, other->address);
}

/* One that has ended stays for a while, unless another has its number. */
static bool drop_unlisted(struct watched_job *job, const process_list *found)
{
    struct map keys = {0};
    struct map numbers = {0};
    bool has_memory = true;
    for (size_t at = 0; at < found->count; at++)
        has_memory &= map_put(&keys, key_of(&found->items[at]), 1) &&
                      map_put(&numbers, (uint64_t)found->items[at].status.process.rank, 1);
    size_t kept = 0;
    for (size_t at = 0; at < job->ranks.count; at++) {
        struct watched_rank *rank = job->ranks.items[at];
        bool lingers = rank->process.error.code == -EPIPE &&
                       monotonic_ns() - rank->closed_ns < SHOW_EXITED_NS &&
                       map_get(&numbers, (uint64_t)rank->process.status.process.rank) == 0;
        if (lingers || map_get(&keys, key_of(&rank->process)) != 0)
            job->ranks.items[kept++] = rank;
        else
            free_rank(rank);
    }
    job->ranks.count = kept;
    map_free(&keys);
    map_free(&numbers);
    return has_memory;
}

static bool add_rank(struct watched_job *job)
{
    struct watched_rank *rank = calloc(1, sizeof *rank);
    struct watched_rank **slot = rank ? ARRAY_PUSH(&job->ranks) : NULL;
    if (!slot) {
        free(rank);
        return false;
    }
    rank->process.stream.fd = -1;
    *slot = rank;
    return true;
}

bool watched_job_update(struct watched_job *job, process_list *found)
{
    struct map positions = {0}; /* plus one */
    bool has_memory = drop_unlisted(job, found);
    size_t known = job->ranks.count;
    for (size_t at = 0; at < known; at++)
        has_memory &= map_put(&positions, key_of(&job->ranks.items[at]->process), at + 1);
    /* All are added first, since the intervals depend on their number. */
    for (size_t at = 0; at < found->count && has_memory; at++) {
        uint64_t key = key_of(&found->items[at]);
        if (map_get(&positions, key) == 0)
            has_memory = add_rank(job) && map_put(&positions, key, job->ranks.count);
    }
    for (size_t at = 0; at < found->count && has_memory; at++) {
        size_t position = (size_t)map_get(&positions, key_of(&found->items[at])) - 1;
        if (position < job->ranks.count)
            adopt(job, job->ranks.items[position], &found->items[at], position >= known);
    }
    if (job->ranks.count > 1)
        qsort((void *)job->ranks.items, job->ranks.count, sizeof *job->ranks.items, by_rank);
    map_free(&positions);
    process_list_free(found);
    return has_memory;
}

void watched_job_free(struct watched_job *job)
{
    for (size_t at = 0; at < job->ranks.count; at++)
        free_rank(job->ranks.items[at]);
    free((void *)job->ranks.items);
    *job = (struct watched_job){0};
}
