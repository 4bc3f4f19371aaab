#include "monitor/metrics.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "monitor/metrics_server.h"
#include "monitor/metrics_text.h"
#include "protocol/tcp.h"
#include "render/output.h"
#include "runtime/thread.h"

/* The port of a job that has just ended may take a moment to be free. */
#define HANDOVER_NS SECOND
enum { RETRY_MS = 20 };

/* What a running process has put into its rank's row. */
struct process {
    const struct monitored_rank *rank;
    struct rank_row *row;
    int64_t pid, lost, resident_bytes;
};

/* Only the consumer's calls use these. */
static struct {
    const struct monitor_options *options;
    ARRAY(struct process) processes;
    struct process last_ended;
    bool has_said_full, has_stopped;
} own;

/* Guards `table`, which the consumer's calls write and the server's thread copies. It is never held
 * over I/O, so neither can stall the other. It nests inside the monitor's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct metrics_table table;

static void add_metrics(struct buffer *out)
{
    static struct metrics_table copy;
    pthread_mutex_lock(&lock);
    metrics_table_copy(&copy, &table);
    pthread_mutex_unlock(&lock);
    metrics_add_text(out, &copy);
}

static void *serve(void *unused)
{
    thread_become_background("sidetrace-http");
    metrics_serve(own.options->kept_fd, add_metrics);
    return unused;
}

/* Frees the port, whoever else has the descriptor, and ends the thread. */
static void stop(struct step_consumer *self)
{
    (void)self;
    if (!own.has_stopped)
        shutdown(own.options->kept_fd, SHUT_RDWR);
    own.has_stopped = true;
}

static void begin(struct step_consumer *self)
{
    /* Prometheus sees no increase in a series that begins at 1. */
    static const char *const triggers[] = {"periodic",  "healthy", "slowdown", "late_rank",
                                           "slow_step", "hang",    "memory",   "out_of_memory",
                                           "crash",     "snapshot"};
    for (size_t at = 0; at < COUNT_OF(triggers); at++)
        metrics_table_add_traces(&table, triggers[at], 0);
    int err = thread_start(serve, NULL);
    if (err) {
        complain("--metrics: nothing is served: %s", strerror(-err));
        stop(self);
    }
}

static struct process *find(const struct monitored_rank *rank)
{
    ARRAY_EACH (process, &own.processes)
        if (process->rank == rank)
            return process;
    return NULL;
}

static struct process *add_process(const struct monitored_rank *rank)
{
    struct rank_row *row = metrics_table_row(&table, rank->rank);
    struct process *process = row ? ARRAY_PUSH(&own.processes) : NULL;
    if (!process)
        return NULL;
    /* One that only got another rank goes on counting its losses from where it was. */
    bool is_same = own.last_ended.rank == rank && own.last_ended.pid == rank->pid;
    *process = (struct process){rank, row, rank->pid, .lost = is_same ? own.last_ended.lost : 0};
    row->values[VALUE_PROCESSES]++;
    return process;
}

static void update(struct process *process, int64_t resident_bytes)
{
    rank_row_add_lost(process->row, MAX(process->rank->lost - process->lost, 0));
    process->lost = process->rank->lost;
    process->row->values[VALUE_RESIDENT_BYTES] += resident_bytes - process->resident_bytes;
    process->resident_bytes = resident_bytes;
}

static void add_steps(struct step_consumer *self, const struct monitored_rank *rank,
                      const struct step_record *records, size_t count)
{
    (void)self;
    struct process *process = find(rank);
    pthread_mutex_lock(&lock);
    process = process ? process : add_process(rank);
    if (process) {
        for (size_t at = 0; at < count; at++)
            rank_row_add_step(process->row, &records[at]);
        update(process, records[count - 1].resident_bytes);
    }
    pthread_mutex_unlock(&lock);
    if (!process && !own.has_said_full)
        complain("--metrics: some ranks are left out, since there is room for only %d",
                 MAX_METRIC_RANKS);
    own.has_said_full |= !process;
}

static void end_rank(struct step_consumer *self, const struct monitored_rank *rank)
{
    (void)self;
    struct process *process = find(rank);
    if (!process)
        return;
    pthread_mutex_lock(&lock);
    update(process, 0);
    process->row->values[VALUE_PROCESSES]--;
    pthread_mutex_unlock(&lock);
    own.last_ended = *process;
    *process = own.processes.items[--own.processes.count];
}

static void add_trace(struct step_consumer *self, const struct sidetrace_report *report)
{
    (void)self;
    pthread_mutex_lock(&lock);
    metrics_table_add_traces(&table, report->trigger, 1);
    pthread_mutex_unlock(&lock);
}

static void tick(struct step_consumer *self)
{
    bool has_failed = false;
    for (size_t at = 0; at < own.options->consumer_count; at++)
        has_failed |= own.options->consumers[at]->has_failed;
    pthread_mutex_lock(&lock);
    table.has_history_failed = has_failed;
    pthread_mutex_unlock(&lock);
    /* The monitor may stay for a crash's trace or the user's command, but a restart needs the port.
     */
    if (own.options->has_job_ended && own.processes.count == 0)
        stop(self);
}

static int listen_when_free(struct address *address, struct error *error)
{
    for (int64_t deadline_ns = monotonic_ns() + HANDOVER_NS;; poll(NULL, 0, RETRY_MS)) {
        error->code = 0;
        int fd = tcp_listen(address, error);
        if (fd != -EADDRINUSE || monotonic_ns() >= deadline_ns)
            return fd;
    }
}

int metrics_open(struct monitor_options *options, struct address *address, struct error *error)
{
    static struct step_consumer consumer = {.begin = begin,
                                            .add_steps = add_steps,
                                            .end_rank = end_rank,
                                            .add_trace = add_trace,
                                            .end = stop,
                                            .tick = tick};
    int fd = listen_when_free(address, error);
    if (fd < 0)
        return fd;
    /* It must not take the number of a standard descriptor that is closed. */
    options->kept_fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (options->kept_fd < 0)
        error_system(error, -errno, "cannot listen on %s", address_text(address).text);
    else
        options->consumers[options->consumer_count++] = &consumer;
    close(fd);
    own.options = options;
    return error->code;
}
