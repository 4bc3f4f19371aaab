/* A JSON trace gives the same events, warnings and errors however many threads read it. */
#include "support.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "readers/json_reader_batch.h"
#include "transcript.h"

/* Too small for the cache of keys and for inline numbers, so only the plain parser reads it. */
enum { TINY_PIECE = 8 };

static const char *const some_args[] = {"correlation", "Input Dims", NULL};
static const struct event_consumer all_wishes[] = {
    {.wanted_args = NULL}, {.wanted_args = some_args, .ignores_flows = true}};

/* Up to `most` bytes of a file under tests/, inflated if it is gzipped. */
static struct buffer text_of_file(const char *name, size_t most)
{
    struct buffer path = {0};
    buffer_printf(&path, "%s/%s", TESTS, name);
    gzFile file = gzopen(buffer_string(&path), "r");
    assert_non_null(file);
    struct buffer text = {0};
    assert_true(buffer_reserve(&text, most));
    int length = gzread(file, text.bytes, (unsigned)most);
    assert_true(length > 0);
    text.length = (size_t)length;
    gzclose(file);
    buffer_free(&path);
    return text;
}

static int file_of(struct text text, bool is_gzip)
{
    int fd = memfd_create("trace", 0);
    gzFile file = gzdopen(dup(fd), is_gzip ? "w1" : "wT");
    assert_int_equal(gzwrite(file, text.bytes, (unsigned)text.length), text.length);
    assert_int_equal(gzclose(file), Z_OK);
    return fd;
}

static void assert_same(struct buffer expected, struct buffer found)
{
    assert_int_equal(found.length, expected.length);
    assert_true(text_equals(buffer_text(&found), buffer_text(&expected)));
    buffer_free(&found);
}

/* Closes the file. */
static void compare_threads(int fd, size_t piece_size, struct event_consumer wishes, size_t stop_at)
{
    wishes.max_threads = 1;
    struct buffer alone =
        transcript_of(fd, (struct json_read_options){.piece_size = piece_size}, wishes, stop_at);
    wishes.max_threads = 2;
    assert_same(alone,
                transcript_of(fd, (struct json_read_options){piece_size, .parses_all_ahead = true},
                              wishes, stop_at));
    wishes.max_threads = 4;
    assert_same(alone, transcript_of(fd, (struct json_read_options){.piece_size = piece_size},
                                     wishes, stop_at));
    buffer_free(&alone);
    close(fd);
}

static void compare_text(struct text text, size_t piece_size, struct event_consumer wishes)
{
    int fd = file_of(text, false);
    wishes.max_threads = 1;
    struct buffer plain =
        transcript_of(fd, (struct json_read_options){.piece_size = TINY_PIECE}, wishes, 0);
    assert_same(plain,
                transcript_of(fd, (struct json_read_options){.piece_size = piece_size}, wishes, 0));
    buffer_free(&plain);
    compare_threads(fd, piece_size, wishes, 0);
}

static void real_traces_are_read_alike(void **state)
{
    (void)state;
    const char *const names[] = {
        "gpu/traces/gpt2.json.gz",       "gpu/traces/jax.json.gz",
        "fuzz/seeds/trace/kineto.json",  "fuzz/seeds/trace/ours.json",
        "fuzz/seeds/trace/ours.pftrace", "fuzz/seeds/trace/cut-pairs.json"};
    for (size_t at = 0; at < COUNT_OF(names); at++) {
        struct buffer text = text_of_file(names[at], 32 * MIB);
        size_t piece_size = text.length > MIB ? 16 * KIB : KIB;
        for (size_t wish = 0; wish < COUNT_OF(all_wishes); wish++)
            compare_threads(file_of(buffer_text(&text), wish == 1), piece_size, all_wishes[wish],
                            0);
        buffer_free(&text);
    }
}

/* Or the comparisons would hold with workers that did nothing. */
static void a_batch_holds_every_whole_event_but_the_first(void **state)
{
    (void)state;
    struct buffer text = text_of_file("gpu/traces/gpt2.json.gz", MIB);
    struct text piece = text_from(buffer_text(&text), MIB - 64 * KIB);
    struct json_batch batch = {malloc(MIB), .capacity = MIB};
    struct json_entry *entry = calloc(1, sizeof *entry);
    json_batch_fill(&batch, piece, entry);
    struct json json = {.at = piece.bytes};
    while (!json_batch_seek(&batch, piece, &json))
        assert_true(++json.at < piece.bytes + piece.length);
    size_t events = 0;
    while (json_batch_take(&batch, piece, &json, entry))
        events++;
    size_t phases = 0;
    for (size_t at = 0; at < piece.length; at++)
        phases += text_starts(text_from(piece, at), "\"ph\"");
    assert_true(phases > 100);
    assert_in_range(events, phases - 2, phases);
    json_entry_free(entry);
    free(entry);
    free(batch.records);
    buffer_free(&text);
}

/* Each looks to a worker like something else, or is one that it must leave to the pass. */
static const char *const odd_events[] = {
    "{\"ph\":\"X\",\"ts\":1,\"dur\":2.5,\"name\":\"},{},{},{\"}",
    "{\"ph\":\"X\",\"ts\":1,\"name\":\"},{\\\"ph\\\":\\\"X\\\",\\\"ts\\\":9},{\"}",
    "{\"ph\":\"i\",\"ts\":2,\"args\":{\"a\":[{},{\"ph\":\"X\",\"ts\":9},{\"ph\":\"X\",\"ts\":8}]}}",
    "{\"ph\":\"X\",\"ts\":3.0005,\"pid\":\"Spans\",\"tid\":\"stream 7\",\"cat\":\"Kernel\"}",
    "{\"pid\":\"twice\",\"pid\":4,\"ts\":1700000000000000,\"ph\":\"X\",\"dur\":1e2}",
    "{\"ph\":\"C\",\"ts\":4,\"args\":{\"a\":nan,\"b\":null,\"Input dims\":[[1]],\"c\":-1.5}}",
    "{\"ph\":\"X\",\"ts\":5,\"name\":\"a\tb\",\"args\":{\"k\xff\":1,\"\\u0061\":2,\"\":3}}",
    "{\"ph\":\"B\",\"ts\":6,\"name\":\"\xc3\xa9\",\"args\":{\"clipped\":true,\"External id\":7}}",
    "{\"ph\":\"E\",\"ts\":7,\"args\":{\"unfinished\":true,\"correlation\":12345678901234567}}",
    "{\"ph\":\"b\",\"ts\":8,\"id2\":{\"local\":\"0x1\"}}",
    "{\"ph\":\"e\",\"ts\":9,\"id2\":{\"local\":\"0x1\"}}",
    "{\"ph\":\"X\",\"ts\":9,\"bind_id\":3,\"flow_in\":true,\"flow_out\":true}",
    "{\"id\":5,\"ts\":\"10\",\"ph\":\"s\"}\r\n,\r\n{ \"ph\" : \"f\" , \"id\" : 5 , \"ts\" : 11 }",
    "{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":4,\"tid\":0,\"args\":{\"name\":\"main\"}}",
    "{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}",
};

static struct buffer odd_trace(uint64_t *seed)
{
    struct buffer text = {0};
    buffer_add_string(&text, random_below(seed, 2) ? "\xef\xbb\xbf{" : "{");
    buffer_add_string(&text, "\"other\":[{},{\"ph\":\"X\",\"ts\":9},{}],\"traceEvents\":[");
    for (int count = 0; count < 100; count++)
        buffer_printf(&text, "%s,", odd_events[random_below(seed, COUNT_OF(odd_events))]);
    buffer_add_string(&text, "{}],\"baseTimeNanoseconds\":5000}");
    return text;
}

static void odd_events_are_read_alike(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t piece_size = 64; piece_size <= 1024; piece_size += 8) {
        struct buffer text = odd_trace(&seed);
        compare_text(buffer_text(&text), piece_size, all_wishes[piece_size / 8 % 2]);
        buffer_free(&text);
    }
}

static void damaged_and_cut_text_is_read_alike(void **state)
{
    (void)state;
    static const char damage[] = "\"{}[],:\\0.e-n \n\xff";
    uint64_t seed = 2;
    for (int round = 0; round < 300; round++) {
        struct buffer text =
            round % 2 ? odd_trace(&seed) : text_of_file("gpu/traces/gpt2.json.gz", 24 * KIB);
        uint32_t at = 1 + random_below(&seed, (uint32_t)text.length - 1);
        if (round % 5 == 0)
            text.length = at;
        else if (text.bytes)
            text.bytes[at] = damage[random_below(&seed, sizeof damage - 1)];
        compare_text(buffer_text(&text), 2 * KIB, all_wishes[round / 2 % 2]);
        buffer_free(&text);
    }
}

/* Workers meet damage that lies beyond the first error, and that must not be what is reported. */
static void damaged_and_cut_gzip_is_read_alike(void **state)
{
    (void)state;
    struct buffer text = text_of_file("gpu/traces/gpt2.json.gz", 32 * KIB);
    uint64_t seed = 3;
    for (int round = 0; round < 100; round++) {
        int fd = file_of(buffer_text(&text), true);
        off_t at = 2 + random_below(&seed, (uint32_t)lseek(fd, 0, SEEK_END) - 2);
        assert_true(round % 4 == 0 ? ftruncate(fd, at) == 0 : pwrite(fd, "\xff", 1, at) == 1);
        compare_threads(fd, 2 * KIB, all_wishes[round % 2], 0);
    }
    buffer_free(&text);
}

static void a_consumer_can_stop_the_reading(void **state)
{
    (void)state;
    struct buffer text = text_of_file("gpu/traces/gpt2.json.gz", 128 * KIB);
    for (size_t stop_at = 1; stop_at < 200; stop_at += 13)
        compare_threads(file_of(buffer_text(&text), stop_at % 2), 2 * KIB, all_wishes[0], stop_at);
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_traces_are_read_alike),
        cmocka_unit_test(a_batch_holds_every_whole_event_but_the_first),
        cmocka_unit_test(odd_events_are_read_alike),
        cmocka_unit_test(damaged_and_cut_text_is_read_alike),
        cmocka_unit_test(damaged_and_cut_gzip_is_read_alike),
        cmocka_unit_test(a_consumer_can_stop_the_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
