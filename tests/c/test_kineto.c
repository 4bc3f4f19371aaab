/* Kineto's configuration text, dynolog's bytes, and where a requested trace may go. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "dynolog/datagram.h"
#include "dynolog/output_path.h"
#include "dynolog/socket.h"
#include "request/fields.h"
#include "request/kineto_config.h"

static struct config config;

static void assert_request(const struct sidetrace_request *request,
                           const struct sidetrace_request *expected)
{
    struct buffer got = {0};
    struct buffer wanted = {0};
    request_emit(&(struct json_emitter){&got, json_add_bytes, false, false}, NULL, request);
    request_emit(&(struct json_emitter){&wanted, json_add_bytes, false, false}, NULL, expected);
    assert_string_equal(buffer_string(&got), buffer_string(&wanted));
    buffer_free(&got);
    buffer_free(&wanted);
}

static struct sidetrace_request filled(struct sidetrace_request request, const char *text)
{
    struct error error = {0};
    if (config_parse(&config, text_of(text), &error) == 0)
        config_apply(&config, &request, false, &error);
    assert_string_equal(error.text, "");
    return request;
}

static void assert_means(const char *text, struct sidetrace_request expected, const char *idle)
{
    struct sidetrace_request request = filled(SIDETRACE_REQUEST(), text);
    assert_request(&request, &expected);
    assert_string_equal(config.idle + (idle[0] ? strlen("no effect here: ") : 0), idle);
}

static void each_key_reaches_its_field(void **state)
{
    (void)state;
    assert_means("", SIDETRACE_REQUEST(.duration_ns = 500 * MILLISECOND), "");
    assert_means("ACTIVITIES_DURATION_MSECS=7\nACTIVITIES_DURATION_SECS=2\n"
                 "ACTIVITIES_WARMUP_PERIOD_SECS=3\nPROFILE_START_TIME=4000000000123\n"
                 "ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=5\nACTIVITIES_LOG_FILE=lr=0.1.json\n"
                 "ACTIVITY_TYPES=kernel,,CPU_OP\nACTIVITIES_ENABLED=y\nPROFILE_WITH_MODULES=false",
                 SIDETRACE_REQUEST(.duration_ns = 2 * SECOND, .warmup_ns = 3 * SECOND,
                                   .start_at_ns = 4000000000123 * MILLISECOND,
                                   .buffer_size = 5 * MIB, .output = "lr=0.1.json",
                                   .activities = SIDETRACE_KERNEL | SIDETRACE_CPU_OP),
                 "");
    assert_means("PROFILE_REPORT_INPUT_SHAPES=t\nPROFILE_WITH_FLOPS=1\nACTIVITIES_ITERATIONS=1",
                 SIDETRACE_REQUEST(.steps = 1, .shapes = 1, .flops = 1), "");
    assert_means("PROFILE_WITH_STACK=t\nPROFILE_PROFILE_MEMORY=1\nACTIVITIES_ITERATIONS=1",
                 SIDETRACE_REQUEST(.steps = 1, .stacks = 1, .memory = 1), "");
    assert_means("ACTIVITIES_ITERATIONS=5", SIDETRACE_REQUEST(.steps = 5), "");
    assert_means("ACTIVITIES_ITERATIONS=5\nPROFILE_START_ITERATION=0\n"
                 "PROFILE_START_ITERATION_ROUNDUP=10\nACTIVITIES_WARMUP_ITERATIONS=2",
                 SIDETRACE_REQUEST(.steps = 5, .align = 10, .warmup_steps = 2), "");
}

static void what_has_no_effect_is_named_once(void **state)
{
    (void)state;
    assert_means("ACTIVITIES_ITERATIONS=5\nPROFILE_START_ITERATION=9\nACTIVITIES_DURATION_SECS=1\n"
                 "ACTIVITIES_WARMUP_PERIOD_SECS=3\nACTIVITIES_ENABLED=false",
                 SIDETRACE_REQUEST(.steps = 5, .start_step = 9),
                 "ACTIVITIES_ENABLED, ACTIVITIES_DURATION_SECS, ACTIVITIES_WARMUP_PERIOD_SECS");
    assert_means("PROFILE_MEMORY_DURATION_MSECS=1\nPROFILE_MEMORY=1\nPROFILE_MEMORY=1\n"
                 "ACTIVITY_TYPES=hpu_op,kernel\nREQUEST_TRACE_ID=4\n"
                 "ACTIVITIES_ITERATIONS=5\nACTIVITIES_DURATION_SECS=1",
                 SIDETRACE_REQUEST(.duration_ns = SECOND, .activities = SIDETRACE_KERNEL),
                 "PROFILE_MEMORY_DURATION_MSECS, PROFILE_MEMORY, hpu_op, ACTIVITIES_ITERATIONS, "
                 "REQUEST_TRACE_ID");
}

static void spelling_makes_no_difference(void **state)
{
    (void)state;
    assert_means("\xef\xbb\xbf activities_Iterations\t=\xc2\xa0+5 # five\r\n\r\n#=\r"
                 "ACTIVITIES_LOG_FILE = \"My Runs/T.json\" \r\nPROFILE_WITH_STACK=No\r\n",
                 SIDETRACE_REQUEST(.steps = 5, .output = "My Runs/T.json"), "");
}

static void a_bad_line_is_refused_by_its_number(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"ACTIVITIES_ITERATION=5", "did you mean ACTIVITIES_ITERATIONS?"},
        {"ACTIVITIES_ITERATIONS 5", "is not KEY=VALUE"},
        {"ACTIVITIES_ITERATIONS=-1", "'-1' is not a whole number"},
        {"ACTIVITIES_ITERATIONS=", "'' is not a whole number"},
        {"ACTIVITIES_DURATION_MSECS=1,000", "'1,000' is not a whole number"},
        {"ACTIVITIES_DURATION_MSECS=0", "must be at least"},
        {"ACTIVITIES_DURATION_SECS=9223372036854775807", "out of range"},
        {"VERBOSE_LOG_LEVEL=high", "'high' is not a whole number"},
        {"PROFILE_WITH_STACK=on", "'on' is not true or false"},
        {"ACTIVITY_TYPES=cpu_op,kernal", "'kernal'"},
        {"ACTIVITY_TYPES=hpu_op", "records none of these"},
        {"ACTIVITIES_ENABLED=false", "nothing to capture"},
    };
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        char text[128];
        char message[1024];
        snprintf(text, sizeof text, "ACTIVITY_TYPES=kernel\r\n\r\n%s\n", cases[at][0]);
        struct sidetrace_request request = SIDETRACE_REQUEST();
        assert_int_equal(sidetrace_request_configure(&request, text, message, sizeof message),
                         -EINVAL);
        if (!text_starts(text_of(message), "line 3: ") || !strstr(message, cases[at][1]))
            fail_msg("%s", message);
        assert_request(&request, &SIDETRACE_REQUEST());
    }
}

static void the_request_overrides_the_text(void **state)
{
    (void)state;
    struct sidetrace_request own =
        SIDETRACE_REQUEST(.duration_ns = 1, .delay_ns = 2, .warmup_ns = 3, .output = "own.json",
                          .activities = SIDETRACE_CPU, .buffer_size = MIB);
    struct sidetrace_request request =
        filled(own, "ACTIVITIES_ITERATIONS=5\nPROFILE_START_ITERATION=9\nACTIVITY_TYPES=kernel\n"
                    "ACTIVITIES_WARMUP_ITERATIONS=2\nACTIVITIES_LOG_FILE=t.json\n"
                    "ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=5");
    assert_request(&request, &own);
    assert_string_equal(config.idle, "");
}

static void a_start_that_has_passed_is_rounded_up(void **state)
{
    (void)state;
    const char *text = "ACTIVITIES_ITERATIONS=5\nPROFILE_START_ITERATION=9\n"
                       "PROFILE_START_ITERATION_ROUNDUP=4";
    struct sidetrace_request request = filled(SIDETRACE_REQUEST(), text);
    config_catch_up(&config, &request, 8);
    assert_request(&request, &SIDETRACE_REQUEST(.steps = 5, .start_step = 9));
    config_catch_up(&config, &request, 9);
    assert_request(&request, &SIDETRACE_REQUEST(.steps = 5, .align = 4));
    request = filled(SIDETRACE_REQUEST(.start_step = 3), text);
    config_catch_up(&config, &request, 9);
    assert_int_equal(request.start_step, 3);
}

static void the_path_outlives_the_text(void **state)
{
    (void)state;
    char text[] = "ACTIVITIES_LOG_FILE=first.json";
    struct sidetrace_request first = SIDETRACE_REQUEST();
    assert_int_equal(sidetrace_request_configure(&first, text, NULL, 0), 0);
    COPY_STRING(text, "ACTIVITIES_LOG_FILE=other.json");
    assert_int_equal(sidetrace_request_configure(&SIDETRACE_REQUEST(), text, NULL, 0), 0);
    assert_string_equal(first.output, "first.json");
}

/* As PyTorch 2.14 and dynolog 0.6.0 exchange them on x86-64. */
static void datagrams_have_kinetos_bytes(void **state)
{
    (void)state;
    if (sizeof(size_t) != 8 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
        skip();
    unsigned char expected[84] = {0x2c,        [8] = 'r', 'e',         'q',  [40] = 2,    [44] = 7,
                                  [48] = 0x92, 0x10,      [56] = 0x14, 0x2b, [60] = 0x10, 0x2b,
                                  [64] = 0x03, 0x2b,      [68] = 0x48, 0x2a, [72] = 0x47, 0x2a,
                                  [76] = 0x92, 0x0d,      [80] = 0x91, 0x0d};
    struct registration registration = {4242, 7, {11028, 11024, 11011, 10824, 10823, 3474, 3473}};
    struct poll_datagram poll;
    struct text sent = datagram_poll(&poll, &registration, true);
    assert_int_equal(sent.length, sizeof expected);
    assert_memory_equal(sent.bytes, expected, sizeof expected);
    expected[40] = 0;
    assert_memory_equal(datagram_poll(&poll, &registration, false).bytes, expected,
                        sizeof expected);

    char reply[318] = {[8] = 'r', 'e', 'q'};
    struct text text;
    assert_int_equal(datagram_read_reply((struct text){reply, 40}, &text), 0);
    assert_int_equal(text.length, 0);
    reply[0] = 0x15;
    reply[1] = 0x01;
    snprintf(reply + 40, sizeof reply - 40, "%s",
             "\n    ACTIVITIES_LOG_FILE=/tmp/trace.json\nPROFILE_START_ITERATION=0\n"
             "PROFILE_START_ITERATION_ROUNDUP=1\nACTIVITIES_ITERATIONS=5\n"
             "PROFILE_REPORT_INPUT_SHAPES=false\nPROFILE_WITH_STACK=false\n"
             "PROFILE_WITH_FLOPS=false\nPROFILE_WITH_MODULES=false\n"
             "    REQUEST_TRACE_ID=5623352972293073820\n");
    assert_int_equal(datagram_read_reply((struct text){reply, 316}, &text), -EBADMSG);
    assert_int_equal(datagram_read_reply((struct text){reply, 317}, &text), 0);
    assert_means(text.bytes, SIDETRACE_REQUEST(.steps = 5, .align = 1, .output = "/tmp/trace.json"),
                 "REQUEST_TRACE_ID");
    assert_string_equal(config.trace_id, "5623352972293073820");
    char context[44] = {4, [8] = 'c', 't', 'x', 't', [40] = 1};
    assert_int_equal(datagram_read_reply((struct text){context, sizeof context}, &text), -EBADMSG);

    struct dynolog_socket dynolog_socket;
    assert_int_equal(dynolog_socket_init(&dynolog_socket, "", &(struct error){0}), 0);
    assert_int_equal(dynolog_socket.daemon.length, 11);
    assert_memory_equal(&dynolog_socket.daemon.name, "\1\0\0dynolog", 11);
}

/* Both paths are from the working directory. `expected` is NULL for a refusal. */
static void assert_placed(const char *requested, const char *expected)
{
    char log_file[PATH_MAX];
    char allowed[PATH_MAX];
    char path[PATH_MAX];
    char wanted[PATH_MAX];
    path_absolute(log_file, requested);
    path_absolute(allowed, "alias/");
    path_absolute(wanted, expected ? expected : "");
    int err = output_path_find(path, log_file, allowed, 7, &(struct error){0});
    assert_string_equal(err ? "refused" : path, expected ? wanted : "refused");
}

static void a_trace_gets_kinetos_name_inside_the_allowed_directory(void **state)
{
    (void)state;
    assert_false(mkdir("in", 0777) || mkdir("in/sub", 0777) || mkdir("inn", 0777) ||
                 symlink("in", "alias") || symlink("../inn", "in/away") ||
                 symlink("sub", "in/near"));
    assert_placed("in/a.json", "in/a_7.json");
    assert_placed("alias/a.pt.trace.json", "in/a_7.pt.trace.json");
    assert_placed("in/near/a.json.gz", "in/sub/a_7.json.gz");
    assert_placed("in/a", "in/a");
    const char *refused[] = {
        "inn/a.json", "in/../inn/a.json", "in/away/a.json", "in/missing/a.json", "in/sub", "in/",
        "in/."};
    for (size_t at = 0; at < COUNT_OF(refused); at++)
        assert_placed(refused[at], NULL);
    char path[PATH_MAX];
    assert_int_equal(output_path_find(path, "in/a.json", "in", 7, &(struct error){0}), -EACCES);
    if (geteuid() == 0 && chown("in/sub", 1, 1) == 0)
        assert_placed("in/sub/a.json", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_key_reaches_its_field),
        cmocka_unit_test(what_has_no_effect_is_named_once),
        cmocka_unit_test(spelling_makes_no_difference),
        cmocka_unit_test(a_bad_line_is_refused_by_its_number),
        cmocka_unit_test(the_request_overrides_the_text),
        cmocka_unit_test(a_start_that_has_passed_is_rounded_up),
        cmocka_unit_test(the_path_outlives_the_text),
        cmocka_unit_test(datagrams_have_kinetos_bytes),
        cmocka_unit_test(a_trace_gets_kinetos_name_inside_the_allowed_directory),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
