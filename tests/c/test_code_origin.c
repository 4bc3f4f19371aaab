/* Which files hold the user's code. */
#include "support.h"

#include "model/code_origin.h"

static void libraries_and_generated_code_are_not_the_users(void **state)
{
    (void)state;
    const char *const files[] = {"",
                                 "/v/lib/python3.11/site-packages/torch/nn/module.py",
                                 "/usr/lib/python3/dist-packages/yaml/loader.py",
                                 "/usr/lib/python3.10/threading.py",
                                 "/usr/lib64/python3.14t/json/encoder.py",
                                 "<frozen importlib._bootstrap>",
                                 "<eval_with_key>.3",
                                 "/tmp/torchinductor_ann/ab/cab.py"};
    for (size_t at = 0; at < COUNT_OF(files); at++)
        assert_false(file_is_users(text_of(files[at])));
}

static void all_else_is(void **state)
{
    (void)state;
    const char *const files[] = {"train.py",
                                 "/job/lib/model.py",
                                 "/job/python3.11/train.py",
                                 "/job/lib/python3.11-port/train.py",
                                 "/job/my-site-packages/train.py",
                                 "/job/torchinductor_notes.py",
                                 "<stdin>",
                                 "<string>",
                                 "<ipython-input-3-9f2c>",
                                 "/tmp/ipykernel_41/1234.py"};
    for (size_t at = 0; at < COUNT_OF(files); at++)
        assert_true(file_is_users(text_of(files[at])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libraries_and_generated_code_are_not_the_users),
        cmocka_unit_test(all_else_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
