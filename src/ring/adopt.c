#include "ring/adopt.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/wipe_on_fork.h"
#include "model/report.h"
#include "ring/salvage_records.h"

#define MAX_COUNT (INT64_C(1) << 56)
#define MAX_CLOCK_STEP_NS (SECOND * 3600 * 24 * 366)
enum { MAX_NS_PER_TICK = 16 };

enum ring_fate ring_read_fate(int fd)
{
    char start[offsetof(struct ring_header, info)];
    salvage_read(fd, start, sizeof start, 0);
    bool is_ours = memcmp(start, RING_MAGIC, sizeof RING_MAGIC) == 0;
    if (!is_ours && text_starts((struct text){start, sizeof start}, RING_MAGIC_PREFIX))
        return RING_OF_OTHER_RELEASE;
    /* A good end clears it, whatever was written there before. */
    if (start[offsetof(struct ring_header, needs_saving)] != 0)
        return RING_CRASHED;
    return is_ours ? RING_ENDED_WELL : RING_FATE_UNKNOWN;
}

static bool is_pool_size(int64_t size, size_t mapped_size)
{
    return size >= RING_MIN_SIZE && size <= POOL_MAX_SIZE && pool_mapped_size(size) == mapped_size;
}

/* The header, the pool and the file's length each tell it. 0 if they give no answer. */
static int64_t find_pool_size(int fd, int64_t in_file)
{
    int64_t size;
    size_t mapped_size;
    salvage_read(fd, &size, sizeof size, offsetof(struct ring_header, size));
    salvage_read(fd, &mapped_size, sizeof mapped_size,
                 RING_POOL_OFFSET + offsetof(struct pool, mapped_size));
    if (is_pool_size(size, (size_t)in_file) ||
        (is_pool_size(size, mapped_size) && (int64_t)mapped_size - size <= in_file))
        return size;
    /* What comes before the slots is whole pages, and far less than they are. */
    for (size = in_file; size > in_file - MIN(in_file, POOL_MAX_SIZE) / 8; size -= LARGEST_PAGE)
        if (is_pool_size(size, (size_t)in_file))
            return size;
    return 0;
}

/* Passes over holes, which are most of the header and the names. */
static void copy_start(int fd, char *to, off_t length)
{
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < length;) {
        off_t hole = lseek(fd, at, SEEK_HOLE);
        off_t end = hole > at ? MIN(hole, length) : length;
        salvage_read(fd, to + at, (size_t)(end - at), at);
        at = end;
    }
}

static int64_t checked_number(struct salvage *salvage, int64_t number, int64_t max)
{
    return salvage_expect(salvage, number >= 0 && number <= max) ? number : 0;
}

static uint64_t checked_ticks(struct salvage *salvage, uint64_t ticks)
{
    return salvage_expect(salvage, ticks <= salvage->now.ticks) ? ticks : 0;
}

static void check_string(struct salvage *salvage, char *string, size_t size)
{
    if (!salvage_expect(salvage, memchr(string, '\0', size) != NULL))
        string[0] = '\0';
}

#define CHECK_STRING(salvage, array) check_string(salvage, array, sizeof(array))

static void copy_sources(struct salvage *salvage, struct sidetrace_report *report,
                         struct sidetrace_report *given)
{
    if (!salvage_expect(salvage, given->source_count <= COUNT_OF(given->sources)))
        return;
    for (size_t at = 0; at < given->source_count; at++) {
        struct sidetrace_source_report *source = &given->sources[at];
        CHECK_STRING(salvage, source->name);
        CHECK_STRING(salvage, source->reason);
        CHECK_STRING(salvage, source->message);
        if (salvage_expect(salvage, (unsigned)source->status <= SIDETRACE_STATUS_UNAVAILABLE))
            report_add_source(report, source);
    }
}

static void repair_job(struct salvage *salvage, struct job_facts *job)
{
    CHECK_STRING(salvage, job->command);
    CHECK_STRING(salvage, job->cpu_model);
    job->cpus = checked_number(salvage, job->cpus, INT_MAX);
    job->memory_limit = checked_number(salvage, job->memory_limit, MAX_COUNT);
    for (size_t at = 0; at < MAX_VERSIONS; at++) {
        CHECK_STRING(salvage, job->versions[at].name);
        CHECK_STRING(salvage, job->versions[at].number);
    }
}

/* Only what the process had cause to set is taken over. */
static void repair_info(struct salvage *salvage, struct trace_info *info)
{
    struct sidetrace_report given = info->report;
    struct sidetrace_report *report = &info->report;
    *info = (struct trace_info){.process = info->process, .job = info->job};
    repair_job(salvage, &info->job);
    CHECK_STRING(salvage, info->process.name);
    CHECK_STRING(salvage, info->process.backend);
    info->process.world_size = checked_number(salvage, info->process.world_size, INT_MAX);
    CHECK_STRING(salvage, given.id);
    CHECK_STRING(salvage, given.host);
    CHECK_STRING(salvage, given.step_source);
    salvage_expect(salvage, given.size == sizeof given && given.pid != 0);
    report_init(report);
    COPY_STRING(report->id, given.id);
    COPY_STRING(report->host, given.host);
    COPY_STRING(report->step_source, given.step_source);
    report->pid = checked_number(salvage, given.pid, MAX_PID);
    report->rank = checked_number(salvage, given.rank, INT_MAX);
    copy_sources(salvage, report, &given);
}

static void repair_output(struct salvage *salvage, struct ring_header *header)
{
    CHECK_STRING(salvage, header->output);
    /* Zeros alone would pass, since the empty string's hash is 0. */
    if (!salvage_expect(salvage, header->output[0] == '/' &&
                                     header->output_hash == hash_text(text_of(header->output))))
        header->output[0] = '\0';
}

static bool is_pair_before(const struct clock_pair *pair, const struct clock_pair *next,
                           const struct clock_pair *now)
{
    return pair->ticks > 0 && pair->ticks < next->ticks && pair->monotonic_ns > 0 &&
           pair->monotonic_ns < next->monotonic_ns && pair->unix_ns > 0 &&
           pair->unix_ns < now->unix_ns + MAX_CLOCK_STEP_NS &&
           (uint64_t)(now->monotonic_ns - pair->monotonic_ns) / MAX_NS_PER_TICK <=
               now->ticks - pair->ticks;
}

/* Leaves the sound pairs, and at least one, at the start of the array. */
static void repair_clocks(struct salvage *salvage, struct ring_header *header, int64_t dropped)
{
    struct clock_pair pairs[RING_CLOCK_PAIRS];
    int64_t counts[RING_CLOCK_PAIRS];
    size_t first = RING_CLOCK_PAIRS;
    struct clock_pair next = salvage->now;
    for (uint64_t age = 1; age <= MIN(header->pair_count, RING_CLOCK_PAIRS); age++) {
        size_t at = (header->pair_count - age) % RING_CLOCK_PAIRS;
        if (!salvage_expect(salvage, is_pair_before(&header->pairs[at], &next, &salvage->now)))
            continue;
        pairs[--first] = next = header->pairs[at];
        counts[first] = checked_number(salvage, header->dropped[at], dropped);
    }
    if (!salvage_expect(salvage, first < RING_CLOCK_PAIRS)) {
        pairs[--first] = salvage->now;
        counts[first] = 0;
    }
    header->pair_count = RING_CLOCK_PAIRS - first;
    memcpy(header->pairs, pairs + first, header->pair_count * sizeof *pairs);
    memcpy(header->dropped, counts + first, header->pair_count * sizeof *counts);
}

static void repair_times(struct salvage *salvage, struct ring_header *header)
{
    if (!salvage_expect(salvage,
                        header->began_ticks != 0 && header->began_ticks <= header->pairs[0].ticks))
        header->began_ticks = 0;
    header->lost_ticks = checked_ticks(salvage, header->lost_ticks);
    header->lost_sink_ns = checked_number(salvage, header->lost_sink_ns, INT64_MAX);
    header->open_gap_ticks = checked_ticks(salvage, header->open_gap_ticks);
    if (header->workers_ticks != UINT64_MAX)
        header->workers_ticks = checked_ticks(salvage, header->workers_ticks);
    for (size_t at = 0; at < MIN(header->gap_count, RING_GAPS); at++) {
        struct ring_gap *gap = &header->gaps[at];
        if (!salvage_expect(salvage, MAX(gap->from_ticks, gap->until_ticks) <= salvage->now.ticks))
            *gap = (struct ring_gap){0};
    }
}

static void repair_evicted_stack(struct salvage *salvage, struct open_spans *spans)
{
    bool is_sound = spans->count <= MAX_OPEN_SPANS && spans->ticks <= salvage->now.ticks &&
                    MAX(spans->begun, spans->doubted) <= MAX_COUNT;
    for (size_t at = 0; is_sound && at < spans->count; at++) {
        struct open_entry *entry = &spans->entries[at];
        is_sound = is_bool(&entry->is_end) && entry->activity <= ACTIVITY_PAUSE &&
                   entry->ticks <= salvage->now.ticks &&
                   (entry->is_end || entry->index < spans->begun);
        entry->name = salvage_name(salvage, entry->name);
    }
    if (!salvage_expect(salvage, is_sound))
        *spans = (struct open_spans){0};
}

static void repair_header(struct salvage *salvage, struct ring_header *header, int64_t dropped)
{
    salvage_expect(salvage, memcmp(header->magic, RING_MAGIC, sizeof RING_MAGIC) == 0 &&
                                header->header_size == sizeof *header &&
                                header->size == salvage->size && is_bool(&header->needs_saving));
    header->needs_saving = true;
    if (!salvage_expect(salvage, is_bool(&header->is_off)))
        header->is_off = false;
    if (!text_is(names_text(header->clipped_key), RUNNING_KEY))
        header->clipped_key = salvage_placeholder(salvage);
    repair_info(salvage, &header->info);
    repair_output(salvage, header);
    repair_clocks(salvage, header, dropped);
    repair_times(salvage, header);
    for (size_t at = 0; at < RING_EVICTED_STACKS; at++)
        if (header->evicted_stacks[at].serial != 0)
            repair_evicted_stack(salvage, &header->evicted_stacks[at]);
}

/* The job may have set SIDETRACE_CLOCK for itself. */
static void follow_clock(const struct ring_header *header)
{
    const struct clock_pair *pair = &header->pairs[0];
    if (pair->ticks == (uint64_t)pair->monotonic_ns && pair->monotonic_ns > 0 &&
        pair->monotonic_ns <= monotonic_ns() && pair->unix_ns != pair->monotonic_ns)
        clock_uses_cycles = false;
}

static int fill(struct salvage *salvage, struct ring *ring)
{
    struct pool given;
    salvage_read(salvage->fd, &given, sizeof given, RING_POOL_OFFSET);
    int64_t dropped = checked_number(salvage, given.dropped, MAX_COUNT);
    enum pool_dryness dryness = given.dryness;
    repair_header(salvage, ring->header, dropped);
    int err = salvage_records(salvage, &given);
    if (ring->header->began_ticks == 0)
        ring->header->began_ticks = salvage->oldest_ticks;
    ring->pool->dropped += dropped;
    ring->pool->dryness =
        salvage_expect(salvage, (unsigned)dryness <= POOL_DRY_IN_COLLECT) ? dryness : POOL_NOT_DRY;
    return err;
}

int ring_adopt(struct adopted_ring *adopted, int fd)
{
    struct stat file;
    if (fstat(fd, &file) != 0)
        return -errno;
    int64_t in_file = file.st_size - RING_POOL_OFFSET;
    int64_t size = S_ISREG(file.st_mode) && in_file > 0 ? find_pool_size(fd, in_file) : 0;
    if (size == 0)
        return -EBADMSG;
    /* The ends that repairs add take room. Pages that are not used cost nothing. */
    int64_t new_size = 2 * size + RING_MIN_SIZE;
    char *memory = mmap(NULL, RING_POOL_OFFSET + pool_mapped_size(new_size), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return -errno;
    struct ring *ring = &adopted->ring;
    ring_place(ring, memory, new_size);
    pool_init(ring->pool, new_size, NULL);
    copy_start(fd, memory, RING_POOL_OFFSET);
    names_read_from(ring->names);
    follow_clock(ring->header);

    struct salvage salvage;
    int err = salvage_init(&salvage, ring, fd, size);
    salvage_expect(&salvage, is_pool_size(size, (size_t)in_file));
    if (err == 0)
        err = fill(&salvage, ring);
    ring->header->size = size;
    adopted->is_damaged = salvage.is_damaged;
    salvage_free(&salvage);
    if (err)
        adopted_ring_free(adopted);
    return err;
}

void adopted_ring_free(struct adopted_ring *adopted)
{
    munmap(adopted->ring.header, RING_POOL_OFFSET + adopted->ring.pool->mapped_size);
}
