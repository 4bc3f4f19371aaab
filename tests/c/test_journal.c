/* Reading journals: the samples of each version, whole, cut and damaged. */
#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/escape.h"
#include "journal/format.h"
#include "model/report.h"
#include "readers/read.h"

/* Each event's kind, category, name, row, start, duration/self time, id, flags and arguments. */
static const char V1_EVENTS[] =
    "row  thread 100 (main) @100\n"
    "span cpu_op aten::mm @100 200 100/100 #2 fwdbwd=from:7\n"
    "span user_annotation forward @100 100 300/200 #1 null=null:0 bool=bool:1 int=int:-300"
    " double=double:0.25 text=text:caf\xc3\xa9 interned=text:forward\n"
    "row  steps @5000000\n"
    "span user_annotation ProfilerStep#4 @5000000 -746 1246/0 #3 clipped\n"
    "instant cpu_instant_event mark @100 700 0/0 #0\n"
    "row  thread 101 (worker) @101\n"
    "span cpu_op MmBackward0 @101 1100 100/100 #5 fwdbwd=to:7\n"
    "row  thread 100 (main) async @5000001\n"
    "span user_annotation handed over @5000001 600 700/700 #4\n"
    "counter user_annotation loss @101 1400 0/0 #0 value=double:1.5\n"
    "row  paused @5000002\n"
    "span paused paused: gpu @5000002 1500 100/100 #6\n"
    "span user_annotation ProfilerStep#5 @100 504 1196/0 #7\n"
    "row  stream 7 @5000003\n"
    "span kernel gemm @5000003 300 600/600 #0 grid=int:64\n"
    "from fwdbwd fwdbwd @100 200 0/0 #1\n"
    "to fwdbwd fwdbwd @101 1100 0/0 #1\n"
    "span user_annotation forward @100 1800 700/700 #8 unfinished\n"
    "span user_annotation ProfilerStep#6 @100 1704 800/0 #9 unfinished\n";

static const char V2_EVENTS[] =
    "metadata  run @0 50 0/0 #0 value=json:{\"lr\":1}\n"
    "row  thread 100 (main) @100\n"
    "span cpu_op aten::mm @100 200 100/100 #2\n"
    "span user_annotation forward @100 100 300/200 #1 handoff=from:1\n"
    "span user_annotation ProfilerStep#4 @100 0 500/0 #3\n"
    "row  thread 101 (worker) @101\n"
    "instant cpu_instant_event mark @101 700 0/0 #0\n"
    "row  thread 100 (main) async @5000000\n"
    "span user_annotation handed over @5000000 600 200/200 #4\n"
    "counter user_annotation loss @101 900 0/0 #0 value=double:1.5\n"
    "span user_annotation ProfilerStep#5 @100 504 596/0 #5\n"
    "span user_annotation ProfilerStep#40 @100 1104 96/0 #6 major faults=int:2 step index=int:6\n"
    "device  Accelerator @0 -1800000000000000000 0/0 #0 id=int:1 numSms=int:12\n"
    "device name  GPU 1 @0 -1800000000000000000 0/0 #0\n"
    "row  stream 7 @7\n"
    "span kernel gemm @7 350 600/600 #2 device=int:1 stream=int:7 correlation=int:41"
    " grid=json:[64,1,1]\n"
    "from ac2g ac2g @100 250 0/0 #41\n"
    "to ac2g ac2g @7 350 0/0 #41\n"
    "row  network @5000001\n"
    "span user_annotation send @5000001 450 100/100 #0 handoff=to:1\n"
    "row  thread 102 (source) @102\n"
    "counter user_annotation power @102 650 0/0 #0 watts=int:300\n"
    "from handoff handoff @100 100 0/0 #1\n"
    "to handoff handoff @5000001 450 0/0 #1\n"
    "span user_annotation forward @100 1300 700/700 #7 unfinished\n"
    "span user_annotation ProfilerStep#50 @100 1204 800/0 #8 unfinished step index=int:7\n"
    "span gpu_user_annotation forward @7 349 602/0 #1\n";

static const char V2_SAMPLE_EVENTS[] =
    "row  thread 100 (MainThread) samples @20000100\n"
    "span python_sample [running] @20000100 12 19976/19976 #0 samples=int:3 discarded=int:1 holds "
    "GIL=bool:1\n"
    "span python_sample [sleeping] @20000100 20012 9976/9976 #0 samples=int:1\n"
    "span python_sample [sleeping] @20000100 30012 9976/9976 #0 samples=int:1\n"
    "span python_sample load (data.py:12) @20000100 8 39984/0 #0\n"
    "span python_sample main (train.py:7) @20000100 4 39992/0 #0\n"
    "span python_sample [waiting for the GIL] @20000100 40012 9976/9976 #0 samples=int:1\n"
    "span python_sample made (<string>:1) @20000100 40008 9984/0 #0\n"
    "span python_sample main (train.py:8) @20000100 40004 9992/0 #0\n"
    "row  thread 101 (loader) samples @20000101\n"
    "span python_sample [waiting for a CPU] @20000100 70008 29984/29984 #0 samples=int:5\n"
    "span python_sample main (train.py:8) @20000100 70004 29992/0 #0\n"
    "span python_sample [waiting for a file or pipe] @20000101 8 99984/99984 #0 samples=int:10\n"
    "span python_sample load (data.py:12) @20000101 4 99992/0 #0\n";

static const char V1_REPORT[] =
    "{\"id\": \"sample\", \"host\": \"node\", \"pid\": 100, \"rank\": 2, \"outcome\": \"complete\","
    " \"stage\": \"done\", \"reason\": null, \"message\": null,"
    " \"output\": \"/traces/v1.sidetrace\", \"first_step\": 4, \"last_step\": 6,"
    " \"step_source\": \"explicit\", \"events\": 8, \"dropped\": 0,"
    " \"clock_offset_ns\": null, \"clock_error_ns\": null, \"flight\": null, \"stages\":"
    " [{\"name\": \"pending\", \"status\": \"ok\", \"seconds\": 0.000001},"
    " {\"name\": \"collect\", \"status\": \"ok\", \"seconds\": 0.000003}],"
    " \"sources\": {\"device\": {\"status\": \"ok\", \"reason\": null, \"message\": null}}}";

struct reading {
    struct event_consumer sink; /* first, so that the sink is the reading */
    struct buffer events;
    int64_t emitted; /* the events that a report counts */
    struct trace_info info;
    struct error error;
};

static void describe_arg(struct buffer *out, const struct trace_arg *arg)
{
    static const char *const types[] = {"null", "bool", "int", "double",
                                        "text", "from", "to",  "json"};
    buffer_printf(out, " %.*s=%s:", (int)arg->key.length, arg->key.bytes, types[arg->type]);
    if (arg_is_text(arg->type))
        terminal_add_text(out, arg->text);
    else if (arg->type == SIDETRACE_ARG_DOUBLE)
        json_add_double(out, arg->real);
    else
        buffer_add_integer(out, arg->integer);
}

static int describe_event(struct event_consumer *sink, const struct trace_event *event)
{
    static const char *const kinds[] = {"span", "instant", "counter",     "from",   "to",
                                        "row",  "child",   "device name", "device", "metadata"};
    struct reading *reading = (struct reading *)sink;
    struct buffer *out = &reading->events;
    reading->emitted += trace_event_is_counted(event);
    buffer_printf(out, "%s ", kinds[event->kind]);
    terminal_add_text(out, event->category);
    buffer_add_byte(out, ' ');
    terminal_add_text(out, event->name);
    buffer_printf(out, " @%" PRId64, event->tid);
    if (event->kind != EVENT_ROW_NAME)
        buffer_printf(out, " %" PRId64 " %" PRId64 "/%" PRId64 " #%" PRId64 "%s%s",
                      event->start_ns - reading->info.start_ns, event->duration_ns, event->self_ns,
                      event->id, event->is_clipped ? " clipped" : "",
                      event->is_unfinished ? " unfinished" : "");
    for (size_t at = 0; at < event->arg_count; at++)
        describe_arg(out, &event->args[at]);
    buffer_add_byte(out, '\n');
    return 0;
}

/* The caller frees `events`. */
static struct reading read_bytes(const char *bytes, size_t length)
{
    remove("input");
    FILE *file = fopen("input", "wb");
    if (!file || fwrite(bytes, 1, length, file) != length || fclose(file) != 0)
        abort();
    struct reading reading = {.sink.event = describe_event};
    trace_read("input", &reading.sink, &reading.info, &reading.error);
    return reading;
}

struct sample {
    char bytes[8 * KIB];
    size_t length;
};

static struct sample sample_named(int version, const char *suffix)
{
    struct sample sample = {0};
    char path[sizeof SAMPLES + 32];
    snprintf(path, sizeof path, SAMPLES "/v%d%s.sidetrace", version, suffix);
    FILE *file = fopen(path, "rb");
    if (file) {
        sample.length = fread(sample.bytes, 1, sizeof sample.bytes, file);
        fclose(file);
    } else {
        fail_msg("Each version of the journal needs a sample: add %s", path);
    }
    assert_in_range(sample.length, 1, sizeof sample.bytes - 1);
    return sample;
}

static struct sample sample_of(int version)
{
    return sample_named(version, "");
}

static void version_1_is_read_exactly(void **state)
{
    (void)state;
    struct sample sample = sample_of(1);
    struct reading reading = read_bytes(sample.bytes, sample.length);
    assert_string_equal(buffer_string(&reading.events), V1_EVENTS);
    assert_string_equal(reading.info.process.name, "train");
    assert_string_equal(reading.info.process.backend, "gloo");
    assert_int_equal(reading.info.process.world_size, 4);
    assert_int_equal(reading.info.start_ns, 1800000000 * SECOND);
    char *report = sidetrace_report_json(&reading.info.report);
    assert_string_equal(report, V1_REPORT);
    free(report);
    buffer_free(&reading.events);
}

static void assert_reads_whole_as(const struct sample *sample, const char *events)
{
    struct reading reading = read_bytes(sample->bytes, sample->length);
    assert_verdict(&reading.info.report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
    assert_int_equal(reading.info.report.events, reading.emitted);
    assert_string_equal(buffer_string(&reading.events), events);
    buffer_free(&reading.events);
}

static void version_2_is_read_exactly(void **state)
{
    (void)state;
    struct sample sample = sample_of(2);
    assert_reads_whole_as(&sample, V2_EVENTS);
}

static void samples_of_python_become_nested_spans_inside_the_window(void **state)
{
    (void)state;
    struct sample sample = sample_named(2, "-samples");
    assert_reads_whole_as(&sample, V2_SAMPLE_EVENTS);
}

static void every_version_has_a_sample(void **state)
{
    (void)state;
    for (int version = 1; version <= JOURNAL_VERSION; version++) {
        struct sample sample = sample_of(version);
        struct journal_header header;
        memcpy(&header, sample.bytes, sizeof header);
        assert_int_equal(header.version, version);
        struct reading reading = read_bytes(sample.bytes, sample.length);
        assert_verdict(&reading.info.report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
        buffer_free(&reading.events);
    }
}

static void a_newer_version_is_refused_by_number(void **state)
{
    (void)state;
    struct sample sample = sample_of(JOURNAL_VERSION);
    uint32_t version = JOURNAL_VERSION + 1;
    memcpy(sample.bytes + offsetof(struct journal_header, version), &version, sizeof version);
    struct reading reading = read_bytes(sample.bytes, sample.length);
    char expected[64];
    snprintf(expected, sizeof expected, "a journal of version %" PRIu32 ",", version);
    assert_int_equal(reading.error.code, -EPROTO);
    assert_non_null(strstr(reading.error.text, expected));
    assert_int_equal(reading.events.length, 0);
}

static size_t block_end(const struct sample *sample, size_t start)
{
    struct block_header header;
    memcpy(&header, sample->bytes + start, sizeof header);
    return start + sizeof header + header.length;
}

/* Where the block that holds a byte begins; 0 for the file's header. */
static size_t block_start(const struct sample *sample, size_t byte)
{
    size_t start = 0;
    for (size_t next = sizeof(struct journal_header); next <= byte; next = block_end(sample, next))
        start = next;
    return start;
}

static void assert_reads_as_cut_at(struct reading *reading, const struct sample *sample,
                                   size_t length, const char *reason)
{
    struct reading cut = read_bytes(sample->bytes, length);
    assert_string_equal(reading->error.text, "");
    assert_int_equal(reading->info.report.outcome, SIDETRACE_OUTCOME_TRUNCATED);
    assert_string_equal(reading->info.report.reason, reason);
    assert_int_equal(reading->info.report.events, reading->emitted);
    assert_string_equal(buffer_string(&reading->events), buffer_string(&cut.events));
    buffer_free(&cut.events);
}

static void a_journal_is_read_up_to_any_cut(void **state)
{
    struct sample sample = sample_of(*(int *)*state);
    int64_t events = 0;
    for (size_t length = 0; length < sample.length; length++) {
        struct reading reading = read_bytes(sample.bytes, length);
        size_t whole = block_start(&sample, length);
        if (whole <= sizeof(struct journal_header))
            assert_int_equal(reading.error.code, -ENODATA);
        else
            assert_reads_as_cut_at(&reading, &sample, whole, "killed");
        assert_true(reading.emitted >= events);
        events = reading.emitted;
        buffer_free(&reading.events);
    }
    struct reading all = read_bytes(sample.bytes, sample.length);
    assert_int_equal(events, all.info.report.events);
    buffer_free(&all.events);
}

static void no_flipped_bit_is_misread(void **state)
{
    struct sample sample = sample_of(*(int *)*state);
    for (size_t byte = 0; byte < sample.length; byte++) {
        struct sample damaged = sample;
        ((unsigned char *)damaged.bytes)[byte] ^= 1U << byte % 8;
        struct reading reading = read_bytes(damaged.bytes, damaged.length);
        size_t whole = block_start(&sample, byte);
        if (whole <= sizeof(struct journal_header)) {
            assert_int_not_equal(reading.error.code, 0);
            assert_int_equal(reading.events.length, 0);
        } else {
            char place[64];
            snprintf(place, sizeof place, "damaged at byte %zu ", whole);
            assert_reads_as_cut_at(&reading, &sample, whole, "damaged");
            assert_non_null(strstr(reading.info.report.message, place));
        }
        buffer_free(&reading.events);
    }
}

static void insert(struct sample *sample, size_t at, const void *bytes, size_t length)
{
    if (length > sizeof sample->bytes || sample->length > sizeof sample->bytes - length)
        abort();
    memmove(sample->bytes + at + length, sample->bytes + at, sample->length - at);
    memcpy(sample->bytes + at, bytes, length);
    sample->length += length;
}

/* Before the last block, which makes the journal whole. Returns where the new block ends. */
static size_t add_block(struct sample *sample, uint32_t type, struct text payload)
{
    struct block_header header = {type, (uint32_t)payload.length,
                                  journal_crc(payload.bytes, payload.length), 0};
    header.header_crc = block_header_crc(&header);
    size_t at = block_start(sample, sample->length - 1);
    insert(sample, at, &header, sizeof header);
    insert(sample, at + sizeof header, payload.bytes, payload.length);
    return at + sizeof header + payload.length;
}

static struct sample parent_of(const struct sample *child)
{
    struct sample parent = sample_of(2);
    uint64_t length = child->length;
    size_t at =
        add_block(&parent, BLOCK_CHILD, (struct text){(const char *)&length, sizeof length});
    insert(&parent, at, child->bytes, child->length);
    return parent;
}

static void assert_is_damaged(const struct sample *sample)
{
    struct reading reading = read_bytes(sample->bytes, sample->length);
    assert_int_equal(reading.info.report.outcome, SIDETRACE_OUTCOME_TRUNCATED);
    assert_string_equal(reading.info.report.reason, "damaged");
    buffer_free(&reading.events);
}

static void assert_is_whole_with(const struct sample *sample, const char *line, int64_t events)
{
    struct reading reading = read_bytes(sample->bytes, sample->length);
    assert_verdict(&reading.info.report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
    assert_int_equal(reading.info.report.events, events);
    if (!strstr(buffer_string(&reading.events), line))
        fail_msg("%s is not in:\n%s", line, buffer_string(&reading.events));
    buffer_free(&reading.events);
}

enum { V1_COUNT = 8, V2_COUNT = 9, UNKNOWN_TYPE = 99 };

static void an_unknown_block_is_skipped_only_if_optional_and_intact(void **state)
{
    (void)state;
    struct sample sample = sample_of(2);
    size_t end = add_block(&sample, BLOCK_OPTIONAL | UNKNOWN_TYPE, TEXT("later"));
    assert_reads_whole_as(&sample, V2_EVENTS);
    struct sample parent = parent_of(&sample);
    assert_is_whole_with(&parent, "child  train", 2 * (int64_t)V2_COUNT);

    sample.bytes[end - 1] ^= 1;
    assert_is_damaged(&sample);
    parent = parent_of(&sample);
    assert_is_damaged(&parent);

    sample = sample_of(2);
    add_block(&sample, UNKNOWN_TYPE, TEXT("later"));
    assert_is_damaged(&sample);
}

static void a_child_of_version_1_is_read_inside_a_parent_of_version_2(void **state)
{
    (void)state;
    struct sample child = sample_of(1);
    struct sample parent = parent_of(&child);
    assert_is_whole_with(&parent, " 300 600/600 #0 grid=int:64\n", V2_COUNT + V1_COUNT);
}

/* A sample's first and last blocks, which hold its report, around a block of records. */
static struct sample with_only_records(int version, struct text records)
{
    struct sample whole = sample_of(version);
    struct sample sample = {0};
    size_t last = block_start(&whole, whole.length - 1);
    insert(&sample, 0, whole.bytes, block_end(&whole, sizeof(struct journal_header)));
    insert(&sample, sample.length, whole.bytes + last, whole.length - last);
    struct checkpoint opening = {.ticks = 1, .monotonic_ns = 1, .unix_ns = 1, .opened_ticks = 1};
    add_block(&sample, BLOCK_CHECKPOINT, (struct text){(const char *)&opening, sizeof opening});
    add_block(&sample, BLOCK_RECORDS, records);
    return sample;
}

/* Serial 1, tid 100, the name "t", and 1 tick. In octal, a record's first byte is twice its change
 * of ticks, and then its kind's three bits. */
#define THREAD "\1\144\1t\1"

static void an_unknown_kind_is_skipped_but_its_time_and_names_count(void **state)
{
    (void)state;
    struct sample sample = with_only_records(
        2, TEXT(THREAD "\167\310\1\3\1\5later\1\2\1\3key\12" /* kind 200, after 7 ticks */
                       "\143\3\2\1\2\3\14"                   /* an instant with both of its names */
                       "\7\15\0\0\0"));                      /* kind 13 ends the block */
    assert_reads_whole_as(&sample, "row  thread 100 (t) @100\n"
                                   "instant user_annotation later @100 13 0/0 #0 key=int:6\n");
    sample = with_only_records(2, TEXT(THREAD "\7\3\2\0\1x")); /* an instant needs no escape */
    assert_is_damaged(&sample);
    sample = with_only_records(2, TEXT(THREAD "\7\310\1\3\0\1x\1")); /* its argument is missing */
    assert_is_damaged(&sample);
}

static void version_1_has_other_forms_of_some_kinds(void **state)
{
    (void)state;
    struct sample sample = with_only_records(
        1, TEXT(THREAD "\0\0\0\2op"                   /* a begin, whose id the work gets */
                       "\3\175\0\0\1\5\1\4ac2g\22"    /* activity 62: a launch of 9 */
                       "\3\167\0\3run\1\7\1\0\0\0011" /* activity 59: metadata */
                       "\3\173\0\3GPU\1\2\1\2id\4"    /* activity 61: device 2 */
                       "\1\1"                         /* the end */
                       "\7\41\0\1k\6\2\3\144\2\3\2\2\3\4\2\3\16\2\3\22\2\3\0" /* kind 7: work */
                       "\165\1\0\0\4\2\3\6\2\3\2\2\3\120\2\3\12" /* kind 5: from step 3 to 40 */
                       "\163\2\0\1i"));
    assert_is_whole_with(&sample, "metadata  run @0 12 0/0 #0 =json:1\n", 3);
    assert_is_whole_with(&sample, "device  GPU @0 -1 0/0 #0 id=int:2\n", 3);
    assert_is_whole_with(&sample, "k @7 49 1/1 #1 device=int:2 stream=int:7 correlation=int:9\n",
                         3);
    assert_is_whole_with(&sample, "#3 unfinished\n", 3); /* step 40, with no index */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_is_read_exactly),
        cmocka_unit_test(version_2_is_read_exactly),
        cmocka_unit_test(samples_of_python_become_nested_spans_inside_the_window),
        cmocka_unit_test(version_1_has_other_forms_of_some_kinds),
        cmocka_unit_test(a_child_of_version_1_is_read_inside_a_parent_of_version_2),
        cmocka_unit_test(an_unknown_block_is_skipped_only_if_optional_and_intact),
        cmocka_unit_test(an_unknown_kind_is_skipped_but_its_time_and_names_count),
        cmocka_unit_test(every_version_has_a_sample),
        cmocka_unit_test(a_newer_version_is_refused_by_number),
        cmocka_unit_test_prestate(a_journal_is_read_up_to_any_cut, &(int){1}),
        cmocka_unit_test_prestate(a_journal_is_read_up_to_any_cut, &(int){2}),
        cmocka_unit_test_prestate(no_flipped_bit_is_misread, &(int){1}),
        cmocka_unit_test_prestate(no_flipped_bit_is_misread, &(int){2}),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
