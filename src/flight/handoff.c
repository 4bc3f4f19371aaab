#include "flight/handoff.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/own_fds.h"
#include "client/discovery.h"
#include "protocol/sockets.h"

struct parcel {
    struct msghdr message;
    struct iovec bytes;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){.bytes = {&parcel->byte, 1}};
    parcel->message = (struct msghdr){.msg_iov = &parcel->bytes,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof parcel->control};
}

void handoff_send_ring(int ring_fd)
{
    const char *keeper = secure_getenv(KEEPER_VARIABLE);
    char directory[PATH_MAX];
    if (!keeper || strchr(keeper, '/') || !ends_with(keeper, ".flight") ||
        sockets_directory(directory, false, &(struct error){0}) != 0)
        return;
    struct own_fd connection = own_fd_adopt(socket_connect(directory, keeper));
    struct parcel parcel;
    parcel_init(&parcel);
    struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    header->cmsg_len = CMSG_LEN(sizeof ring_fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &ring_fd, sizeof ring_fd);
    if (connection.fd >= 0 && sendmsg(connection.fd, &parcel.message, MSG_NOSIGNAL) < 0)
        own_fd_close(&connection);
}

int handoff_receive_ring(int connection)
{
    struct parcel parcel;
    parcel_init(&parcel);
    ssize_t got = recvmsg(connection, &parcel.message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&parcel.message) : NULL;
    int fd = -EPIPE;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}

void broadcast_trigger(const struct trigger *trigger, const char *directory, int64_t pid,
                       int64_t rank, const char *job)
{
    struct command command = {.operation = OP_TRIGGER, .reason = trigger->reason};
    command.request = SIDETRACE_REQUEST(.last_steps = trigger->last_steps);
    snprintf(command.reason.message, sizeof command.reason.message, "On rank %" PRId64 ": %.220s",
             rank, trigger->reason.message);
    process_list found = {0};
    struct error error = {0};
    discover_in(directory, &found, &error);
    const struct found_process *self = NULL;
    for (size_t at = 0; at < found.count; at++)
        self = found.items[at].status.process.pid == pid ? &found.items[at] : self;
    for (size_t at = 0; at < found.count; at++) {
        struct found_process *other = &found.items[at];
        bool is_fellow =
            self ? other->job == self->job : *job && strcmp(other->status.job, job) == 0;
        if (is_fellow && other != self && !other->is_auxiliary && other->error.code == 0)
            client_send(&other->stream, &command, &error);
    }
    process_list_free(&found);
}
