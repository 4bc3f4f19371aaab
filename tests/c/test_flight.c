/* The flight recorder among real threads, for the sanitizers. */
#include "support.h"

#include <pthread.h>
#include <stdatomic.h>

#include "flight/segments.h"
#include "flight/triggers.h"

static _Atomic bool must_end;
static _Atomic int64_t rounds;

static void *write_spans(void *steps)
{
    sidetrace_name outer = sidetrace_intern("outer");
    sidetrace_name inner = sidetrace_intern("inner");
    while (!atomic_load(&must_end)) {
        sidetrace_span span = sidetrace_begin(outer);
        for (int count = 0; count < 200; count++)
            sidetrace_end(sidetrace_begin(inner));
        sidetrace_end(span);
        if (steps)
            sidetrace_step();
        atomic_fetch_add(&rounds, 1);
        yield_briefly();
    }
    return NULL;
}

static void snapshots_and_captures_race_with_writers(void **state)
{
    struct sidetrace_flight flight = {.size = sizeof flight, .ring_size = 2 * MIB};
    assert_int_equal(sidetrace_start_flight(&flight, NULL, 0), 0);
    pthread_t threads[3];
    for (size_t at = 0; at < COUNT_OF(threads); at++)
        assert_int_equal(
            pthread_create(&threads[at], NULL, write_spans, at == 0 ? (void *)state : NULL), 0);
    struct sidetrace_report past;
    for (int round = 0; round < 12; round++) {
        int64_t enough = atomic_load(&rounds) + 150;
        WAIT_UNTIL(atomic_load(&rounds) >= enough);
        sidetrace_capture *present =
            start_capture(&SIDETRACE_REQUEST(.steps = 2, .output = "now.sidetrace"));
        past = final_report(start_capture(
            &SIDETRACE_REQUEST(.last_ns = 3600 * SECOND, .output = "past.sidetrace")));
        struct census census = take_census(past.output, NULL);
        assert_true(census.events > 1000);
        assert_int_equal(census.events, past.events);
        assert_true(census.unfinished <= 2 * (int64_t)COUNT_OF(threads));
        assert_int_equal(final_report(present).outcome, SIDETRACE_OUTCOME_COMPLETE);
        assert_true(segments_find_places(&(struct thread_places){0}));
    }
    atomic_store(&must_end, true);
    for (size_t at = 0; at < COUNT_OF(threads); at++)
        pthread_join(threads[at], NULL);
    sidetrace_stop_flight();
    assert_string_equal(past.reason, "ring_short"); /* so chunks were evicted meanwhile */
    assert_false(sidetrace_is_recording(SIDETRACE_ALL));
}

static bool saves_after(struct triggers *triggers, int64_t number, int64_t duration_ms)
{
    struct step_status steps = {.moment = {.now_ns = number * SECOND, .index = number + 1}};
    triggers_add_step(triggers, (struct timed_step){number, 0, duration_ms * MILLISECOND, 0},
                      steps.moment.now_ns);
    return triggers_next(triggers, &steps, true, &(struct trigger){0});
}

static void the_median_follows_a_new_pace_and_the_cooldown_ends(void **state)
{
    (void)state;
    struct triggers triggers = {.options = {.slow_step_factor = 3, .cooldown_ns = 30 * SECOND}};
    int64_t number = 1;
    for (; number < 200; number++)
        assert_false(saves_after(&triggers, number, number < 4 ? 9000 : number % 2 ? 100 : 290));
    for (; number < 400; number++)
        assert_false(saves_after(&triggers, number, 100));
    for (; number < 600; number++)
        assert_int_equal(saves_after(&triggers, number, 300), number == 400 || number == 430);
}

/* `began_s` is when the present step began, or 0 before the first boundary. */
static struct step_status status_at(int64_t now_s, int64_t began_s)
{
    return (struct step_status){.moment = {.now_ns = now_s * SECOND, .has_stepped = began_s != 0},
                                .began_ns = began_s * SECOND};
}

static bool fires(struct triggers *triggers, int64_t now_s, int64_t began_s)
{
    struct step_status steps = status_at(now_s, began_s);
    return triggers_next(triggers, &steps, false, &(struct trigger){0});
}

static bool follows(struct triggers *triggers, int64_t now_s, int64_t began_s)
{
    struct step_status steps = status_at(now_s, began_s);
    return triggers_hear(triggers, &(struct trigger){.reason.trigger = "hang"}, &steps);
}

static void each_hang_is_saved_once(void **state)
{
    (void)state;
    struct triggers triggers = {.options = {.hang_ns = 4 * SECOND, .cooldown_ns = 3600 * SECOND}};
    assert_false(fires(&triggers, 100, 0));
    assert_false(fires(&triggers, 103, 100));
    assert_true(fires(&triggers, 104, 100));
    assert_false(fires(&triggers, 120, 100));
    assert_false(follows(&triggers, 120, 100)); /* a late echo */
    assert_true(fires(&triggers, 124, 120));
    assert_true(follows(&triggers, 128, 125)); /* the next, which another rank saw first */
    assert_false(fires(&triggers, 129, 125));
    assert_true(follows(&triggers, 140, 140)); /* two others hang, and this one steps on */
    assert_false(follows(&triggers, 141, 141));
    struct step_status later = status_at(150, 149);
    struct trigger delayed = {.reason.trigger = "hang", .age_ns = 10 * SECOND};
    assert_false(triggers_hear(&triggers, &delayed, &later));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_median_follows_a_new_pace_and_the_cooldown_ends),
        cmocka_unit_test(each_hang_is_saved_once),
        cmocka_unit_test(snapshots_and_captures_race_with_writers),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
