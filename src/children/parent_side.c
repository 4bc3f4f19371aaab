#include "children/parent_side.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/lock.h"
#include "timeline/reader.h"

#define START_PATIENCE_NS SECOND
#define END_PATIENCE_NS (5 * SECOND)
/* A child that dies rings no bell. */
#define LOOK_EVERY_NS (20 * MILLISECOND)

struct board_handle own_board = {.file = {-1, 0}};

/* Guards the board's request and `last_serial` among drains. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_serial;

bool children_exist(void)
{
    return own_board.page && atomic_load(&own_board.page->seats_used) > 0 &&
           board_has_sitter(&own_board, 0, BOARD_SEATS);
}

/* Returns how many were still awaited at the deadline. */
static unsigned await_children(uint64_t serial, bool for_their_end, int64_t patience_ns)
{
    struct board *board = own_board.page;
    for (int64_t deadline_ns = monotonic_ns() + patience_ns;;) {
        uint32_t rings = bell_count(&board->replied);
        unsigned awaited = 0;
        for (size_t index = 0; index < MIN(atomic_load(&board->seats_used), BOARD_SEATS); index++) {
            const struct seat *seat = &board->seats[index];
            awaited += (for_their_end ? atomic_load(&seat->joined) == serial
                                      : atomic_load(&seat->answered) < serial) &&
                       board_has_sitter(&own_board, index, 1);
        }
        int64_t look_ns = monotonic_ns() + LOOK_EVERY_NS;
        if (awaited == 0 || !bell_wait(&board->replied, rings, MIN(deadline_ns, look_ns)))
            return awaited;
    }
}

static void post(struct children *children, const struct sidetrace_request *request,
                 uint64_t activities)
{
    struct board *board = own_board.page;
    HOLD(&lock);
    children->serial = ++last_serial;
    atomic_store(&board->capture, 0);
    board->request = *request;
    COPY_STRING(board->folder, children->folder);
    atomic_store(&board->absent, 0);
    atomic_store(&board->activities, activities);
    atomic_store(&board->capture, children->serial);
    bell_ring(&board->posted);
}

void children_record(struct children *children, const struct sidetrace_request *request,
                     uint64_t activities, const char *journal)
{
    struct board *board = own_board.page;
    if (board && children->serial == 0 &&
        path_format(children->folder, "%s.children", journal) == 0) {
        post(children, request, activities);
        atomic_fetch_add(&board->absent,
                         await_children(children->serial, false, START_PATIENCE_NS));
    } else if (board && atomic_load(&board->capture) == children->serial &&
               atomic_exchange(&board->activities, activities) != activities) {
        bell_ring(&board->posted);
    }
}

void children_stop(const struct children *children)
{
    uint64_t serial = children->serial;
    if (serial != 0 && atomic_compare_exchange_strong(&own_board.page->capture, &serial, 0))
        bell_ring(&own_board.page->posted);
}

/* False if something that it recorded is missing. One that was killed gave what it had. */
static bool take_journal(const char *path, struct journal_writer *writer)
{
    struct trace_info info;
    int err = journal_read_info(path, &info);
    if (err)
        return err == -ENODATA;
    writer->dropped += info.report.dropped;
    if (info.report.events > 0 && !journal_add_child(writer, path))
        writer->dropped += info.report.events;
    return !info.report.reason[0] ||
           strstr("exit killed source_failed dropped", info.report.reason);
}

void children_collect(const struct children *children, struct journal_writer *writer,
                      struct sidetrace_source_report *result)
{
    if (children->serial == 0)
        return;
    unsigned troubled = atomic_load(&own_board.page->absent);
    unsigned count = 0;
    children_stop(children);
    troubled += await_children(children->serial, true, END_PATIENCE_NS);
    DIR *listing = opendir(children->folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (entry->d_name[0] == '.' ||
            path_format(path, "%s/%s", children->folder, entry->d_name) != 0)
            continue;
        count++;
        troubled += writer && !take_journal(path, writer);
        unlink(path);
    }
    if (listing) {
        closedir(listing);
        rmdir(children->folder);
    }
    if (count + troubled > 0)
        *result =
            (struct sidetrace_source_report){.name = "children", .status = SIDETRACE_STATUS_OK};
    if (troubled > 0) {
        result->status = SIDETRACE_STATUS_ERROR;
        COPY_STRING(result->reason, "incomplete");
        snprintf(result->message, sizeof result->message,
                 "%u child processes were stopped, had a capture of their own, or reached a limit.",
                 troubled);
    }
}

static void renew_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, renew_lock);
}
