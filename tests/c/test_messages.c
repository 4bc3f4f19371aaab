/* A message that lacks what its kind needs is refused, and not read as zeros. */
#include "support.h"

#include "protocol/protocol.h"

static void assert_command_lacks(const char *line, const char *key)
{
    struct command command;
    struct error error = {0};
    assert_int_equal(command_decode(text_of(line), &command, &error), -EPROTO);
    assert_true(ends_with(error.text, key));
}

static void a_command_is_refused_by_its_missing_key(void **state)
{
    (void)state;
    assert_command_lacks("{\"protocol\": 1, \"op\": \"toggle\", \"on\": true}", "'activities'");
    assert_command_lacks("{\"protocol\": 1, \"op\": \"toggle\", \"activities\": \"cpu\"}", "'on'");
    assert_command_lacks("{\"protocol\": 1, \"op\": \"written\"}", "'report'");
}

static void progress_needs_a_report(void **state)
{
    (void)state;
    struct answer answer;
    struct error error = {0};
    assert_int_equal(answer_decode(TEXT("{\"type\": \"news\"}"), &answer, &error), -EPROTO);
    assert_true(ends_with(error.text, "without a report"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_is_refused_by_its_missing_key),
        cmocka_unit_test(progress_needs_a_report),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
