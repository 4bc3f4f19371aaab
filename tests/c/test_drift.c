/* When steps count as slower for good, and a rank as late. */
#include "monitor/drift.h"
#include "support.h"

#define STEP_NS (30 * MILLISECOND)

struct outcome {
    int slowdowns;
    struct slowdown last;
};

/* Each step varies by up to 10%, and one in 50 takes five times as long. */
static struct outcome run(int64_t steps, void (*change)(struct step_record *step))
{
    struct drift drift = {0};
    struct outcome outcome = {0};
    for (int64_t number = 0; number < steps; number++) {
        uint64_t random = hash_add(7, number);
        struct step_record step = {number,
                                   .duration_ns = STEP_NS + (int64_t)(random % (STEP_NS / 10))};
        step.duration_ns *= (random >> 40) % 50 == 0 ? 5 : 1;
        change(&step);
        struct slowdown slowdown;
        if (drift_add(&drift, &step, 0.1, &slowdown) == DRIFT_SLOWER) {
            outcome.slowdowns++;
            outcome.last = slowdown;
        }
    }
    return outcome;
}

static void pass_by(struct step_record *step)
{
    int64_t place = step->number % 1000;
    step->was_captured = place >= 200 && place < 400;
    step->parts_ns[STEP_EXCUSED] = place >= 500 && place < 700 ? STEP_NS : 0;
    bool is_burst = place >= 800 && place < 860;
    step->duration_ns += step->parts_ns[STEP_EXCUSED] + (step->was_captured || is_burst) * STEP_NS;
}

static void bursts_captures_and_evaluations_trigger_nothing(void **state)
{
    (void)state;
    assert_int_equal(run(20000, pass_by).slowdowns, 0);
}

static void slow_down(struct step_record *step)
{
    step->duration_ns += step->number >= 10010 ? step->duration_ns * 15 / 100 : 0;
}

static void a_lasting_slowdown_is_told_once_within_200_steps(void **state)
{
    (void)state;
    struct outcome outcome = run(20000, slow_down);
    assert_int_equal(outcome.slowdowns, 1);
    assert_true(outcome.last.noticed_step > 10010 && outcome.last.noticed_step < 10210);
    assert_true(outcome.last.since_step >= 10000 && outcome.last.since_step <= 10025);
}

static void evaluate_in_quick_steps(struct step_record *step)
{
    step->duration_ns /= step->number % 1000 >= 300 ? 10 : 1;
}

static void slow_down_gradually(struct step_record *step)
{
    step->duration_ns += step->duration_ns * step->number / 100000;
}

static void warm_up_then_slow_down(struct step_record *step)
{
    step->duration_ns *= step->number < 150 ? 2 : 1;
    slow_down(step);
}

static void the_usual_time_follows_only_a_lasting_gain(void **state)
{
    (void)state;
    assert_int_equal(run(20000, evaluate_in_quick_steps).slowdowns, 0);
    assert_int_equal(run(20000, slow_down_gradually).slowdowns, 1);
    assert_int_equal(run(20000, warm_up_then_slow_down).slowdowns, 1);
}

static int count_late(const int64_t waits_ms[3], int64_t *rank)
{
    struct drift drifts[3];
    struct rank_drift ranks[3];
    struct lateness_watch watch = {0};
    int count = 0;
    for (int at = 0; at < 3; at++) {
        drifts[at] =
            (struct drift){.step_ns = STEP_NS, .collective_ns = waits_ms[at] * MILLISECOND};
        ranks[at] = (struct rank_drift){10 + at, &drifts[at]};
    }
    for (int block = 0; block < 100; block++)
        count += lateness_watch_add(&watch, ranks, 3, 0.1) > 0;
    *rank = watch.rank;
    return count;
}

static void only_a_rank_that_all_others_wait_for_is_late(void **state)
{
    (void)state;
    int64_t rank;
    assert_int_equal(count_late((int64_t[]){9, 1, 8}, &rank), 1);
    assert_int_equal(rank, 11);
    assert_int_equal(count_late((int64_t[]){9, 8, 8}, &rank), 0);
    assert_int_equal(count_late((int64_t[]){1, 9, 2}, &rank), 0);
    assert_int_equal(count_late((int64_t[]){9, 0, 9}, &rank), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bursts_captures_and_evaluations_trigger_nothing),
        cmocka_unit_test(a_lasting_slowdown_is_told_once_within_200_steps),
        cmocka_unit_test(the_usual_time_follows_only_a_lasting_gain),
        cmocka_unit_test(only_a_rank_that_all_others_wait_for_is_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
