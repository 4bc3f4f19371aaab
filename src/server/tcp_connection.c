/* One TCP connection: the token, the node's ranks and clock, and then one rank's messages. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "client/discovery.h"
#include "protocol/sockets.h"
#include "runtime/lock.h"
#include "server/tcp_listener.h"

#define SEND_TIMEOUT_NS (30 * SECOND)
#define FETCH_TIMEOUT_NS (600 * SECOND)
enum { PIECE = 256 * KIB };

struct connection {
    struct tcp_listener *server;
    struct own_fd socket;
    struct line_stream caller;
    struct line_stream rank;
    char spool[PATH_MAX]; /* a directory, once a capture was asked for */
    bool is_spool_cleared;
    bool reduces;
    struct command command;
    struct answer answer;
    struct capture_progress progress; /* the rank's latest */
};

static bool flush(struct connection *connection)
{
    return own_fd_is_intact(connection->socket) &&
           line_stream_flush(&connection->caller, SEND_TIMEOUT_NS) == 0;
}

static bool send_answer(struct connection *connection)
{
    answer_encode(&connection->caller.outgoing, &connection->answer);
    return flush(connection);
}

static bool send_plain(struct connection *connection, enum answer_type type, int64_t number)
{
    connection->answer.type = type;
    connection->answer.number = number;
    return send_answer(connection);
}

/* Returns false, since the connection ends. */
static bool refuse(struct connection *connection, const char *reason, const char *message)
{
    COPY_STRING(connection->answer.reason, reason);
    COPY_STRING(connection->answer.message, message);
    send_plain(connection, ANSWER_ERROR, 0);
    return false;
}

/* 0, -ETIMEDOUT, or another negative errno, of which the caller has then been told. */
static int receive_command(struct connection *connection, int64_t deadline_ns)
{
    struct error error = {0};
    struct text line;
    int err = own_fd_is_intact(connection->socket)
                  ? line_stream_await_line(&connection->caller, &line, deadline_ns)
                  : -EBADF;
    if (err == -EMSGSIZE)
        refuse(connection, "too_large", "a message may be at most 256 KiB");
    if (err == 0 && (err = command_decode(line, &connection->command, &error)) != 0)
        refuse(connection, err == -EINVAL ? "invalid" : "protocol", error.text);
    return err;
}

static bool check_token(struct connection *connection)
{
    int64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    int err = receive_command(connection, deadline_ns);
    if (err == 0 && connection->command.operation == OP_HELLO &&
        send_plain(connection, ANSWER_OK, 0))
        err = receive_command(connection, deadline_ns);
    if (err)
        return err == -ETIMEDOUT &&
               refuse(connection, "protocol", "no whole message came within 3 s");
    if (connection->command.operation != OP_TOKEN ||
        !token_equals(&connection->command.token, &connection->server->token))
        return refuse(connection, "denied", "the token is wrong");
    return send_plain(connection, ANSWER_OK, 0);
}

static size_t own_job(const struct tcp_listener *server, const process_list *found)
{
    ARRAY_EACH (process, found)
        if ((process->is_visible && process->status.process.pid == server->pid) ||
            (server->job[0] && strcmp(process->status.job, server->job) == 0))
            return process->job;
    return 0;
}

static struct listed_rank *find_rank(const struct tcp_listener *server, int64_t pid)
{
    for (size_t at = 0; at < server->ranks.count; at++)
        if (server->ranks.items[at].pid == pid)
            return &server->ranks.items[at];
    return NULL;
}

static void note_rank(struct tcp_listener *server, const struct found_process *process)
{
    HOLD(&server->ranks_lock);
    struct listed_rank *rank = find_rank(server, process->status.process.pid);
    rank = rank ? rank : ARRAY_PUSH(&server->ranks);
    if (!rank)
        return;
    rank->pid = process->status.process.pid;
    COPY_STRING(rank->socket, process->socket);
}

/* With no socket's name if it was not listed. */
static struct listed_rank look_up_rank(struct tcp_listener *server, int64_t pid)
{
    HOLD(&server->ranks_lock);
    const struct listed_rank *rank = find_rank(server, pid);
    return rank ? *rank : (struct listed_rank){0};
}

static bool list_ranks(struct connection *connection)
{
    process_list found = {0};
    struct error error = {0};
    discover_in(connection->server->directory, &found, &error);
    size_t job = own_job(connection->server, &found);
    connection->answer.type = ANSWER_STATUS;
    ARRAY_EACH (process, &found) {
        if (process->job != job || process->is_auxiliary)
            continue;
        note_rank(connection->server, process);
        connection->answer.status = process->status;
        COPY_STRING(connection->answer.message, process->error.text);
        answer_encode(&connection->caller.outgoing, &connection->answer);
    }
    process_list_free(&found);
    return error.code != 0 ? refuse(connection, "resources", error.text)
                           : send_plain(connection, ANSWER_OK, 0);
}

static bool attach(struct connection *connection)
{
    struct listed_rank rank = look_up_rank(connection->server, connection->command.pid);
    if (rank.socket[0])
        connection->rank.fd = socket_connect(connection->server->directory, rank.socket);
    return connection->rank.fd >= 0
               ? send_plain(connection, ANSWER_OK, 0)
               : refuse(connection, "unreachable", "it has exited, or is no rank of this job");
}

/* Until a rank is chosen. */
static bool serve_node(struct connection *connection)
{
    for (bool is_well = true;
         is_well && receive_command(connection, monotonic_ns() + SEND_TIMEOUT_NS) == 0;) {
        if (connection->command.operation == OP_ATTACH)
            return attach(connection);
        if (connection->command.operation == OP_LIST)
            is_well = list_ranks(connection);
        else if (connection->command.operation == OP_CLOCK)
            is_well = send_plain(connection, ANSWER_CLOCK, clock_ns(CLOCK_REALTIME));
        else
            is_well = refuse(connection, "protocol", "attach to a rank first");
    }
    return false;
}

static bool spool_capture(struct connection *connection)
{
    struct command *command = &connection->command;
    struct error error = {0};
    if (command->request.output || command->detach)
        return refuse(connection, "invalid",
                      "output: a remote caller cannot name a path, nor detach");
    if (connection->spool[0])
        return refuse(connection, "protocol", "this connection already has a capture");
    int err =
        path_format(connection->spool, "%s/sidetrace-spool-XXXXXX", connection->server->spools);
    if (err || !mkdtemp(connection->spool)) {
        error_system(&error, err ? err : -errno, "cannot make a directory in %s",
                     connection->server->spools);
        connection->spool[0] = '\0';
        return refuse(connection, "io", error.text);
    }
    atomic_fetch_add(&connection->server->captures, 1);
    path_format(command->output, "%s/trace.sidetrace", connection->spool);
    command->request.output = command->output;
    connection->reduces = command->reduce && connection->server->reduce;
    return true;
}

static bool pass_commands(struct connection *connection)
{
    int err;
    while ((err = receive_command(connection, 0)) == 0) {
        if (connection->command.operation == OP_WRITTEN ||
            connection->command.operation >= OP_HELLO)
            return refuse(connection, "protocol", "that operation is not for a rank");
        if (connection->command.operation == OP_CAPTURE && !spool_capture(connection))
            return false;
        /* If the rank has gone, that shows as the end of its stream. */
        client_send(&connection->rank, &connection->command, &(struct error){0});
    }
    return err == -ETIMEDOUT;
}

/* Nobody else could get this trace, so a capture whose caller has gone is cancelled. */
static void clear_spool(struct connection *connection)
{
    struct command *last = &connection->command;
    int64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    for (bool must_speak = true; !connection->progress.is_finished;) {
        last->operation = connection->progress.awaits_conversion ? OP_WRITTEN : OP_CANCEL;
        last->report = connection->progress.report;
        last->report.output[0] = '\0';
        if (must_speak)
            client_send(&connection->rank, last, &(struct error){0});
        if (client_receive(&connection->rank, &connection->answer, deadline_ns,
                           &(struct error){0}) != 0 ||
            connection->answer.type == ANSWER_ERROR)
            break;
        must_speak = connection->answer.progress.awaits_conversion &&
                     !connection->progress.awaits_conversion;
        connection->progress = connection->answer.progress;
    }
    DIR *listing = opendir(connection->spool);
    int directory = listing ? dirfd(listing) : -1;
    for (const struct dirent *entry; directory >= 0 && (entry = readdir(listing));)
        unlinkat(directory, entry->d_name, 0);
    if (listing)
        closedir(listing);
    rmdir(connection->spool);
    connection->is_spool_cleared = true;
}

/* Neither the caller nor tcp_listener_linger may take a long reduction for silence. */
static bool keep_alive(void *context)
{
    struct connection *connection = context;
    answer_encode(&connection->caller.outgoing, &(struct answer){.type = ANSWER_OK});
    eventcount_notify(&connection->server->changed);
    return flush(connection);
}

/* False if the journal must go whole. So does that of a rank that died before it began. */
static bool send_summary(struct connection *connection)
{
    if (!connection->reduces || !keep_alive(connection) ||
        connection->progress.report.stage == SIDETRACE_STAGE_PENDING ||
        !connection->server->reduce(&connection->progress, &connection->answer, keep_alive,
                                    connection))
        return false;
    send_plain(connection, ANSWER_SUMMARY, 0);
    return true;
}

/* The rank is let go first, and the journal loses its name. It lasts only as an open file. */
static bool await_fetch(struct connection *connection)
{
    clear_spool(connection);
    for (int64_t deadline_ns = monotonic_ns() + FETCH_TIMEOUT_NS; monotonic_ns() < deadline_ns;) {
        eventcount_notify(&connection->server->changed);
        int err = receive_command(connection, monotonic_ns() + SECOND);
        if (err == 0 ? connection->command.operation == OP_FETCH : err != -ETIMEDOUT)
            return err == 0;
    }
    return refuse(connection, "unreachable", "the node keeps a reduced trace for only 10 minutes");
}

static void send_journal(struct connection *connection)
{
    struct own_fd journal = own_fd_adopt(open(connection->progress.journal, O_RDONLY | O_CLOEXEC));
    struct buffer *out = &connection->caller.outgoing;
    struct stat file;
    if (journal.fd < 0 || fstat(journal.fd, &file) != 0) {
        refuse(connection, "killed", "the rank has died, or its spooled journal was removed");
    } else if ((!send_summary(connection) || await_fetch(connection)) &&
               send_plain(connection, ANSWER_FILE, file.st_size)) {
        ssize_t got;
        while (buffer_reserve(out, PIECE) && (got = read(journal.fd, out->bytes, PIECE)) > 0) {
            out->length = (size_t)got;
            if (!flush(connection))
                break;
            eventcount_notify(&connection->server->changed);
        }
    }
    own_fd_close(&journal);
}

static bool pass_answers(struct connection *connection)
{
    int err;
    while ((err = client_receive(&connection->rank, &connection->answer, 0, &(struct error){0})) ==
           0) {
        if (connection->answer.type == ANSWER_PROGRESS)
            connection->progress = connection->answer.progress;
        if (!send_answer(connection) || connection->progress.is_finished)
            return false;
        if (connection->progress.awaits_conversion)
            break;
    }
    if (err != -ETIMEDOUT && connection->spool[0])
        send_journal(connection);
    return err == -ETIMEDOUT;
}

void tcp_connection_serve(struct tcp_listener *server, struct own_fd socket)
{
    struct connection connection = {
        .server = server, .socket = socket, .caller.fd = socket.fd, .rank.fd = -1};
    bool is_known = check_token(&connection);
    atomic_fetch_sub(&server->strangers, 1);
    if (is_known && serve_node(&connection)) {
        while (pass_commands(&connection) && pass_answers(&connection))
            poll((struct pollfd[]){{socket.fd, POLLIN, 0}, {connection.rank.fd, POLLIN, 0}}, 2, -1);
    }
    /* Closing with bytes unread would reset the connection, and could lose the end of what was
     * sent. */
    if (own_fd_is_intact(socket))
        shutdown(socket.fd, SHUT_WR);
    struct text line;
    for (int64_t deadline_ns = monotonic_ns() + (connection.spool[0] ? SEND_TIMEOUT_NS : SECOND);
         monotonic_ns() < deadline_ns && own_fd_is_intact(socket) &&
         line_stream_await_line(&connection.caller, &line, deadline_ns) == 0;)
        continue;
    if (connection.spool[0]) {
        if (!connection.is_spool_cleared)
            clear_spool(&connection);
        atomic_fetch_sub(&server->captures, 1);
        eventcount_notify(&server->changed);
    }
    client_close(&connection.rank);
    line_stream_free(&connection.caller);
    own_fd_close(&connection.socket);
}
