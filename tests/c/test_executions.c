/* Which runs of torch_xla's XLA, which has no run ids, belong to a window of whole steps. */
#include "support.h"

#include "model/xla.h"
#include "xspace/executions.h"

enum { PROGRAM = 1, CLIENT, POOL };

#define LAUNCH "ScheduleSyncTensorsGraph"
#define WAIT "ThunkExecutor::Execute (wait for completion)"
#define OPERATION "dot.1"

struct span {
    int64_t row;
    const char *name;
    int64_t start_ns;
    int64_t end_ns;
};

/* The window is from 1000 to 2000. */
static struct work_window chosen(const struct span *spans, size_t count)
{
    struct work_window window = {1000, 2000, .has_whole_steps = true};
    struct executions executions = {0};
    const struct trace_arg arg = {text_of(HLO_OP_KEY), SIDETRACE_ARG_TEXT,
                                  .text = text_of(OPERATION)};
    for (const struct span *span = spans; span < spans + count; span++) {
        bool is_operation = strcmp(span->name, OPERATION) == 0;
        struct trace_event event = {
            .category = text_of(is_operation ? XLA_OP_CATEGORY : XLA_RUNTIME_CATEGORY),
            .name = text_of(span->name),
            .tid = span->row,
            .start_ns = span->start_ns,
            .duration_ns = span->end_ns - span->start_ns,
            .args = &arg,
            .arg_count = is_operation,
        };
        assert_int_equal(executions_add(&executions, &window, &event), 0);
    }
    assert_int_equal(executions_choose(&executions, &window), 0);
    executions_free(&executions);
    return window;
}

static void a_run_that_begins_after_the_window_is_kept(void **state)
{
    (void)state;
    const struct span spans[] = {{PROGRAM, LAUNCH, 1990, 1995},
                                 {CLIENT, OPERATION, 2100, 2200},
                                 {CLIENT, WAIT, 2200, 2500},
                                 {POOL, OPERATION, 2300, 2400}};
    struct work_window window = chosen(spans, COUNT_OF(spans));
    assert_in_range(window.open_ns, 1000, 2100);
    assert_int_equal(window.close_ns, 2500);
}

static void the_rest_of_a_run_from_before_the_session_is_left_out(void **state)
{
    (void)state;
    const struct span spans[] = {{PROGRAM, LAUNCH, 1100, 1105},
                                 {POOL, OPERATION, 1010, 1200},
                                 {POOL, OPERATION, 1500, 1600},
                                 {CLIENT, OPERATION, 1300, 1400},
                                 {CLIENT, WAIT, 1400, 1700}};
    struct work_window window = chosen(spans, COUNT_OF(spans));
    assert_int_equal(window.open_ns, 1300);
    assert_int_equal(window.close_ns, 1700);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_that_begins_after_the_window_is_kept),
        cmocka_unit_test(the_rest_of_a_run_from_before_the_session_is_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
