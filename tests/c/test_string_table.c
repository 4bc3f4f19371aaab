/* Strings of equal hash stay apart, in the table and in all that looks strings up. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/string_table.h"
#include "protocol/address.h"
#include "readers/read.h"
#include "writers/convert.h"

#define ONE "aaaaaaaaaVaaatVBxyz:9012"
#define OTHER "KCEyHnomO9jem888xyz:9012"

static void strings_of_equal_hash_stay_apart(void **state)
{
    (void)state;
    assert_int_equal(hash_text(TEXT(ONE)), hash_text(TEXT(OTHER)));
    struct string_table table = {0};
    const struct text *one = string_table_intern(&table, TEXT(ONE));
    assert_null(string_table_find(&table, 0, TEXT(OTHER)));
    const struct text *other = string_table_intern(&table, TEXT(OTHER));
    assert_true(text_is(*one, ONE) && text_is(*other, OTHER));
    assert_ptr_equal(string_table_intern(&table, TEXT(OTHER)), other);

    const struct text strings[] = {TEXT(ONE), TEXT(OTHER), TEXT("")};
    for (int64_t turn = 0; turn < 2; turn++)
        for (uint64_t scope = 0; scope < 3; scope++)
            for (size_t at = 0; at < COUNT_OF(strings); at++)
                assert_int_equal((*string_table_value(&table, scope, strings[at]))++, turn);
    string_table_free(&table);
}

static void a_cache_is_bounded_in_count_and_in_size(void **state)
{
    (void)state;
    static const char bytes[MIB];
    const size_t lengths[] = {1, sizeof bytes};
    const uint64_t limits[] = {STRING_TABLE_MAX_COUNT, STRING_TABLE_MAX_SIZE / sizeof bytes};
    for (size_t at = 0; at < COUNT_OF(lengths); at++) {
        struct string_table table = {0};
        struct text text = {bytes, lengths[at]};
        for (uint64_t scope = 0; scope < limits[at]; scope++)
            *string_table_cached_value(&table, scope, text) = 1;
        assert_int_equal(*string_table_cached_value(&table, 0, text), 1);
        assert_int_equal(*string_table_cached_value(&table, limits[at], text), 0);
        assert_int_equal(table.entries.count, 1);
        assert_int_equal(*string_table_cached_value(&table, 0, text), 0);
        string_table_free(&table);
    }
}

static void hosts_of_equal_hash_are_both_listed(void **state)
{
    (void)state;
    address_list list = {0};
    assert_int_equal(address_list_parse(ONE "," OTHER "," ONE, &list, &(struct error){0}), 0);
    assert_int_equal(list.count, 2);
    free(list.items);
}

static int read_input(struct event_producer *producer, struct event_consumer *consumer,
                      struct trace_info *info, struct error *error)
{
    (void)producer;
    return trace_read("input.json", consumer, info, error);
}

static void write_input(const char *json)
{
    FILE *file = fopen("input.json", "w");
    if (!file)
        abort();
    fputs(json, file);
    fclose(file);
}

/* In the bytes themselves, or in a zlib stream that begins anywhere among them. */
static bool holds(const unsigned char *bytes, size_t size, const char *string)
{
    bool is_found = memmem(bytes, size, string, strlen(string)) != NULL;
    for (size_t at = 0; at < size && !is_found; at++) {
        unsigned char plain[8 * KIB];
        uLongf length = sizeof plain;
        is_found = uncompress(plain, &length, bytes + at, size - at) == Z_OK &&
                   memmem(plain, length, string, strlen(string));
    }
    return is_found;
}

static void assert_both_are_written(const char *json, const char *output)
{
    write_input(json);
    assert_int_equal(convert_source(&(struct conversion){.output = output},
                                    &(struct event_producer){read_input}, &(struct error){0}),
                     0);
    unsigned char bytes[8 * KIB];
    FILE *file = fopen(output, "r");
    if (!file)
        abort();
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    assert_true(holds(bytes, size, ONE) && holds(bytes, size, OTHER));
}

#define EVENT(phase, key, string)                                           \
    "{\"ph\": \"" phase "\", \"ts\": 1, \"pid\": 7, \"" key "\": \"" string \
    "\", \"args\": {\"n\": 1}}"
#define BOTH(phase, key) "[" EVENT(phase, key, ONE) "," EVENT(phase, key, OTHER) "]"

static void names_of_equal_hash_are_both_written(void **state)
{
    (void)state;
    assert_both_are_written(BOTH("X", "name"), "spans.pftrace");
    assert_both_are_written(BOTH("C", "name"), "counters.pftrace");
    assert_both_are_written(BOTH("X", "name"), "spans.xplane.pb");
    assert_both_are_written("{\"" ONE "\": 1, \"" OTHER "\": 2, \"traceEvents\": []}", "keys.json");
    assert_both_are_written(BOTH("X", "tid"), "rows.json");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_of_equal_hash_stay_apart),
        cmocka_unit_test(a_cache_is_bounded_in_count_and_in_size),
        cmocka_unit_test(hosts_of_equal_hash_are_both_listed),
        cmocka_unit_test(names_of_equal_hash_are_both_written),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
