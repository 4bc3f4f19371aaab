/* The schedule, with time and steps made up. */
#include "support.h"

#include "capture/schedule.h"
#include "runtime/steps.h"

#define BEGINNING (1000 * SECOND)

/* A job at step 10 whose steps take `step_ns`, with sources that start as soon as they are due. */
struct simulation {
    struct schedule schedule;
    int64_t due_ns;
    int64_t opened_step;
    int64_t wakes;
};

static struct simulation simulate(struct sidetrace_request request, int64_t step_ns)
{
    struct simulation run = {0};
    bool steps = step_ns != NEVER;
    struct moment moment = {.now_ns = BEGINNING,
                            .step = steps ? 10 : 0,
                            .step_ns = steps ? step_ns : 0,
                            .has_stepped = steps};
    int64_t next_step_ns = steps ? BEGINNING + step_ns : NEVER;
    schedule_init(&run.schedule, &request, &moment, BEGINNING);
    while (run.schedule.phase != WINDOW_CLOSED && moment.now_ns != NEVER) {
        schedule_advance(&run.schedule, &moment);
        moment.at_boundary = false;
        if (run.schedule.is_due && !run.schedule.is_ready) {
            run.due_ns = moment.now_ns - BEGINNING;
            schedule_set_ready(&run.schedule, true, moment.now_ns);
            continue;
        }
        if (run.schedule.phase == WINDOW_OPEN && run.opened_step == 0)
            run.opened_step = moment.step;
        int64_t deadline_ns = schedule_deadline(&run.schedule, &moment);
        assert_true(deadline_ns > moment.now_ns);
        run.wakes += deadline_ns < next_step_ns;
        moment.now_ns = MIN(deadline_ns, next_step_ns);
        if (steps && moment.now_ns == next_step_ns) {
            moment.previous = moment.step++;
            moment.at_boundary = true;
            next_step_ns += step_ns;
        }
    }
    return run;
}

static int64_t entered(const struct simulation *run, enum window_phase phase)
{
    return run->schedule.entered_ns[phase] - BEGINNING;
}

static void sources_start_only_shortly_before_a_distant_window(void **state)
{
    (void)state;
    struct simulation run =
        simulate(SIDETRACE_REQUEST(.start_step = 10010, .steps = 2), 10 * MILLISECOND);
    assert_int_equal(run.due_ns, 99 * SECOND);
    assert_int_equal(run.opened_step, 10010);
    assert_int_equal(run.wakes, 0);

    run = simulate(SIDETRACE_REQUEST(.align = 100, .steps = 1), 10 * SECOND);
    assert_int_equal(run.due_ns, 860 * SECOND);
    assert_int_equal(run.opened_step, 100);
    assert_int_equal(run.schedule.end, END_REACHED);
}

static void the_warmup_comes_before_the_requested_start(void **state)
{
    (void)state;
    struct simulation run = simulate(
        SIDETRACE_REQUEST(.delay_ns = 60 * SECOND, .warmup_ns = 5 * SECOND, .duration_ns = SECOND),
        NEVER);
    assert_int_equal(run.due_ns, 54 * SECOND);
    assert_int_equal(entered(&run, WINDOW_WARMING), 55 * SECOND);
    assert_int_equal(entered(&run, WINDOW_OPEN), 60 * SECOND);
    assert_int_equal(entered(&run, WINDOW_CLOSED), 61 * SECOND);

    run = simulate(SIDETRACE_REQUEST(.start_at_ns = BEGINNING + SECOND, .warmup_ns = 5 * SECOND,
                                     .duration_ns = SECOND),
                   NEVER);
    assert_int_equal(entered(&run, WINDOW_OPEN), SECOND);

    run =
        simulate(SIDETRACE_REQUEST(.start_step = 110, .warmup_ns = 5 * SECOND, .steps = 1), SECOND);
    assert_in_range(entered(&run, WINDOW_OPEN) - entered(&run, WINDOW_WARMING), 5 * SECOND,
                    6 * SECOND);
}

static void timeout_for_a_step_follows_the_job(void **state)
{
    (void)state;
    struct simulation run = simulate(SIDETRACE_REQUEST(.steps = 3), NEVER);
    assert_int_equal(run.schedule.end, END_NO_STEPS);
    assert_int_equal(entered(&run, WINDOW_CLOSED), 30 * SECOND);

    run = simulate(SIDETRACE_REQUEST(.steps = 3, .duration_ns = 7 * SECOND), NEVER);
    assert_int_equal(entered(&run, WINDOW_CLOSED), 7 * SECOND);

    assert_int_equal(simulate(SIDETRACE_REQUEST(.steps = 3), 600 * SECOND).schedule.end,
                     END_REACHED);
    assert_int_equal(simulate(SIDETRACE_REQUEST(.start_step = 5), NEVER).schedule.phase,
                     WINDOW_WAITING);
}

static void one_short_step_is_not_a_new_pace(void **state)
{
    (void)state;
    static struct step_counter steps;
    int64_t now_ns = SECOND;
    for (int step = 0; step < 10; step++)
        steps_advance(&steps, -1, now_ns += 50 * MILLISECOND);
    steps_advance(&steps, -1, now_ns += MILLISECOND);
    assert_in_range(steps.recent_ns, 25 * MILLISECOND, 50 * MILLISECOND);
    steps_advance(&steps, -1, now_ns + MILLISECOND);
    assert_int_equal(steps.recent_ns, MILLISECOND);
}

static void numbers_match_ranks_after_one_repeat_but_not_after_a_restart(void **state)
{
    (void)state;
    static struct step_counter steps;
    const int64_t numbers[] = {7, 8, 9, 9, 10, 11};
    for (size_t at = 0; at < COUNT_OF(numbers); at++)
        steps_advance(&steps, numbers[at], (int64_t)(at + 1) * SECOND);
    assert_true(steps_position(&steps).is_consecutive);
    steps_advance(&steps, 0, 60 * SECOND);
    assert_false(steps_position(&steps).is_consecutive);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sources_start_only_shortly_before_a_distant_window),
        cmocka_unit_test(the_warmup_comes_before_the_requested_start),
        cmocka_unit_test(timeout_for_a_step_follows_the_job),
        cmocka_unit_test(one_short_step_is_not_a_new_pace),
        cmocka_unit_test(numbers_match_ranks_after_one_repeat_but_not_after_a_restart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
