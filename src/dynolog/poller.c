/* The thread that asks dynolog for requests. The daemon never speaks first. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/eventcount.h"
#include "base/files.h"
#include "capture/window.h"
#include "dynolog/datagram.h"
#include "dynolog/socket.h"
#include "dynolog/submit.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/role.h"
#include "runtime/thread.h"
#include "sources/libraries.h"
#include "sources/single_instance.h"

#define KINETO_VARIABLE "KINETO_USE_DAEMON"
/* The daemon serves 100 polls a second for the whole host, so ranks must not poll in step. */
#define MIN_PERIOD_NS (750 * MILLISECOND)
#define JITTER_NS (500 * MILLISECOND)
/* How long after a poll exit waits for the reply, which would else stall the daemon for 10 s. */
#define REPLY_TIMEOUT_NS (250 * MILLISECOND)
enum { LARGEST_DATAGRAM = 64 * KIB };

/* Guards starting. The window's, the process's and the notifier's lock may be taken under it. */
static struct lock start_lock = LOCK_INIT(LOCK_DYNOLOG);

static struct poller {
    /* Fixed once it runs, but for the dynolog_socket's socket. */
    bool is_running;
    struct registration registration;
    struct dynolog_socket dynolog_socket;
    char allowed[PATH_MAX];
    /* The thread's own. */
    struct buffer held; /* a request that came while another capture was under way */
    int last_error;
    bool has_seen_garbage;
    /* Sequentially consistent: the thread sets the time and then reads the flag, and exit sets the
     * flag and then reads the time. So no poll is sent that exit does not wait for. */
    _Atomic bool must_leave;
    _Atomic int64_t reply_due_ns;
    struct eventcount replied;
} poller;

static void expect_no_reply(void)
{
    atomic_store(&poller.reply_due_ns, 0);
    eventcount_notify(&poller.replied);
}

static void send_poll(bool wants_request)
{
    struct poll_datagram poll;
    struct text datagram = datagram_poll(&poll, &poller.registration, wants_request);
    atomic_store(&poller.reply_due_ns, monotonic_ns() + REPLY_TIMEOUT_NS);
    int err = atomic_load(&poller.must_leave)
                  ? -ECANCELED
                  : dynolog_socket_send(&poller.dynolog_socket, datagram);
    if (err)
        expect_no_reply();
    /* A daemon that is absent or behind is no fault of the job's. */
    bool is_usual = err == -ENOENT || err == -ECONNREFUSED || err == -EAGAIN || err == -ECANCELED;
    if (err && err != poller.last_error)
        notify_log(is_usual ? SIDETRACE_LOG_INFO : SIDETRACE_LOG_WARNING,
                   "dynolog: cannot reach the daemon: %s", strerror(-err));
    poller.last_error = err;
}

static void carry_out_held(void)
{
    if (poller.held.length > 0 && role_of(role_facts()) == PROCESS_RANK)
        dynolog_submit(buffer_text(&poller.held), poller.allowed);
    buffer_free(&poller.held);
}

static void receive_reply(void)
{
    static char bytes[LARGEST_DATAGRAM];
    ssize_t length = dynolog_socket_receive(&poller.dynolog_socket, bytes, sizeof bytes);
    if (length < 0)
        return;
    expect_no_reply();
    struct text config;
    if (length > LARGEST_DATAGRAM ||
        datagram_read_reply((struct text){bytes, (size_t)length}, &config) != 0) {
        if (!poller.has_seen_garbage)
            notify_log(SIDETRACE_LOG_WARNING,
                       "dynolog: ignoring datagrams that are malformed or larger than 64 KiB");
        poller.has_seen_garbage = true;
    } else if (config.length > 0) {
        carry_out_held(); /* there is room for one; the older gets its report, if only `busy` */
        buffer_add(&poller.held, config.bytes, config.length);
    }
}

static void *run_poller(void *unused)
{
    thread_become_background("sidetrace-dyno");
    for (int64_t next_poll_ns = 0;;) {
        if (!window_step_status().has_window)
            carry_out_held();
        int64_t now_ns = monotonic_ns();
        if (now_ns >= next_poll_ns) {
            if (role_of(role_facts()) == PROCESS_RANK)
                send_poll(!window_step_status().has_window && poller.held.length == 0);
            uint64_t chance = hash_text((struct text){(const char *)&now_ns, sizeof now_ns});
            next_poll_ns = now_ns + MIN_PERIOD_NS + (int64_t)(chance % JITTER_NS);
        }
        int wait_ms = (int)((next_poll_ns - now_ns) / MILLISECOND) + 1;
        int ready = poll(&(struct pollfd){poller.dynolog_socket.socket.fd, POLLIN, 0}, 1, wait_ms);
        if (ready > 0)
            receive_reply();
        else if (ready < 0)
            poll(NULL, 0, wait_ms); /* such as under a tiny RLIMIT_NOFILE; do not spin */
    }
    return unused;
}

static bool is_running(void)
{
    HOLD(&start_lock);
    return poller.is_running;
}

static void leave_at_exit(void)
{
    if (!is_running())
        return;
    atomic_store(&poller.must_leave, true);
    for (bool is_waiting = true; is_waiting;) {
        uint32_t seen = eventcount_read(&poller.replied);
        is_waiting = eventcount_wait(&poller.replied, seen, atomic_load(&poller.reply_due_ns));
    }
    dynolog_socket_remove(&poller.dynolog_socket);
}

static const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : otherwise;
}

static int64_t slurm_job(void)
{
    const char *job = variable_or("SLURM_JOB_ID", "0");
    return *job >= '0' && *job <= '9' ? strtoll(job, NULL, 10) : 0;
}

static void fill_registration(struct registration *registration)
{
    *registration = (struct registration){.job = slurm_job(), .count = 1, .pids = {getpid()}};
    for (int32_t pid = getppid(); pid > 1 && registration->count < MAX_PIDS;
         pid = (int32_t)parent_of(pid))
        registration->pids[registration->count++] = pid;
}

static int start(struct error *error)
{
    /* Kineto reads this as PyTorch loads. The two would share one slot, and race for requests. */
    if (getenv(KINETO_VARIABLE) && library_is_loaded("libtorch_cpu.so", NULL))
        return error_set(
            error, -EBUSY,
            "PyTorch was loaded with " KINETO_VARIABLE
            " set, so its Kineto answers. Unset that, or use 'sidetrace run --dynolog'");
    int err = path_absolute(poller.allowed, variable_or("KINETO_ONDEMAND_TRACE_DIR", "/tmp"));
    if (err)
        return error_system(error, err, "KINETO_ONDEMAND_TRACE_DIR");
    if (dynolog_socket_init(&poller.dynolog_socket, variable_or("KINETO_IPC_SOCKET_DIR", ""),
                            error) != 0)
        return error->code;
    process_read_environment();
    hooks_run_at_exit();
    role_join(BOND_ANCESTRY);
    fill_registration(&poller.registration);
    if ((err = thread_start(run_poller, NULL)) != 0) {
        return error_system(error, err, "cannot start a thread");
    }
    if (getenv(KINETO_VARIABLE))
        unsetenv(KINETO_VARIABLE);
    return 0;
}

int sidetrace_start_dynolog(void)
{
    KEEP_ERRNO();
    struct error error = {0};
    HOLD(&start_lock);
    poller.is_running = poller.is_running || start(&error) == 0;
    if (!poller.is_running)
        notify_log(SIDETRACE_LOG_ERROR, "this process does not answer dynolog: %s", error.text);
    return error.code;
}

static void forget_parent(void)
{
    lock_reset(&start_lock);
    memset(&poller, 0, sizeof poller);
}

ON_FORK(FORK_DYNOLOG, forget_parent)
ON_EXIT(EXIT_DYNOLOG, leave_at_exit)

/* Without a priority, so that it runs after the library's other constructors. */
__attribute__((constructor)) static void start_if_asked(void)
{
    const char *wish = variable_or("SIDETRACE_DYNOLOG", "0");
    if (strcmp(wish, "0") == 0 || instance_is_redundant())
        return;
    if (strcmp(wish, "1") == 0)
        sidetrace_start_dynolog();
    else
        notify_log(SIDETRACE_LOG_WARNING, "SIDETRACE_DYNOLOG is '%.32s', not 0 or 1", wish);
}
