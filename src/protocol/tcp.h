/* TCP sockets. Both give a non-blocking descriptor, or a negative errno. */
#pragma once

#include "protocol/address.h"

/* Sets the port if it was 0. */
int tcp_listen(struct address *address, struct error *error);
/* The message does not name the host. */
int tcp_connect(const struct address *address, struct error *error);
/* Small messages go at once, and a peer that has vanished is noticed. */
void tcp_tune(int fd);
