/* One TCP connection: the token, the node's ranks and clock, and then one rank's messages. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/lock.h"
#include "client/discovery.h"
#include "protocol/sockets.h"
#include "server/tcp_listener.h"

#define SEND_PATIENCE_NS (30 * SECOND)
enum { PIECE = 256 * KIB };

struct relay {
    struct gateway *gateway;
    struct own_fd socket;
    struct link caller;
    struct link rank;
    char spool[PATH_MAX]; /* a folder, once a capture was asked for */
    struct command command;
    struct answer answer;
    struct capture_news news; /* the rank's latest */
};

static bool flush(struct relay *relay)
{
    return own_fd_is_intact(relay->socket) && link_flush(&relay->caller, SEND_PATIENCE_NS) == 0;
}

static bool send_answer(struct relay *relay)
{
    answer_encode(&relay->caller.outgoing, &relay->answer);
    return flush(relay);
}

static bool send_plain(struct relay *relay, enum answer_type type, int64_t number)
{
    relay->answer.type = type;
    relay->answer.number = number;
    return send_answer(relay);
}

/* Returns false, since the connection ends. */
static bool refuse(struct relay *relay, const char *reason, const char *message)
{
    COPY_STRING(relay->answer.reason, reason);
    COPY_STRING(relay->answer.message, message);
    send_plain(relay, ANSWER_ERROR, 0);
    return false;
}

/* 0, -ETIMEDOUT, or another negative errno, of which the caller has then been told. */
static int receive_command(struct relay *relay, int64_t deadline_ns)
{
    struct fault fault = {0};
    struct text line;
    int err = own_fd_is_intact(relay->socket) ? link_await_line(&relay->caller, &line, deadline_ns)
                                              : -EBADF;
    if (err == -EMSGSIZE)
        refuse(relay, "too_large", "a message may be at most 256 KiB");
    if (err == 0 && (err = command_decode(line, &relay->command, &fault)) != 0)
        refuse(relay, err == -EINVAL ? "invalid" : "protocol", fault.text);
    return err;
}

static bool check_token(struct relay *relay)
{
    int64_t deadline_ns = monotonic_ns() + ANSWER_PATIENCE_NS;
    int err = receive_command(relay, deadline_ns);
    if (err == 0 && relay->command.operation == OP_HELLO && send_plain(relay, ANSWER_OK, 0))
        err = receive_command(relay, deadline_ns);
    if (err)
        return err == -ETIMEDOUT && refuse(relay, "protocol", "no whole message came within 3 s");
    if (relay->command.operation != OP_TOKEN ||
        !token_equals(&relay->command.token, &relay->gateway->token))
        return refuse(relay, "denied", "the token is wrong");
    return send_plain(relay, ANSWER_OK, 0);
}

static size_t own_job(const struct gateway *gateway, const process_list *found)
{
    for (const struct found_process *process = found->items; process < found->items + found->count;
         process++)
        if (process->status.process.pid == gateway->pid ||
            (gateway->job[0] && strcmp(process->status.job, gateway->job) == 0))
            return process->job;
    return 0;
}

static void note_rank(struct gateway *gateway, int64_t pid)
{
    HOLD(&gateway->ranks_lock);
    for (size_t at = 0; at < gateway->ranks.count; at++)
        if (gateway->ranks.items[at] == pid)
            return;
    int64_t *added = ARRAY_PUSH(&gateway->ranks);
    if (added)
        *added = pid;
}

static bool is_listed(struct gateway *gateway, int64_t pid)
{
    HOLD(&gateway->ranks_lock);
    size_t at = 0;
    while (at < gateway->ranks.count && gateway->ranks.items[at] != pid)
        at++;
    return at < gateway->ranks.count;
}

static bool list_ranks(struct relay *relay)
{
    process_list found = {0};
    struct fault fault = {0};
    discover_in(relay->gateway->folder, &found, &fault);
    size_t job = own_job(relay->gateway, &found);
    relay->answer.type = ANSWER_STATUS;
    for (const struct found_process *process = found.items; process < found.items + found.count;
         process++) {
        if (process->job != job || process->is_auxiliary)
            continue;
        note_rank(relay->gateway, process->status.process.pid);
        relay->answer.status = process->status;
        COPY_STRING(relay->answer.message, process->fault.text);
        answer_encode(&relay->caller.outgoing, &relay->answer);
    }
    process_list_free(&found);
    return fault.code != 0 ? refuse(relay, "resources", fault.text)
                           : send_plain(relay, ANSWER_OK, 0);
}

static bool attach(struct relay *relay)
{
    if (is_listed(relay->gateway, relay->command.pid))
        relay->rank.fd = socket_connect_to(relay->gateway->folder, relay->command.pid);
    return relay->rank.fd >= 0
               ? send_plain(relay, ANSWER_OK, 0)
               : refuse(relay, "unreachable", "it has exited, or is no rank of this job");
}

/* Until a rank is chosen. */
static bool serve_node(struct relay *relay)
{
    for (bool is_well = true;
         is_well && receive_command(relay, monotonic_ns() + SEND_PATIENCE_NS) == 0;) {
        if (relay->command.operation == OP_ATTACH)
            return attach(relay);
        if (relay->command.operation == OP_LIST)
            is_well = list_ranks(relay);
        else if (relay->command.operation == OP_CLOCK)
            is_well = send_plain(relay, ANSWER_CLOCK, clock_ns(CLOCK_REALTIME));
        else
            is_well = refuse(relay, "protocol", "attach to a rank first");
    }
    return false;
}

static bool spool_capture(struct relay *relay)
{
    struct command *command = &relay->command;
    struct fault fault = {0};
    if (command->request.output || command->detach)
        return refuse(relay, "invalid", "output: a remote caller cannot name a path, nor detach");
    if (relay->spool[0])
        return refuse(relay, "protocol", "this connection already has a capture");
    int err = path_format(relay->spool, "%s/sidetrace-spool-XXXXXX", relay->gateway->spools);
    if (err || !mkdtemp(relay->spool)) {
        fault_system(&fault, err ? err : -errno, "cannot make a folder in %s",
                     relay->gateway->spools);
        relay->spool[0] = '\0';
        return refuse(relay, "io", fault.text);
    }
    atomic_fetch_add(&relay->gateway->captures, 1);
    path_format(command->output, "%s/trace.sidetrace", relay->spool);
    command->request.output = command->output;
    return true;
}

static bool pass_commands(struct relay *relay)
{
    int err;
    while ((err = receive_command(relay, 0)) == 0) {
        if (relay->command.operation == OP_WRITTEN || relay->command.operation >= OP_HELLO)
            return refuse(relay, "protocol", "that operation is not for a rank");
        if (relay->command.operation == OP_CAPTURE && !spool_capture(relay))
            return false;
        /* If the rank has gone, that shows as the end of its stream. */
        client_send(&relay->rank, &relay->command, &(struct fault){0});
    }
    return err == -ETIMEDOUT;
}

static void send_journal(struct relay *relay)
{
    struct own_fd journal = own_fd_adopt(open(relay->news.journal, O_RDONLY | O_CLOEXEC));
    struct buffer *out = &relay->caller.outgoing;
    struct stat file;
    if (journal.fd < 0 || fstat(journal.fd, &file) != 0) {
        refuse(relay, "killed", "the rank has died, or its spooled journal was removed");
    } else if (send_plain(relay, ANSWER_FILE, file.st_size)) {
        ssize_t got;
        while (buffer_reserve(out, PIECE) && (got = read(journal.fd, out->bytes, PIECE)) > 0) {
            out->length = (size_t)got;
            if (!flush(relay))
                break;
            bell_ring(&relay->gateway->changed);
        }
    }
    own_fd_close(&journal);
}

static bool pass_answers(struct relay *relay)
{
    int err;
    while ((err = client_receive(&relay->rank, &relay->answer, 0, &(struct fault){0})) == 0) {
        if (relay->answer.type == ANSWER_NEWS)
            relay->news = relay->answer.news;
        if (!send_answer(relay) || relay->news.is_finished)
            return false;
        if (relay->news.awaits_courier)
            break;
    }
    if (err != -ETIMEDOUT && relay->spool[0])
        send_journal(relay);
    return err == -ETIMEDOUT;
}

/* Nobody else could get this trace, so a capture whose caller has gone is cancelled. */
static void clear_spool(struct relay *relay)
{
    struct command *last = &relay->command;
    int64_t deadline_ns = monotonic_ns() + ANSWER_PATIENCE_NS;
    for (bool must_speak = true; !relay->news.is_finished;) {
        last->operation = relay->news.awaits_courier ? OP_WRITTEN : OP_CANCEL;
        last->report = relay->news.report;
        last->report.output[0] = '\0';
        if (must_speak)
            client_send(&relay->rank, last, &(struct fault){0});
        if (client_receive(&relay->rank, &relay->answer, deadline_ns, &(struct fault){0}) != 0 ||
            relay->answer.type == ANSWER_ERROR)
            break;
        must_speak = relay->answer.news.awaits_courier && !relay->news.awaits_courier;
        relay->news = relay->answer.news;
    }
    DIR *listing = opendir(relay->spool);
    int folder = listing ? dirfd(listing) : -1;
    for (const struct dirent *entry; folder >= 0 && (entry = readdir(listing));)
        unlinkat(folder, entry->d_name, 0);
    if (listing)
        closedir(listing);
    rmdir(relay->spool);
    atomic_fetch_sub(&relay->gateway->captures, 1);
    bell_ring(&relay->gateway->changed);
}

void relay_serve(struct gateway *gateway, struct own_fd socket)
{
    struct relay relay = {
        .gateway = gateway, .socket = socket, .caller.fd = socket.fd, .rank.fd = -1};
    bool is_known = check_token(&relay);
    atomic_fetch_sub(&gateway->strangers, 1);
    if (is_known && serve_node(&relay)) {
        while (pass_commands(&relay) && pass_answers(&relay))
            poll((struct pollfd[]){{socket.fd, POLLIN, 0}, {relay.rank.fd, POLLIN, 0}}, 2, -1);
    }
    /* Closing with bytes unread would reset the connection, and could lose the end of what was
     * sent. */
    if (own_fd_is_intact(socket))
        shutdown(socket.fd, SHUT_WR);
    struct text line;
    for (int64_t deadline_ns = monotonic_ns() + (relay.spool[0] ? SEND_PATIENCE_NS : SECOND);
         monotonic_ns() < deadline_ns && own_fd_is_intact(socket) &&
         link_await_line(&relay.caller, &line, deadline_ns) == 0;)
        continue;
    if (relay.spool[0])
        clear_spool(&relay);
    client_close(&relay.rank);
    link_free(&relay.caller);
    own_fd_close(&relay.socket);
}
