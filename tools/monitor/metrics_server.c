#include "monitor/metrics_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "monitor/metrics_request.h"

/* Each is for the whole, so a byte now and then does not keep a connection. */
#define REQUEST_TIMEOUT_NS (5 * SECOND)
#define ANSWER_TIMEOUT_NS (10 * SECOND)
enum { MAX_SCRAPERS = 16, RETRY_MS = 100 };

struct scraper {
    int fd; /* -1 in a free place */
    int64_t deadline_ns;
    size_t received, sent;
    struct buffer answer; /* empty until the request has been read */
    char request[MAX_SCRAPE_REQUEST];
};

static struct scraper scrapers[MAX_SCRAPERS];

static void hang_up(struct scraper *scraper)
{
    if (scraper->sent < scraper->answer.length) /* or the kernel would go on trying to send */
        setsockopt(scraper->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    close(scraper->fd);
    buffer_free(&scraper->answer);
    *scraper = (struct scraper){.fd = -1};
}

static bool make_answer(struct buffer *answer, enum scrape_status status,
                        void (*add_metrics)(struct buffer *out))
{
    static const char *const statuses[] = {[SCRAPE_OK] = "200 OK",
                                           [SCRAPE_MALFORMED] = "400 Bad Request",
                                           [SCRAPE_NOT_FOUND] = "404 Not Found",
                                           [SCRAPE_NOT_GET] = "405 Method Not Allowed",
                                           [SCRAPE_TOO_LONG] =
                                               "431 Request Header Fields Too Large"};
    struct buffer body = {0};
    if (status == SCRAPE_OK)
        add_metrics(&body);
    else if (status == SCRAPE_NOT_FOUND)
        buffer_add_string(&body, "The metrics are at /metrics.\n");
    buffer_printf(answer,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                  "Content-Length: %zu\r\nAllow: GET\r\nX-Content-Type-Options: nosniff\r\n"
                  "Connection: close\r\n\r\n",
                  statuses[status], body.length);
    buffer_add(answer, body.bytes, body.length);
    bool is_whole = !body.failed && !answer->failed;
    buffer_free(&body);
    return is_whole;
}

/* This and the next are false when the connection is over. */
static bool read_request(struct scraper *scraper, void (*add_metrics)(struct buffer *out))
{
    ssize_t got = recv(scraper->fd, scraper->request + scraper->received,
                       sizeof scraper->request - scraper->received, 0);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    scraper->received += (size_t)got;
    enum scrape_status status =
        scrape_request_parse((struct text){scraper->request, scraper->received});
    if (status == SCRAPE_INCOMPLETE)
        return true;
    scraper->deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    return make_answer(&scraper->answer, status, add_metrics);
}

static bool send_answer(struct scraper *scraper)
{
    struct text rest = text_from(buffer_text(&scraper->answer), scraper->sent);
    ssize_t sent = send(scraper->fd, rest.bytes, rest.length, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    scraper->sent += (size_t)sent;
    return scraper->sent < scraper->answer.length;
}

/* A free place, whose deadline is 0, or else that of the connection with the least time left.
 * To refuse the new one instead would let a few idle connections keep Prometheus out. */
static struct scraper *make_room(void)
{
    struct scraper *first = scrapers;
    for (struct scraper *each = scrapers; each < scrapers + MAX_SCRAPERS; each++)
        first = each->deadline_ns < first->deadline_ns ? each : first;
    if (first->fd >= 0)
        hang_up(first);
    return first;
}

/* One in each round, so that its request is read before many others can displace it. */
static bool admit(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        struct scraper *scraper = make_room();
        scraper->fd = fd;
        scraper->deadline_ns = monotonic_ns() + REQUEST_TIMEOUT_NS;
    } else if (errno == EINVAL) {
        return false;
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        poll(NULL, 0, RETRY_MS); /* out of descriptors; do not spin */
    }
    return true;
}

/* The listener's is the last. */
static void await_any(int listener, struct pollfd polled[MAX_SCRAPERS + 1])
{
    int64_t deadline_ns = NEVER;
    for (size_t at = 0; at < MAX_SCRAPERS; at++) {
        const struct scraper *scraper = &scrapers[at];
        polled[at] = (struct pollfd){scraper->fd, scraper->answer.length > 0 ? POLLOUT : POLLIN, 0};
        if (scraper->fd >= 0)
            deadline_ns = MIN(deadline_ns, scraper->deadline_ns);
    }
    polled[MAX_SCRAPERS] = (struct pollfd){listener, POLLIN, 0};
    int64_t left_ms = (deadline_ns - monotonic_ns()) / MILLISECOND + 1;
    if (poll(polled, MAX_SCRAPERS + 1, deadline_ns == NEVER ? -1 : (int)MAX(left_ms, 0)) < 0)
        poll(NULL, 0, RETRY_MS);
}

void metrics_serve(int listener, void (*add_metrics)(struct buffer *out))
{
    struct pollfd polled[MAX_SCRAPERS + 1];
    for (size_t at = 0; at < MAX_SCRAPERS; at++)
        scrapers[at].fd = -1;
    do {
        await_any(listener, polled);
        for (size_t at = 0; at < MAX_SCRAPERS; at++) {
            struct scraper *scraper = &scrapers[at];
            bool goes_on = !polled[at].revents ||
                           (scraper->answer.length > 0 ? send_answer(scraper)
                                                       : read_request(scraper, add_metrics));
            if (scraper->fd >= 0 && (!goes_on || monotonic_ns() >= scraper->deadline_ns))
                hang_up(scraper);
        }
    } while (!polled[MAX_SCRAPERS].revents || admit(listener));
    for (size_t at = 0; at < MAX_SCRAPERS; at++)
        if (scrapers[at].fd >= 0)
            hang_up(&scrapers[at]);
}
