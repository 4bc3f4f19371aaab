/* A ring that its process has written over, through the crash saver to a journal and its JSON.
 *
 * The input is a list of overwrites: a region, two bytes of offset, a length less one, a count of
 * repeats, and the bytes. A region of 255 changes the file's length instead. */
#include "checks.h"

#include <unistd.h>

#include "model/outcome.h"
#include "model/report.h"
#include "record/appender.h"
#include "sidecar/crash_dump.h"
#include "timeline/reader.h"
#include "writers/json_writer.h"

#define OUTPUT "/nowhere"
enum { RESIZE = 255, OVERWRITE_SIZE = 5, CHUNKS = 5, CLOCK_PAIRS = 3, EVENTS = 13 };
/* Fixed and long past, so that an input does the same each time. */
enum { BEGAN_NS = 1000000, STEP_NS = 1000, SAMPLE_NS = 5000 };

struct region {
    const void *start;
    size_t size;
};

static struct ring ring;
static off_t file_size;
static ARRAY(struct region) regions;
static uint64_t ticks = BEGAN_NS;

static void add(struct appender *thread, struct record_draft draft, const int64_t *values)
{
    struct sidetrace_arg fields[RECORD_MAX_FIELDS];
    draft.field_count = record_field_count(draft.kind);
    for (size_t at = 0; values && at < draft.field_count; at++)
        fields[at] = record_field(values[at]);
    if (draft.kind == RECORD_TIMED)
        fields[TIMED_ROW] =
            (struct sidetrace_arg){.type = SIDETRACE_ARG_TEXT, .value.text = "row", .length = 3};
    draft.fields = fields;
    draft.name = draft.name.bytes ? draft.name : TEXT("");
    CHECK(appender_add(thread, &draft, ticks += STEP_NS));
}

static void add_end(struct appender *thread, uint32_t begins_ago)
{
    CHECK(appender_add_slots(thread,
                             &(struct slot){ticks += STEP_NS, begins_ago, .kind = RECORD_END}));
}

/* An operator with a name that is not interned, an interned text and a bundle. */
static void add_operator(struct appender *thread)
{
    struct slot record[] = {
        {ticks += STEP_NS, 0, RECORD_BEGIN, __builtin_ctzll(SIDETRACE_CPU_OP), 4},
        {.value = 2, .kind = SIDETRACE_ARG_TEXT},
        {.value = 'm' << 8 | 'm'},
        {sidetrace_intern("float"), sidetrace_intern("type"),
         .kind = SIDETRACE_ARG_TEXT | SLOT_INTERNED},
        {sidetrace_intern("[1]\n[2]"), sidetrace_intern("a\nb"),
         .kind = ARG_BUNDLE | SLOT_INTERNED}};
    CHECK(appender_add_slots(thread, record));
}

static void record_threads(void)
{
    struct appender first = {.pool = ring.pool, .thread = {1, 2, 101, .name = "main"}};
    struct appender second = {.pool = ring.pool, .thread = {2, 2, 102, .name = "loader"}};
    struct sidetrace_arg args[] = {
        {.key = sidetrace_intern("value"), .type = SIDETRACE_ARG_DOUBLE, .value.real = 0.5},
        {.key = sidetrace_intern("flow"), .type = SIDETRACE_ARG_FLOW_FROM, .value.integer = 7},
        {sidetrace_intern("note"), SIDETRACE_ARG_JSON, .value.text = "[1, 2]", .length = 6}};
    struct slot evicted = {ticks, sidetrace_intern("epoch"), .kind = RECORD_BEGIN};
    ring.header->evicted_stacks[0].serial = first.thread.serial;
    open_spans_pass(&ring.header->evicted_stacks[0], &evicted, NULL, NULL);
    for (int64_t step = 0; step < 2; step++) {
        int64_t began = (int64_t)ticks;
        add(&first,
            (struct record_draft){RECORD_BEGIN, .name = TEXT("forward"), .args = args,
                                  .arg_count = 3},
            NULL);
        add_operator(&first);
        add(&first, (struct record_draft){.kind = RECORD_LAUNCH}, (int64_t[]){step + 1});
        add_end(&first, 1);
        add_end(&first, 2);
        add(&first,
            (struct record_draft){RECORD_COUNTER, .name = TEXT("loss"), .args = args,
                                  .arg_count = 1},
            NULL);
        add(&first, (struct record_draft){.kind = RECORD_STEP},
            (int64_t[]){step, began, step + 1, STEP_ENDED_INSIDE | STEP_BEGUN_INSIDE, step});
        if (step == 0)
            appender_seal(&first);
    }
    add(&first, (struct record_draft){RECORD_BEGIN, .name = TEXT("wait")}, NULL);
    add(&second, (struct record_draft){.kind = RECORD_END_OTHER},
        (int64_t[]){first.thread.serial, 5});
    add(&second, (struct record_draft){RECORD_INSTANT, .name = TEXT("loaded")}, NULL);
    add(&second,
        (struct record_draft){RECORD_METADATA, .name = TEXT("run"), .args = args + 2,
                              .arg_count = 1},
        NULL);
    add(&second, (struct record_draft){RECORD_BEGIN, .name = TEXT("load")}, NULL);
}

static void record_sink(void)
{
    struct appender sink = {.pool = ring.pool, .thread = {3, 2, 103, "sink", .is_sink = true}};
    struct sidetrace_arg value = {.key = sidetrace_intern("value"), .type = SIDETRACE_ARG_INT};
    int64_t now_ns = (int64_t)ticks;
    unsigned kernel = (unsigned)__builtin_ctzll(SIDETRACE_KERNEL);
    add(&sink, (struct record_draft){RECORD_DEVICE, .name = TEXT("GPU")}, (int64_t[]){0});
    add(&sink, (struct record_draft){RECORD_WORK, .activity = kernel, .name = TEXT("gemm")},
        (int64_t[]){now_ns, 50, 0, 7, 1, WORK_ANNOTATED});
    add(&sink, (struct record_draft){RECORD_TIMED, .name = TEXT("read")},
        (int64_t[]){now_ns, now_ns + 9, 0});
    add(&sink,
        (struct record_draft){RECORD_TIMED_COUNTER, .name = TEXT("power"), .args = &value,
                              .arg_count = 1},
        &now_ns);
}

static void record_samples(void)
{
    struct appender sink = {.pool = ring.pool, .thread = {4, 2, 104, "samples", .is_sink = true}};
    struct sidetrace_arg frames[] = {
        {.key = sidetrace_intern("main\ntrain.py"), .type = SIDETRACE_ARG_INT, .value.integer = 7},
        {sidetrace_intern("frame"), SIDETRACE_ARG_TEXT, .value.text = "f\nf.py\n3", .length = 8}};
    for (size_t depth = 1; depth <= COUNT_OF(frames); depth++) {
        int64_t began = BEGAN_NS + SAMPLE_NS * (int64_t)depth;
        add(&sink,
            (struct record_draft){RECORD_SAMPLE, .name = TEXT("MainThread"), .args = frames,
                                  .arg_count = depth},
            (int64_t[]){began, began + SAMPLE_NS, 101, THREAD_RUNS | SAMPLE_HOLDS_GIL, 3, 1});
    }
}

static void add_region(const void *start, size_t size)
{
    struct region *region = ARRAY_PUSH(&regions);
    CHECK(region);
    *region = (struct region){start, size};
}

static void add_region_until(const void *start, const void *end)
{
    add_region(start, (size_t)((const char *)end - (const char *)start));
}

/* All that is in use, so that few overwrites are wasted. The seeds rely on the order. */
static void list_regions(void)
{
    const struct ring_header *header = ring.header;
    const struct sidetrace_report *report = &header->info.report;
    add_region_until(header, report->message);
    add_region_until(&report->first_step, &report->source_count);
    add_region_until(&report->source_count, &report->sources[1]);
    add_region(header->output, sizeof OUTPUT);
    add_region_until(&header->output_hash, &header->gaps[1]);
    add_region_until(&header->pair_count, &header->dropped[CLOCK_PAIRS]);
    add_region_until(header->pairs, &header->pairs[CLOCK_PAIRS]);
    add_region_until(header->evicted_stacks, &header->evicted_stacks[0].entries[2]);
    add_region_until(ring.names, ring.names + sidetrace_intern("the last name"));
    add_region(ring.pool, sizeof *ring.pool);
    add_region_until(ring.pool->chunks, &ring.pool->chunks[CHUNKS + 1]);
    for (const struct chunk *chunk = ring.pool->chunks; chunk < ring.pool->chunks + CHUNKS; chunk++)
        add_region_until(chunk->slots, chunk->slots + chunk->published + 1);
}

static void make_ring(void)
{
    clock_uses_cycles = false;
    int fd = ring_create(&ring, RING_MIN_SIZE, NULL, &(struct error){0});
    CHECK(fd >= 0);
    file_size = lseek(fd, 0, SEEK_END);
    struct ring_header *header = ring.header;
    header->needs_saving = true;
    header->began_ticks = BEGAN_NS;
    report_init(&header->info.report);
    header->info.report.pid = 101;
    report_add_source(&header->info.report,
                      &(struct sidetrace_source_report){"pytorch", .status = SIDETRACE_STATUS_OK});
    COPY_STRING(header->output, OUTPUT);
    header->output_hash = hash_text(TEXT(OUTPUT));
    for (header->pair_count = 0; header->pair_count < CLOCK_PAIRS; header->pair_count++) {
        uint64_t then = BEGAN_NS * (header->pair_count + 1);
        header->pairs[header->pair_count] = (struct clock_pair){then, (int64_t)then, SECOND};
    }
    record_threads();
    record_sink();
    record_samples();
    list_regions();
}

static off_t offset_of(const struct region *region)
{
    return (const char *)region->start - (const char *)ring.header;
}

static int copy_ring(void)
{
    int fd = file_holding(TEXT(""));
    CHECK(ftruncate(fd, file_size) == 0);
    for (const struct region *region = regions.items; region < regions.items + regions.count;
         region++)
        CHECK(pwrite(fd, region->start, region->size, offset_of(region)) > 0);
    return fd;
}

/* False if it changes nothing. */
static bool overwrite(int fd, const uint8_t *data, size_t size)
{
    const uint8_t *at = data;
    while (data + size - at > OVERWRITE_SIZE) {
        const struct region *region = &regions.items[at[0] % regions.count];
        size_t place = at[1] | (size_t)at[2] << 8;
        size_t length = MIN(at[3] % 16 + 1U, (size_t)(data + size - at - OVERWRITE_SIZE));
        uint8_t bytes[16 * 256];
        size_t total = length * (at[4] + 1U);
        for (size_t byte = 0; byte < total; byte++)
            bytes[byte] = at[OVERWRITE_SIZE + byte % length];
        if (at[0] == RESIZE)
            CHECK(ftruncate(fd, RING_POOL_OFFSET + (off_t)place * 37) == 0);
        else
            CHECK(pwrite(fd, bytes, total, offset_of(region) + (off_t)(place % region->size)) > 0);
        at += OVERWRITE_SIZE + length;
    }
    return at != data;
}

struct output {
    struct event_consumer consumer; /* first, so that the consumer is the output */
    struct json_writer writer;
};

static int pass_begin(struct event_consumer *consumer, const struct trace_info *info)
{
    return json_writer_begin(&((struct output *)consumer)->writer, info);
}

static int pass_event(struct event_consumer *consumer, const struct trace_event *event)
{
    return json_writer_event(&((struct output *)consumer)->writer, event);
}

/* It must be whole: the reader takes the final report only if every block before it is sound. */
static void check_journal(int journal, const struct sidetrace_report *written, bool is_changed)
{
    struct outfile file = {.path = "trace.json", .own = own_fd_adopt(file_holding(TEXT("")))};
    struct output output = {{.begin = pass_begin, .event = pass_event}, .writer.file = &file};
    struct trace_info info;
    CHECK(journal_read(journal, "ring", NULL, &output.consumer, &info, &(struct error){0}) == 0);
    CHECK(json_writer_end(&output.writer) == 0);
    CHECK(info.has_samples || is_changed);
    CHECK(info.report.outcome == written->outcome && info.report.events == written->events);
    CHECK(!report_has_code_of(written, REASON_DAMAGED_RING) ||
          strcmp(info.report.message, written->message) == 0);
    json_writer_free(&output.writer);
    own_fd_close(&file.own);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!ring.header)
        make_ring();
    int fd = copy_ring();
    bool is_changed = overwrite(fd, data, size);
    struct adopted_ring adopted;
    CHECK(ring_read_fate(fd) == RING_CRASHED || is_changed);
    if (ring_adopt(&adopted, fd) != 0) {
        CHECK(lseek(fd, 0, SEEK_END) != file_size);
        close(fd);
        return 0;
    }
    const struct ring_header *header = adopted.ring.header;
    struct own_fd journal = own_fd_adopt(file_holding(TEXT("")));
    struct trace_info info = header->info;
    CHECK(crash_dump_write_journal(&adopted, &info, journal) == 0);
    CHECK(lseek(journal.fd, 0, SEEK_END) < RING_MIN_SIZE);
    CHECK(outcome_has_trace(info.report.outcome));
    CHECK(report_has_code_of(&info.report, REASON_DAMAGED_RING) == adopted.is_damaged);
    CHECK(header->output[0] || adopted.is_damaged);
    CHECK(is_changed || (info.report.outcome == SIDETRACE_OUTCOME_COMPLETE &&
                         info.report.events == EVENTS && strcmp(header->output, OUTPUT) == 0));
    check_journal(journal.fd, &info.report, is_changed);
    adopted_ring_free(&adopted);
    own_fd_close(&journal);
    close(fd);
    return 0;
}
