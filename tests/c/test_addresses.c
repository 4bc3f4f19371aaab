#include "support.h"

#include <stdlib.h>

#include "client/start_step.h"
#include "protocol/address.h"

static void lists_of_hosts_expand(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"7000", "127.0.0.1:7000 "},
        {"a, b:1\nb:1,:2", "a:9012 b:1 127.0.0.1:2 "},
        {"[::1]:5,::2,[::3]", "[::1]:5 [::2]:9012 [::3]:9012 "},
        {"node[08-10,3]:1,x", "node08:1 node09:1 node10:1 node3:1 x:9012 "},
        {"r[1-2]n[1,5].a", "r1n1.a:9012 r1n5.a:9012 r2n1.a:9012 r2n5.a:9012 "},
        {"h:[1-2]", "h:1 h:2 "},
        {"a[1-", NULL},
        {"a[1,]", NULL},
        {"a[]", NULL},
        {"a:", NULL},
        {"a/b", NULL},
        {"a[0-99999]", NULL},
    };
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        address_list list = {0};
        struct buffer text = {0};
        int err = address_list_parse(cases[at][0], &list, &(struct error){0});
        for (size_t index = 0; err == 0 && index < list.count; index++)
            buffer_printf(&text, "%s ", address_text(&list.items[index]).text);
        assert_int_equal(err, cases[at][1] ? 0 : -EINVAL);
        assert_string_equal(buffer_string(&text), cases[at][1] ? cases[at][1] : "");
        buffer_free(&text);
        free(list.items);
    }
}

static void the_common_step_leaves_time_to_hear_of_it_and_to_warm_up(void **state)
{
    (void)state;
    struct sidetrace_request request = SIDETRACE_REQUEST(.steps = 3);
    assert_int_equal(start_step_earliest(&request, 100, SECOND, 100 * MILLISECOND), 102);
    assert_int_equal(start_step_earliest(&request, 100, MICROSECOND, 100 * MILLISECOND), 200102);
    request.warmup_steps = 5;
    request.align = 10;
    assert_int_equal(start_step_earliest(&request, 104, SECOND, 0), 120);
    assert_false(start_step_is_out_of_reach(&request, 130, 120, 60 * SECOND));
    assert_true(start_step_is_out_of_reach(&request, 1000, 120, SECOND));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_of_hosts_expand),
        cmocka_unit_test(the_common_step_leaves_time_to_hear_of_it_and_to_warm_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
