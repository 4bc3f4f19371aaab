#include "support.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/json_emit.h"

static void assert_emitted(struct json_emitter *json, const char *expected)
{
    assert_string_equal(buffer_string(json->out), expected);
    buffer_free(json->out);
}

static void emit_nested(struct json_emitter *json)
{
    json_emit_object(json, NULL);
    json_emit_array(json, "a");
    json_emit_object(json, NULL);
    json_end_object(json);
    json_emit_array(json, NULL);
    json_end_array(json);
    json_emit_integer(json, NULL, 1);
    json_end_array(json);
    json_emit_key(json, TEXT("b\""));
    json_emit_object(json, NULL);
    json_emit_null(json, "c");
    json_end_object(json);
    json_emit_raw(json, "d", TEXT("[1 ]"));
    json_end_object(json);
}

static void separators_follow_the_style(void **state)
{
    (void)state;
    struct buffer out = {0};
    struct json_emitter json = json_spaced(&out, json_add_text);
    emit_nested(&json);
    assert_emitted(&json, "{\"a\": [{}, [], 1], \"b\\\"\": {\"c\": null}, \"d\": [1 ]}");
    json = json_compact(&out, json_add_text);
    emit_nested(&json);
    assert_emitted(&json, "{\"a\":[{},[],1],\"b\\\"\":{\"c\":null},\"d\":[1 ]}");
}

static void each_kind_of_value_is_written(void **state)
{
    (void)state;
    struct buffer out = {0};
    struct json_emitter json = json_compact(&out, json_add_text);
    json_emit_integer(&json, NULL, INT64_MIN);
    json_emit_count_or_null(&json, NULL, 0);
    json_emit_count_or_null(&json, NULL, -1);
    json_emit_fixed(&json, NULL, -50, 3);
    json_emit_double(&json, NULL, 0.1);
    json_emit_double(&json, NULL, NAN);
    json_emit_bool(&json, NULL, false);
    json_emit_string(&json, NULL, "");
    json_emit_string_or_null(&json, NULL, "");
    json_emit_string_or_null(&json, NULL, NULL);
    json_emit_text(&json, NULL, TEXT("a\0"));
    assert_emitted(
        &json, "-9223372036854775808,0,null,-0.050,0.1,\"NaN\",false,\"\",null,null,\"a\\u0000\"");
}

static void the_escaper_serves_keys_and_values(void **state)
{
    (void)state;
    struct buffer out = {0};
    struct json_emitter json = json_compact(&out, json_add_bytes);
    json_emit_key(&json, TEXT("\xff"));
    json_emit_string(&json, NULL, "\xfe");
    json.escape = json_add_text;
    json_emit_string(&json, "a", "\xfe");
    assert_emitted(&json, "\"\\udcff\":\"\\udcfe\",\"a\":\"\\\\xfe\"");
}

static void a_value_stays_on_its_line(void **state)
{
    (void)state;
    struct buffer out = {0};
    struct json_emitter json = json_compact(&out, json_add_text);
    json_emit_string(&json, NULL, "\n\xc2\x85-\xc2\xa0\xe2\x80\xa7\xe2\x80\xa8\xe2\x80\xa9");
    assert_emitted(&json, "\"\\u000a\\u0085-\xc2\xa0\xe2\x80\xa7\\u2028\\u2029\"");
}

static void a_line_breaks_after_the_comma(void **state)
{
    (void)state;
    struct buffer out = {0};
    struct json_emitter json = json_spaced(&out, json_add_text);
    json_emit_array(&json, NULL);
    for (int item = 0; item < 2; item++) {
        json_break_line(&json);
        json_emit_integer(&json, NULL, item);
    }
    json_end_array(&json);
    assert_emitted(&json, "[\n0,\n1]");
}

static void a_key_stays_within_a_buffer_that_cannot_grow(void **state)
{
    (void)state;
    for (size_t capacity = 0; capacity < 16; capacity++) {
        char bytes[32];
        memset(bytes, '#', sizeof bytes);
        struct buffer out = {.bytes = bytes, .capacity = capacity, .failed = true};
        struct json_emitter json = json_spaced(&out, json_add_text);
        json.needs_comma = true;
        json_emit_integer(&json, "key", 1);
        assert_in_range(out.length, 0, capacity);
        assert_int_equal(bytes[capacity], '#');
    }
}

static void assert_fixed(int64_t value)
{
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    uint64_t scale = 1;
    for (int decimals = 0; decimals <= 9; decimals++, scale *= 10) {
        char expected[64];
        struct buffer out = {0};
        int whole =
            snprintf(expected, sizeof expected, "%s%" PRIu64, value < 0 ? "-" : "", size / scale);
        if (decimals > 0)
            snprintf(expected + whole, 32, ".%0*" PRIu64, decimals, size % scale);
        buffer_add_fixed(&out, value, decimals);
        assert_string_equal(buffer_string(&out), expected);
        buffer_free(&out);
    }
}

static void numbers_of_every_length_are_as_printf_writes_them(void **state)
{
    (void)state;
    for (int64_t power = INT64_C(1000000000000000000); power > 0; power /= 10) {
        const int64_t values[] = {power - 1, power, power + 1,
                                  INT64_C(1234567890123456789) / power};
        for (size_t at = 0; at < COUNT_OF(values); at++) {
            assert_fixed(values[at]);
            assert_fixed(-values[at]);
        }
    }
    assert_fixed(INT64_MAX);
    assert_fixed(INT64_MIN);
}

static void a_text_is_copied_exactly_when_it_needs_no_escape(void **state)
{
    (void)state;
    for (size_t length = 4; length <= 25; length++) {
        for (size_t each = 0; each < 256 * length; each++) {
            char text[25], copy[27];
            int byte = (int)(each % 256);
            memset(text, 'a', sizeof text);
            text[each / 256] = (char)byte;
            const char *end = json_put_plain_text(copy, (struct text){text, length});
            bool is_plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
            assert_ptr_equal(end, is_plain ? copy + length + 2 : NULL);
            assert_memory_equal(copy + 1, text, length);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(separators_follow_the_style),
        cmocka_unit_test(each_kind_of_value_is_written),
        cmocka_unit_test(the_escaper_serves_keys_and_values),
        cmocka_unit_test(numbers_of_every_length_are_as_printf_writes_them),
        cmocka_unit_test(a_text_is_copied_exactly_when_it_needs_no_escape),
        cmocka_unit_test(a_value_stays_on_its_line),
        cmocka_unit_test(a_line_breaks_after_the_comma),
        cmocka_unit_test(a_key_stays_within_a_buffer_that_cannot_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
