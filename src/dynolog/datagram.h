/* dynolog's datagrams: a header of length and type, then a payload, all in the host's byte order.
 */
#pragma once

#include "base/util.h"

enum { MAX_PIDS = 11 }; /* Kineto's own, and ten ancestors */

struct datagram_header {
    size_t length;
    char type[32];
};

/* How the daemon knows a process. It takes a changed list for another process. */
struct registration {
    int64_t job;
    int32_t count;
    int32_t pids[MAX_PIDS]; /* its own, then its parent's and so on */
};

struct poll_datagram {
    struct datagram_header header;
    int32_t kinds;
    int32_t count;
    int64_t job;
    int32_t pids[MAX_PIDS];
};

/* The bytes to send, which lie in `poll`. A poll that wants no request only keeps the registration
 * alive, and leaves a waiting request with the daemon. */
struct text datagram_poll(struct poll_datagram *poll, const struct registration *registration,
                          bool wants_request);
/* Finds the configuration text in a reply; it is empty if no request waits. 0 or -EBADMSG. */
int datagram_read_reply(struct text datagram, struct text *config);
