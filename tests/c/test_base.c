#include "support.h"

#include <signal.h>

#include "analysis/merge_sort.h"
#include "base/escape.h"
#include "base/json_pull.h"
#include "base/map.h"
#include "base/number.h"
#include "base/sorter.h"
#include "request/units.h"
#include "runtime/lock.h"

static void numbers_are_read_exactly(void **state)
{
    (void)state;
    static const struct {
        int (*parse)(const char *, int64_t *);
        const char *text;
        int err;
        int64_t value;
    } cases[] = {
        {parse_duration, "500ms", 0, 500 * MILLISECOND},
        {parse_duration, "1.5 m", 0, 90 * SECOND},
        {parse_duration, "1e-05", 0, 10 * MICROSECOND},
        {parse_duration, ".0000000015s", 0, 2},
        {parse_duration, "1e400", -ERANGE, 0},
        {parse_duration, "ms", -EINVAL, 0},
        {parse_size, "64MB", 0, 64000000},
        {parse_size, "1.5kib", 0, 1536},
        {parse_count, "9223372036854775807", 0, INT64_MAX},
        {parse_count, "9223372036854775808", -ERANGE, 0},
        {parse_count, "1-2", -EINVAL, 0},
        {parse_wall_time, "1798000000.123456789", 0, INT64_C(1798000000123456789)},
        {parse_wall_time, "2027-01-31T14:30Z", 0, 1801405800 * SECOND},
        {parse_wall_time, "2027-01-31 15:30:01.5+01:00", 0, 1801405801 * SECOND + SECOND / 2},
        {parse_wall_time, "25:00", -EINVAL, 0},
    };
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        int64_t value = 0;
        if (cases[at].parse(cases[at].text, &value) != cases[at].err || value != cases[at].value)
            fail_msg("'%s' gave %lld", cases[at].text, (long long)value);
    }
}

static void the_map_agrees_with_an_array(void **state)
{
    (void)state;
    struct map map = {0};
    uint64_t expected[500] = {0};
    uint64_t seed = 1;
    for (int turn = 0; turn < 100000; turn++) {
        uint32_t key = random_below(&seed, COUNT_OF(expected));
        assert_int_equal(map_get(&map, key), expected[key]);
        expected[key] = random_below(&seed, 3);
        if (expected[key] == 0)
            map_remove(&map, key);
        else
            assert_true(map_put(&map, key, expected[key]));
    }
    map_free(&map);
}

static size_t give_one_byte(void *context, const char **bytes)
{
    struct text *rest = context;
    if (rest->length == 0)
        return 0;
    *bytes = rest->bytes++;
    rest->length--;
    return 1;
}

static void any_bytes_survive_json_however_it_arrives(void **state)
{
    (void)state;
    static const char *const pieces[] = {
        "a",    "\"",   "\\", "\n", "\x7f", "\xc3\xa9", "\xf0\x9f\x9a\x80", "\xed\xa0\x80",
        "\xff", "\xc3", "\\u"};
    uint64_t seed = 2;
    for (int turn = 0; turn < 2000; turn++) {
        struct buffer original = {0};
        struct buffer quoted = {0};
        buffer_add_byte(&original, '\0');
        for (uint32_t left = random_below(&seed, 8); left > 0; left--)
            buffer_add_string(&original, pieces[random_below(&seed, COUNT_OF(pieces))]);
        json_add_bytes(&quoted, buffer_text(&original));
        struct text rest = buffer_text(&quoted);
        struct json json;
        json_open_stream(&json, give_one_byte, &rest);
        struct text read = json_string(&json);
        assert_int_equal(read.length, original.length);
        assert_memory_equal(read.bytes, original.bytes, read.length);
        assert_int_equal(json_close(&json), 0);
        buffer_free(&original);
        buffer_free(&quoted);
    }
}

static int skip_value(const char *text)
{
    struct json json;
    json_open_text(&json, text_of(text));
    json_skip(&json);
    return json_close(&json);
}

static void malformed_json_is_refused(void **state)
{
    (void)state;
    static const char *const malformed[] = {
        "",    "[1,]", "[,1]", "[1 2]", "{\"a\" 1}", "{\"a\":1,}", "{1:2}",  "[[]",
        "[]]", "nul",  "-",    "1e",    "\"\\x\"",   "\"\\u12\"",  "\"open", "[{}{}]"};
    for (size_t at = 0; at < COUNT_OF(malformed); at++)
        if (skip_value(malformed[at]) != -EBADMSG)
            fail_msg("'%s' was accepted", malformed[at]);
    assert_int_equal(
        skip_value(" {\"a\": [[], {}, -1.5e+3, true, null], \"\": \"\\ud83d\\ude80\"}\r\n"), 0);
}

enum { SORTED_RECORDS = 3000 };

/* Record N holds N, and then bytes that N decides; some are longer than a run's window. */
static struct text numbered_record(size_t number)
{
    static char bytes[40 * KIB];
    size_t length = sizeof number + (number % 500 == 0 ? 39 * KIB : number % 23);
    memset(bytes, (int)number, length);
    return (struct text){memcpy(bytes, &number, sizeof number), length};
}

static int64_t key_of_record(size_t number)
{
    return (int64_t)(number * 7919 % 101) - 50;
}

struct sorted_so_far {
    size_t count;
    size_t last;
};

static int check_sorted(void *context, const struct sort_key *key, struct text record)
{
    struct sorted_so_far *sorted = context;
    size_t number;
    memcpy(&number, record.bytes, sizeof number);
    assert_int_equal(key->words[3], key_of_record(number));
    assert_int_equal(record.length, numbered_record(number).length);
    assert_memory_equal(record.bytes, numbered_record(number).bytes, record.length);
    int64_t rise = key_of_record(number) - key_of_record(sorted->last);
    assert_true(sorted->count++ == 0 || rise > 0 || (rise == 0 && number > sorted->last));
    sorted->last = number;
    return 0;
}

static void the_sorter_is_stable_whatever_the_size_of_its_runs(void **state)
{
    (void)state;
    static const size_t run_sizes[] = {1, 1000, 100 * KIB, 100 * MIB};
    for (size_t at = 0; at < COUNT_OF(run_sizes); at++) {
        struct sorter sorter = {.beside = "sorted", .run_size = run_sizes[at]};
        for (size_t number = 0; number < SORTED_RECORDS; number++)
            assert_int_equal(sorter_add(&sorter,
                                        &(struct sort_key){{0, 0, 0, key_of_record(number)}},
                                        numbered_record(number)),
                             0);
        struct sorted_so_far sorted = {0};
        assert_int_equal(sorter_drain(&sorter, check_sorted, &sorted), 0);
        assert_int_equal(sorted.count, SORTED_RECORDS);
        sorter_free(&sorter);
    }
    struct sorter homeless = {.beside = "missing/sorted", .run_size = 1};
    assert_int_equal(sorter_add(&homeless, &(struct sort_key){{0}}, TEXT("a")), -ENOENT);
    sorter_free(&homeless);
}

static volatile sig_atomic_t handled;

static void handle_outside_locks(int number)
{
    if (lock_is_held())
        lock_defer_signal(number);
    else
        handled = handled + 1;
}

static void a_deferred_signal_comes_once_after_the_last_lock(void **state)
{
    (void)state;
    struct lock outer = LOCK_INIT(LOCK_WINDOW);
    struct lock inner = LOCK_INIT(LOCK_LEAF);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle_outside_locks}, NULL);
    lock_take(&outer);
    lock_take(&inner);
    raise(SIGUSR1);
    lock_give(&inner);
    assert_int_equal(handled, 0);
    lock_give(&outer);
    lock_give(lock_take(&outer));
    assert_int_equal(handled, 1);
}

struct ranked {
    uint32_t key;
    uint32_t position;
};

static bool has_lower_key(const void *one, const void *other, const void *unused)
{
    (void)unused;
    return ((const struct ranked *)one)->key < ((const struct ranked *)other)->key;
}

static void the_merge_sort_is_stable_for_any_count(void **state)
{
    (void)state;
    uint64_t seed = 1;
    struct ranked items[300];
    uint32_t keys[COUNT_OF(items)];
    for (uint32_t count = 0; count <= COUNT_OF(items); count++) {
        for (uint32_t at = 0; at < count; at++) {
            keys[at] = random_below(&seed, 20) + (count % 2 ? at % 100 : 0);
            items[at] = (struct ranked){keys[at], at};
        }
        assert_true(merge_sort(items, count, sizeof *items, has_lower_key, NULL));
        for (uint32_t at = 0; at < count; at++) {
            assert_int_equal(items[at].key, keys[items[at].position]);
            assert_true(at == 0 || items[at - 1].key < items[at].key ||
                        (items[at - 1].key == items[at].key &&
                         items[at - 1].position < items[at].position));
        }
    }
}

static void a_part_is_found_anywhere_within_a_text(void **state)
{
    (void)state;
    struct text text = {"aab\0Cd-e", 6};
    assert_true(text_contains(text, "ab") && text_contains(text, "Cd") && text_contains(text, "d"));
    assert_false(text_contains(text, "d-") || text_contains(text, "cd") ||
                 text_contains(text, "aab Cd-"));
    assert_true(text_contains_in_any_case(text, "cD") && text_contains_in_any_case(text, "AB"));
    assert_false(text_contains_in_any_case(text, "D-"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_read_exactly),
        cmocka_unit_test(the_map_agrees_with_an_array),
        cmocka_unit_test(the_sorter_is_stable_whatever_the_size_of_its_runs),
        cmocka_unit_test(the_merge_sort_is_stable_for_any_count),
        cmocka_unit_test(a_part_is_found_anywhere_within_a_text),
        cmocka_unit_test(any_bytes_survive_json_however_it_arrives),
        cmocka_unit_test(malformed_json_is_refused),
        cmocka_unit_test(a_deferred_signal_comes_once_after_the_last_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
