#include "protocol/tcp.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CONNECT_TIMEOUT_MS = 4000, PROBE_AFTER_S = 10, PROBE_EVERY_S = 2, PROBES = 5 };

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

void tcp_tune(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_EVERY_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBES);
}

static int try_listening(int fd, const struct addrinfo *place)
{
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    return bind(fd, place->ai_addr, place->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 ? 0
                                                                                          : -errno;
}

static int try_connecting(int fd, const struct addrinfo *place)
{
    int err = ETIMEDOUT;
    socklen_t size = sizeof err;
    int ready;
    if (connect(fd, place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS)
        return -errno;
    while ((ready = poll(&(struct pollfd){fd, POLLOUT, 0}, 1, CONNECT_TIMEOUT_MS)) < 0 &&
           errno == EINTR)
        continue;
    if (ready > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &size);
    return -err;
}

/* Tries each of the name's addresses. */
static int open_socket(const struct address *address, int (*use)(int, const struct addrinfo *),
                       struct error *error)
{
    char port[8];
    struct addrinfo *places;
    snprintf(port, sizeof port, "%d", address->port);
    int status = getaddrinfo(
        address->host, port,
        &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, &places);
    if (status != 0)
        return error_set(error, -EHOSTUNREACH, "its name cannot be resolved: %s",
                         gai_strerror(status));
    int result = -EHOSTUNREACH;
    for (const struct addrinfo *place = places; place && result < 0; place = place->ai_next) {
        int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        int err = fd < 0 ? -errno : use(fd, place);
        if (err && fd >= 0)
            close(fd);
        result = err ? err : fd;
    }
    freeaddrinfo(places);
    return result < 0 ? error_set(error, result, "%s", strerror(-result)) : result;
}

int tcp_listen(struct address *address, struct error *error)
{
    struct error cause;
    int fd = open_socket(address, try_listening, &cause);
    if (fd < 0)
        return error_set(error, fd, "cannot listen on %s: %.200s", address_text(address).text,
                         cause.text);
    struct sockaddr_in6 bound = {0}; /* the port lies at the same place for IPv4 */
    if (getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) == 0)
        address->port = ntohs(bound.sin6_port);
    return fd;
}

int tcp_connect(const struct address *address, struct error *error)
{
    int fd = open_socket(address, try_connecting, error);
    if (fd == -ECONNREFUSED)
        error_set(error, fd,
                  "the connection was refused; does the job listen on that address and port?");
    if (fd >= 0)
        tcp_tune(fd);
    return fd;
}
