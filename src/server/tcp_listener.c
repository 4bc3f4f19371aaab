#include "server/tcp_listener.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/thread.h"
#include "runtime/callbacks.h"
#include "protocol/sockets.h"
#include "protocol/tcp.h"

#define LINGER_NS (5 * SECOND)
/* The port of a job that has just ended may take a moment to be free. */
#define HANDOVER_NS (500 * MILLISECOND)
enum { MOST_CONNECTIONS = 768, MOST_STRANGERS = 128, RETRY_MS = 20 };

/* Ranks belong together by their `sidetrace run`, or as children of one launcher. */
static void make_claim(struct gateway *gateway)
{
    struct process_identity process = process_identify();
    snprintf(gateway->claim, sizeof gateway->claim, "%s\n%d\n", gateway->job,
             process.facts.world_size > 1 ? getppid() : 0);
}

static bool is_claimed_by_our_job(const struct gateway *gateway)
{
    char theirs[sizeof gateway->claim] = "";
    const char *our_parent = strchr(gateway->claim, '\n');
    const char *their_parent =
        pread(gateway->lock.fd, theirs, sizeof theirs - 1, 0) > 0 ? strchr(theirs, '\n') : NULL;
    return their_parent &&
           ((gateway->job[0] && strncmp(theirs, gateway->claim, strlen(gateway->job) + 1) == 0) ||
            (strcmp(our_parent, "\n0\n") != 0 && strcmp(our_parent, their_parent) == 0));
}

static int listen_now(struct gateway *gateway, struct fault *fault)
{
    gateway->listener = own_fd_adopt(tcp_listen(&gateway->address, fault));
    if (gateway->listener.fd >= 0 && gateway->lock.fd >= 0 &&
        (ftruncate(gateway->lock.fd, 0) != 0 ||
         pwrite(gateway->lock.fd, gateway->claim, strlen(gateway->claim), 0) < 0))
        return fault_system(fault, -errno, "cannot write in %s", gateway->folder);
    return fault->code;
}

static int claim_port(struct gateway *gateway, struct fault *fault)
{
    char path[PATH_MAX];
    struct process_identity process = process_identify();
    int err = path_format(path, "%s/%08x-port-%d.lock", gateway->folder,
                          (unsigned)hash_text(text_of(process.host)), gateway->address.port);
    gateway->lock =
        own_fd_adopt(err ? -1 : open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (gateway->lock.fd < 0)
        return fault_system(fault, err ? err : -errno, "cannot write in %s", gateway->folder);
    for (int64_t deadline_ns = monotonic_ns() + HANDOVER_NS; monotonic_ns() < deadline_ns;
         poll(NULL, 0, RETRY_MS)) {
        if (flock(gateway->lock.fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return listen_now(gateway, fault);
        if (is_claimed_by_our_job(gateway))
            return 0;
    }
    return fault_set(fault, -EADDRINUSE, "cannot listen on %s: another job has that port",
                     address_text(&gateway->address).text);
}

int gateway_open(struct gateway *gateway, const char *address, const char *token_file,
                 struct fault *fault)
{
    const char *job = getenv("SIDETRACE_JOB");
    const char *temporary = getenv("TMPDIR");
    struct token_source source;
    *gateway = (struct gateway){
        .pid = getpid(), .lock = NO_FD, .listener = NO_FD, .ranks_lock = PTHREAD_MUTEX_INITIALIZER};
    COPY_STRING(gateway->job, job ? job : "");
    if (!temporary || !*temporary || path_absolute(gateway->spools, temporary) != 0)
        COPY_STRING(gateway->spools, "/tmp");
    process_read_environment();
    make_claim(gateway);
    if (address_parse(text_of(address), &gateway->address, fault) == 0 &&
        sockets_folder(gateway->folder, true, fault) == 0 &&
        token_source_init(&source, token_file, fault) == 0 &&
        token_read(&source, true, &gateway->token, fault) == 0)
        (gateway->address.port == 0 ? listen_now : claim_port)(gateway, fault);
    if (fault->code != 0)
        gateway_close(gateway);
    return fault->code;
}

void gateway_close(struct gateway *gateway)
{
    own_fd_close(&gateway->listener);
    own_fd_close(&gateway->lock);
}

struct connection {
    struct gateway *gateway;
    struct own_fd socket;
};

static void *run_connection(void *argument)
{
    struct connection connection = *(struct connection *)argument;
    free(argument);
    thread_become_background("sidetrace-relay");
    relay_serve(connection.gateway, connection.socket);
    atomic_fetch_sub(&connection.gateway->connections, 1);
    return NULL;
}

static void admit(struct gateway *gateway, int fd)
{
    static const char refusal[] = "{\"type\": \"error\", \"reason\": \"too_many\", \"message\": "
                                  "\"it has too many connections\"}\n";
    struct own_fd socket = own_fd_adopt(fd);
    bool has_room = atomic_fetch_add(&gateway->connections, 1) < MOST_CONNECTIONS;
    has_room &= atomic_fetch_add(&gateway->strangers, 1) < MOST_STRANGERS;
    struct connection *connection = has_room ? malloc(sizeof *connection) : NULL;
    if (connection) {
        *connection = (struct connection){gateway, socket};
        tcp_tune(fd);
        if (thread_start(run_connection, connection) == 0)
            return; /* NOLINT(clang-analyzer-unix.Malloc): the thread frees it */
    }
    free(connection);
    send(fd, refusal, sizeof refusal - 1, MSG_NOSIGNAL);
    own_fd_close(&socket);
    atomic_fetch_sub(&gateway->strangers, 1);
    atomic_fetch_sub(&gateway->connections, 1);
}

static bool take_over(struct gateway *gateway)
{
    struct fault fault = {0};
    if (flock(gateway->lock.fd, LOCK_EX) != 0)
        return false;
    for (int64_t deadline_ns = monotonic_ns() + HANDOVER_NS; monotonic_ns() < deadline_ns;
         poll(NULL, 0, RETRY_MS)) {
        fault.code = 0;
        if (!own_fd_is_intact(gateway->lock) || listen_now(gateway, &fault) != -EADDRINUSE)
            break;
    }
    if (fault.code != 0)
        notify_log(SIDETRACE_LOG_WARNING, "%s", fault.text);
    return gateway->listener.fd >= 0;
}

static void *run_gateway(void *argument)
{
    struct gateway *gateway = argument;
    thread_become_background("sidetrace-tcp");
    if (gateway->listener.fd < 0 && !take_over(gateway))
        return NULL;
    for (struct own_fd listener = gateway->listener;;) {
        poll(&(struct pollfd){listener.fd, POLLIN, 0}, 1, -1);
        if (!own_fd_is_intact(listener))
            return NULL;
        int fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            admit(gateway, fd);
        else if (errno != EAGAIN && errno != ECONNABORTED)
            poll(NULL, 0, RETRY_MS); /* out of descriptors; do not spin */
    }
}

int gateway_start(struct gateway *gateway)
{
    return thread_start(run_gateway, gateway);
}

void gateway_linger(struct gateway *gateway)
{
    for (bool is_waiting = true; is_waiting;) {
        uint32_t rings = bell_count(&gateway->changed);
        int64_t deadline_ns = monotonic_ns() + LINGER_NS;
        while (atomic_load(&gateway->captures) > 0 && bell_count(&gateway->changed) == rings &&
               bell_wait(&gateway->changed, rings, deadline_ns))
            continue;
        is_waiting = atomic_load(&gateway->captures) > 0 && bell_count(&gateway->changed) != rings;
    }
}
