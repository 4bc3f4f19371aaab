/* Reduces a rank's journal to its summary, for the node's port. */
#pragma once

#include "server/tcp_listener.h"

/* Before the port serves. */
void reducer_install(struct tcp_listener *server);
