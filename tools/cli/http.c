#include "cli/http.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/thread.h"

/* Browsers send the cookies of every other server on this host. */
enum { LONGEST_REQUEST = 64 * KIB, TIMEOUT_S = 60, RETRY_MS = 100 };

struct visit {
    const struct http_site *site;
    int fd;
    char request[LONGEST_REQUEST];
};

static bool read_request(struct visit *visit)
{
    for (size_t length = 0; !strstr(visit->request, "\r\n\r\n");) {
        ssize_t got = read(visit->fd, visit->request + length, LONGEST_REQUEST - 1 - length);
        if (got <= 0)
            return false;
        length += (size_t)got;
    }
    return true;
}

static const struct http_resource *find_resource(const struct visit *visit)
{
    const struct http_site *site = visit->site;
    for (size_t at = 0; at < COUNT_OF(site->resources); at++) {
        char line[2 * sizeof site->prefix];
        int length =
            snprintf(line, sizeof line, "GET %s%s ", site->prefix, site->resources[at].name);
        /* The prefix is a secret, so the time must not tell how much of it matched. */
        int difference = 0;
        for (int byte = 0; byte < length; byte++)
            difference |= line[byte] ^ visit->request[byte];
        if (difference == 0)
            return &site->resources[at];
    }
    return NULL;
}

static void send_resource(int fd, const char *status, const struct http_resource *resource)
{
    struct stat file = {0};
    if (resource->body.length == 0 && fstat(resource->fd, &file) != 0)
        return;
    dprintf(fd,
            "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %lld\r\n"
            "Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\n"
            "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            status, resource->type, (long long)resource->body.length + file.st_size);
    write_all(fd, resource->body.bytes, resource->body.length);
    for (off_t sent = 0; sent < file.st_size;)
        if (sendfile(fd, resource->fd, &sent, (size_t)MIN(file.st_size - sent, GIB)) <= 0)
            break;
}

static void *answer(void *argument)
{
    struct visit *visit = argument;
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};
    const struct http_resource missing = {
        .type = "text/plain", .body = TEXT("Open the whole address that sidetrace printed.\n")};
    setsockopt(visit->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(visit->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (read_request(visit)) {
        const struct http_resource *found = find_resource(visit);
        send_resource(visit->fd, found ? "200 OK" : "404 Not Found", found ? found : &missing);
    }
    close(visit->fd);
    free(visit);
    return NULL;
}

/* On a thread of its own, since browsers open connections that they leave idle. */
static bool start_visit(int fd, const struct http_site *site)
{
    struct visit *visit = calloc(1, sizeof *visit);
    if (visit) {
        visit->site = site;
        visit->fd = fd;
        if (thread_start(answer, visit) == 0)
            return true;
    }
    free(visit);
    close(fd);
    return false;
}

int http_serve(int listener, const struct http_site *site)
{
    signal(SIGPIPE, SIG_IGN);
    while (poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1) >= 0 || errno == EINTR) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 || !start_visit(fd, site))
            poll(NULL, 0, RETRY_MS); /* until descriptors or threads are free again */
    }
    return -errno;
}
