/* The observer keeps those strings of shapes that save work. */
#include "../../python/native/observer/memo.h"
#include "support.h"

static struct bundle_memo memo;
static int bundles_made;

static int empty(void **state)
{
    (void)state;
    memset(&memo, 0, sizeof memo);
    bundles_made = 0;
    return 0;
}

static bool look_up(int64_t number, bool has_real, uint32_t optimizer_step)
{
    struct bundle_key key = {hash_add(0, number), has_real};
    bool is_found = memo_find(bundle_memo_part(&memo, key), key.hash) != 0;
    if (!is_found && bundle_memo_wants(&memo, key, optimizer_step)) {
        bundles_made++;
        memo_add(bundle_memo_part(&memo, key), key.hash, NO_BUNDLE);
    }
    return is_found;
}

static bool is_kept(int64_t number, bool has_real)
{
    look_up(number, has_real, 0);
    look_up(number, has_real, 0);
    return look_up(number, has_real, 0);
}

static void a_bundle_is_made_once_even_if_it_is_too_long(void **state)
{
    (void)state;
    for (int call = 0; call < 100; call++)
        look_up(1, false, 0);
    assert_int_equal(bundles_made, 1);
}

static void learning_rates_are_not_kept(void **state)
{
    (void)state;
    enum { BETA = 1 };
    for (uint32_t step = 1; step <= 10000; step++)
        for (int layer = 0; layer < 4; layer++) {
            look_up(BETA, true, step);
            look_up(BETA + step, true, step);
        }
    assert_int_equal(bundles_made, 1);
    assert_true(look_up(BETA, true, 0));
    assert_true(is_kept(20000, true));
}

static void changing_reals_leave_room_for_shapes(void **state)
{
    (void)state;
    for (int64_t real = 1; real <= 10000; real++)
        is_kept(real, true);
    assert_false(is_kept(20000, true));
    assert_true(is_kept(20001, false));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_bundle_is_made_once_even_if_it_is_too_long, empty),
        cmocka_unit_test_setup(learning_rates_are_not_kept, empty),
        cmocka_unit_test_setup(changing_reals_leave_room_for_shapes, empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
