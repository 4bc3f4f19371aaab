/* The tcp_listener inside a job's own process. */
#include <stdlib.h>

#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "server/tcp_listener.h"

/* Guards `server` until it runs. The server's lock comes after it. */
static struct lock lock = LOCK_INIT(LOCK_LISTEN);
static struct tcp_listener server;
static _Atomic bool is_running; /* set once `server` is ready; exit reads it without the lock */

static void linger_at_exit(void)
{
    if (atomic_load(&is_running))
        tcp_listener_linger(&server);
}

static int start(const char *address, const char *token_file, struct error *error)
{
    int err = sidetrace_start_server();
    if (err)
        return error_system(error, err, "cannot make the process's own socket");
    if (tcp_listener_open(&server, address, token_file, error) != 0)
        return error->code;
    err = tcp_listener_start(&server);
    if (err) {
        tcp_listener_close(&server);
        return error_system(error, err, "cannot start the server");
    }
    atomic_store(&is_running, true);
    return 0;
}

int sidetrace_listen(const char *address, const char *token_file, char *message,
                     size_t message_size)
{
    KEEP_ERRNO();
    HOLD(&lock);
    struct error error = {0};
    struct address wanted;
    address = address ? address : "";
    if (!atomic_load(&is_running))
        start(address, token_file, &error);
    else if (address_parse(text_of(address), &wanted, &error) == 0 &&
             (strcmp(wanted.host, server.address.host) != 0 ||
              (wanted.port != 0 && wanted.port != server.address.port)))
        error_set(&error, -EALREADY, "this process already listens on %s",
                  address_text(&server.address).text);
    return error_export(&error, message, message_size) != 0 ? error.code : server.address.port;
}

static void forget_parent(void)
{
    lock_reset(&lock);
    atomic_store(&is_running, false);
}

ON_FORK(FORK_LISTEN, forget_parent)
ON_EXIT(EXIT_LISTEN, linger_at_exit)
