#include "flight/monitor_link.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/files.h"
#include "flight/handoff.h"
#include "model/report.h"
#include "protocol/sockets.h"
#include "runtime/callbacks.h"
#include "runtime/step_log.h"

/* Fixed once the library is loaded. */
static char directory[PATH_MAX];
static char name[SOCKET_NAME_SIZE];

static _Atomic pid_t started_in; /* orders nothing */

void monitor_link_read_environment(void)
{
    const char *given = secure_getenv(MONITOR_VARIABLE);
    if (given && handoff_is_sidecars(given) &&
        sockets_directory_name(directory, &(struct error){0}) == 0)
        COPY_STRING(name, given);
}

void monitor_link_start_for_rank(void)
{
    if (!name[0] || atomic_exchange(&started_in, getpid()) == getpid())
        return;
    KEEP_ERRNO();
    errno = EFBIG; /* if it is the limit on files' sizes */
    int fd = memory_file_create("sidetrace-steps", sizeof(struct step_log));
    struct step_log *log =
        fd < 0 ? MAP_FAILED
               : mmap(NULL, sizeof *log, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (log == MAP_FAILED) {
        notify_log(SIDETRACE_LOG_ERROR, "this rank's steps are not monitored: %s", strerror(errno));
    } else {
        step_log_attach(log);
        handoff_send_ring(directory, name, fd);
    }
    if (fd >= 0)
        close(fd);
}

void monitor_link_tell_of_snapshot(const struct sidetrace_report *report)
{
    int connection = name[0] ? socket_connect(directory, name) : -1;
    if (connection < 0)
        return;
    struct buffer line = {0};
    report_add_json(&line, report, json_add_text);
    if (!line.failed)
        send(connection, line.bytes, line.length, MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_free(&line);
    close(connection);
}
