#include "monitor/step_reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/identity.h"

/* So that sums of steps cannot overflow. */
#define LONGEST_STEP_NS (SECOND * 3600 * 24 * 30)

int step_reader_open(struct step_reader *reader, int fd, int64_t pid)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (fstat(fd, &file) != 0 || file.st_size != sizeof *reader->log || seals < 0 ||
        !(seals & F_SEAL_SHRINK))
        return -EPROTO;
    void *log = mmap(NULL, sizeof *reader->log, PROT_READ, MAP_SHARED, fd, 0);
    if (log == MAP_FAILED)
        return -errno;
    *reader = (struct step_reader){log, .rank.pid = pid};
    COPY_STRING(reader->rank.host, process_identify().host);
    if (reader->log->version == STEP_LOG_VERSION)
        return 0;
    step_reader_close(reader);
    return -EPROTO;
}

void step_reader_close(struct step_reader *reader)
{
    munmap((void *)reader->log, sizeof *reader->log);
    reader->log = NULL;
}

int64_t step_reader_rank(const struct step_reader *reader)
{
    int64_t rank = atomic_load_explicit(&reader->log->rank, memory_order_relaxed);
    return MIN(MAX(rank, 0), INT32_MAX);
}

/* 0 if it cannot be read. */
static int64_t second_number_in(const char *path)
{
    char text[128];
    const char *space =
        read_small_file(path, text, sizeof text, NULL) == 0 ? strchr(text, ' ') : NULL;
    return space ? strtoll(space, NULL, 10) : 0;
}

static void read_proc(struct step_reader *reader)
{
    char path[96];
    int64_t tid = atomic_load_explicit(&reader->log->tid, memory_order_relaxed);
    snprintf(path, sizeof path, "/proc/%" PRId64 "/task/%" PRId64 "/schedstat", reader->rank.pid,
             tid);
    int64_t waited_ns = second_number_in(path);
    if (tid == reader->tid && waited_ns > reader->waited_ns)
        reader->unassigned_ns += waited_ns - reader->waited_ns;
    reader->tid = tid;
    reader->waited_ns = waited_ns;
    snprintf(path, sizeof path, "/proc/%" PRId64 "/statm", reader->rank.pid);
    int64_t pages = second_number_in(path);
    if (pages > 0)
        reader->resident_bytes = pages * sysconf(_SC_PAGESIZE);
}

static int64_t within(int64_t value, int64_t most)
{
    return MIN(MAX(value, 0), most);
}

/* The wait for a CPU is shared out by the time in which each step did not run. */
static void complete(struct step_reader *reader, struct step_record *records, size_t count)
{
    double off_cpu_ns = 0;
    for (struct step_record *step = records; step < records + count; step++) {
        step->duration_ns = within(step->duration_ns, LONGEST_STEP_NS);
        step->end_unix_ns = within(step->end_unix_ns, INT64_MAX / 2);
        step->number = within(step->number, INT64_MAX / 2);
        step->cpu_ns = within(step->cpu_ns, step->duration_ns);
        for (size_t part = 0; part < STEP_PARTS; part++)
            step->parts_ns[part] = within(step->parts_ns[part], step->duration_ns);
        step->was_captured = step->was_captured != 0;
        off_cpu_ns += (double)(step->duration_ns - step->cpu_ns);
    }
    double share = MIN((double)reader->unassigned_ns / MAX(off_cpu_ns, 1), 1);
    for (struct step_record *step = records; step < records + count; step++) {
        step->cpu_wait_ns = (int64_t)(share * (double)(step->duration_ns - step->cpu_ns));
        step->resident_bytes = reader->resident_bytes;
        reader->unassigned_ns = MAX(reader->unassigned_ns - step->cpu_wait_ns, 0);
    }
}

/* The rank may be writing over the oldest. */
static uint64_t oldest_intact(uint64_t written)
{
    return written < STEP_LOG_RECORDS ? 0 : written - STEP_LOG_RECORDS + 1;
}

size_t step_reader_take(struct step_reader *reader, struct step_record records[STEP_LOG_RECORDS])
{
    const struct step_log *log = reader->log;
    uint64_t written = atomic_load_explicit(&log->written, memory_order_acquire);
    read_proc(reader);
    if (written <= reader->read || written > INT64_MAX / 2)
        return 0;
    uint64_t first = MAX(reader->read, oldest_intact(written));
    for (uint64_t at = first; at < written; at++)
        records[at - first] = log->records[at % STEP_LOG_RECORDS];
    atomic_thread_fence(memory_order_acquire);
    uint64_t oldest = oldest_intact(atomic_load_explicit(&log->written, memory_order_relaxed));
    uint64_t intact = MIN(MAX(first, oldest), written);
    memmove(records, records + (intact - first), (written - intact) * sizeof *records);
    reader->rank.lost += (int64_t)(intact - reader->read);
    reader->read = written;
    complete(reader, records, written - intact);
    return written - intact;
}
