/* The gateway inside a job's own process. */
#include <stdlib.h>

#include "runtime/lock.h"
#include "server/tcp_listener.h"

/* Guards `gateway` until it runs. The server's lock comes after it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gateway gateway;
static _Atomic bool is_running; /* set once `gateway` is ready; exit reads it without the lock */

static void linger_at_exit(void)
{
    if (lock_is_held() || !atomic_load(&is_running))
        return;
    sidetrace_finish();
    gateway_linger(&gateway);
}

static int start(const char *address, const char *token_file, struct fault *fault)
{
    int err = sidetrace_start_server();
    if (err)
        return fault_system(fault, err, "cannot make the process's own socket");
    if (gateway_open(&gateway, address, token_file, fault) != 0)
        return fault->code;
    /* After the server's handler was added, and so it runs before that one. */
    err = atexit(linger_at_exit) == 0 ? gateway_start(&gateway) : -ENOMEM;
    if (err) {
        gateway_close(&gateway);
        return fault_system(fault, err, "cannot start the server");
    }
    atomic_store(&is_running, true);
    return 0;
}

int sidetrace_listen(const char *address, const char *token_file, char *message,
                     size_t message_size)
{
    KEEP_ERRNO();
    HOLD(&lock);
    struct fault fault = {0};
    struct address wanted;
    address = address ? address : "";
    if (!atomic_load(&is_running))
        start(address, token_file, &fault);
    else if (address_parse(text_of(address), &wanted, &fault) == 0 &&
             (strcmp(wanted.host, gateway.address.host) != 0 ||
              (wanted.port != 0 && wanted.port != gateway.address.port)))
        fault_set(&fault, -EALREADY, "this process already listens on %s",
                  address_text(&gateway.address).text);
    return fault_export(&fault, message, message_size) != 0 ? fault.code : gateway.address.port;
}

static void forget_parent(void)
{
    pthread_mutex_init(&lock, NULL);
    atomic_store(&is_running, false);
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}
