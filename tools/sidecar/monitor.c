#include "sidecar/monitor.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "flight/handoff.h"
#include "flight/monitor_link.h"
#include "model/report.h"
#include "monitor/actions.h"
#include "monitor/step_reader.h"
#include "monitor/watch.h"
#include "protocol/sockets.h"
#include "render/output.h"
#include "sidecar/process.h"
#include "sidecar/sidecar.h"

enum { MAX_PEERS = 4096, LOOK_EVERY_MS = 100, MAX_REPORT_SIZE = 64 * KIB };

/* A rank with its step log, or a process that tells of a snapshot and hangs up. */
struct peer {
    int connection;
    pid_t pid;
    struct step_reader reader; /* without a log until that has arrived */
    bool has_stepped;
    struct buffer said;
};

static struct {
    struct monitor_options *options;
    char sockets[PATH_MAX];
    char name[SOCKET_NAME_SIZE];
    char path[PATH_MAX];
    int listener;
    bool
        must_let_go; /* init waits for the monitor, and its exit is what ends the ranks that live */
    char keeper[PATH_MAX]; /* the path of the rings' keeper's socket */
    ARRAY(struct peer *) peers;
} monitor;

/* Held through each call of the consumers. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define TELL(function, ...)                                                  \
    do {                                                                     \
        pthread_mutex_lock(&lock);                                           \
        for (size_t at_ = 0; at_ < monitor.options->consumer_count; at_++) { \
            struct step_consumer *self = monitor.options->consumers[at_];    \
            if (self->function)                                              \
                self->function(__VA_ARGS__);                                 \
        }                                                                    \
        pthread_mutex_unlock(&lock);                                         \
    } while (0)

static void tell_of_trace(const struct sidetrace_report *report)
{
    TELL(add_trace, self, report);
}

static void read_steps(struct peer *peer)
{
    static struct step_record records[STEP_LOG_RECORDS];
    struct monitored_rank *rank = &peer->reader.rank;
    size_t count = step_reader_take(&peer->reader, records);
    if (count == 0)
        return;
    int64_t number = step_reader_rank(&peer->reader);
    if (peer->has_stepped && number != rank->rank)
        TELL(end_rank, self, rank);
    rank->rank = number;
    peer->has_stepped = true;
    TELL(add_steps, self, rank, records, count);
}

/* False once it has said all. */
static bool listen_to(struct peer *peer)
{
    static struct action snapshot = {.kind = ACTION_SNAPSHOT};
    char piece[4 * KIB];
    int fd;
    ssize_t got;
    while ((got = handoff_receive(peer->connection, piece, sizeof piece, &fd)) > 0 &&
           peer->said.length < MAX_REPORT_SIZE) {
        if (fd < 0) {
            buffer_add(&peer->said, piece, (size_t)got);
            continue;
        }
        int err = step_reader_open(&peer->reader, fd, peer->pid);
        close(fd);
        if (err)
            complain("the steps of pid %d are not monitored: %s", peer->pid,
                     err == -EPROTO ? "it has another release of sidetrace" : strerror(-err));
        return err == 0;
    }
    if (got == 0 && report_decode(buffer_text(&peer->said), &snapshot.report))
        actions_add(&snapshot);
    return got < 0 && errno == EAGAIN;
}

/* A rank's connection says nothing of its end, since the job may close it. */
static bool serve(struct peer *peer)
{
    if (!peer->reader.log && !listen_to(peer))
        return false;
    if (!peer->reader.log)
        return true;
    bool is_over = process_is_exiting(peer->pid) || monitor.must_let_go;
    read_steps(peer);
    return !is_over;
}

static void remove_peer(size_t at)
{
    struct peer *peer = monitor.peers.items[at];
    if (peer->has_stepped)
        TELL(end_rank, self, &peer->reader.rank);
    if (peer->reader.log)
        step_reader_close(&peer->reader);
    close(peer->connection);
    buffer_free(&peer->said);
    free(peer);
    monitor.peers.items[at] = monitor.peers.items[--monitor.peers.count];
}

static void accept_all(void)
{
    for (int fd; (fd = accept4(monitor.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        bool is_welcome = monitor.peers.count < MAX_PEERS && socket_peer_is_same_user(fd);
        struct peer *peer = is_welcome ? calloc(1, sizeof *peer) : NULL;
        struct peer **place = peer ? ARRAY_PUSH(&monitor.peers) : NULL;
        if (place) {
            *peer = (struct peer){fd, .pid = socket_peer_pid(fd)};
            *place = peer;
        } else {
            free(peer);
            close(fd);
        }
    }
}

static void run(pid_t job)
{
    int watch = process_watch(job);
    int64_t ended_ns = 0;
    actions_begin(monitor.options, job, tell_of_trace);
    TELL(begin, self);
    for (bool is_last = false; !is_last || monitor.peers.count > 0 || !actions_are_done();) {
        poll(&(struct pollfd){ended_ns ? -1 : watch, POLLIN, 0}, 1, LOOK_EVERY_MS);
        if (ended_ns == 0 && process_is_exiting(job)) {
            ended_ns = monotonic_ns();
            actions_note_end_of_job();
        }
        monitor.options->has_job_ended = ended_ns != 0;
        /* The keeper may yet save a crash, and tell of it. */
        is_last = ended_ns != 0 &&
                  (access(monitor.keeper, F_OK) != 0 || monotonic_ns() - ended_ns > 60 * SECOND);
        monitor.must_let_go = ended_ns != 0 && sidecars_are_under_init();
        if (ended_ns == 0)
            sidecar_restore_socket(monitor.sockets, monitor.name, &monitor.listener, accept_all);
        accept_all();
        for (size_t at = monitor.peers.count; at-- > 0;)
            if (!serve(monitor.peers.items[at]))
                remove_peer(at);
        TELL(tick, self);
    }
    TELL(end, self);
    unlink(monitor.path);
}

int monitor_start(struct monitor_options *options, const char *sockets, const char *job,
                  struct error *error)
{
    monitor.options = options;
    options->consumers[options->consumer_count++] = watch_as_consumer(options);
    COPY_STRING(monitor.sockets, sockets);
    snprintf(monitor.name, sizeof monitor.name, "%s.monitor", job);
    path_format(monitor.keeper, "%s/%s.flight", sockets, job);
    int err = path_format(monitor.path, "%s/%s", sockets, monitor.name);
    monitor.listener = err ? err : sidecar_make_socket(sockets, monitor.name);
    if (monitor.listener < 0)
        return error_system(error, monitor.listener, "cannot make a socket in %s", sockets);
    struct sidecar sidecar = {
        "sidetrace-watch", run, {monitor.listener, STDERR_FILENO, options->kept_fd}};
    if (sidecar_fork(&sidecar, error) == 0)
        setenv(MONITOR_VARIABLE, monitor.name, 1);
    else
        unlink(monitor.path);
    close(monitor.listener);
    return error->code;
}
