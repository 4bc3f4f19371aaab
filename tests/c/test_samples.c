/* The parts of the sampler that need no Python: line tables, the pace, and walks of a fake. */
#include "support.h"

#include <stdlib.h>

#include "fake_python.h"
#include "stacks/line_table.h"
#include "stacks/pace.h"
#include "stacks/walker.h"

static void a_table_of_3_10_gives_each_instruction_its_line(void **state)
{
    (void)state;
    /* Pairs of bytes covered and change of line; the third has none, and 200 lines take two. */
    struct text table = TEXT("\x04\x01\x02\xff\x02\x80\x00\x7f\x04\x49");
    const int64_t lines[] = {11, 11, 10, 10, 210, 210, 210};
    for (size_t at = 0; at < COUNT_OF(lines); at++)
        assert_int_equal(line_in_3_10_table(table, 10, (int64_t)at), lines[at]);
    assert_int_equal(line_in_3_10_table(table, 10, -1), 10);
    assert_int_equal(line_in_3_10_table(TEXT("\x04"), 10, 5), 10);
}

static void a_location_table_gives_each_instruction_its_line(void **state)
{
    (void)state;
    struct text table = TEXT("\x80\x00"     /* the short form */
                             "\xd9\x04\x08" /* two instructions, a line on */
                             "\xe0\x04\x08" /* two lines on */
                             "\xf8"         /* no line */
                             "\xe8\x05"     /* no columns, two lines back */
                             "\xf0\x50\x06\x00\x01\x01" /* the long form, 200 lines on */);
    const int64_t lines[] = {10, 11, 11, 13, 13, 11, 211, 211};
    for (size_t at = 0; at < COUNT_OF(lines); at++)
        assert_int_equal(line_in_location_table(table, 10, (int64_t)at), lines[at]);
    assert_int_equal(line_in_location_table(table, 10, -1), 10);
    assert_int_equal(line_in_location_table(TEXT("\xe8"), 10, 5), 10);
    assert_int_equal(line_in_location_table(TEXT(""), 10, 5), 10);
}

/* In ten seconds, at 1,000 Hz and with 5% of a CPU. */
static int64_t rounds_that_cost(int64_t cost_ns)
{
    struct pace pace = {.interval_ns = MILLISECOND, .max_share = 0.05};
    int64_t rounds = 0;
    for (int64_t now_ns = SECOND; now_ns < 11 * SECOND;) {
        int64_t next_ns = pace_next_ns(&pace, now_ns + cost_ns, ++rounds * cost_ns);
        assert_true(next_ns - now_ns >= 3 * MILLISECOND / 4);
        now_ns = next_ns;
    }
    return rounds;
}

static void cheap_rounds_come_at_the_rate_and_dear_ones_at_the_limit(void **state)
{
    (void)state;
    assert_in_range(rounds_that_cost(10 * MICROSECOND), 9900, 10100);
    assert_in_range(rounds_that_cost(45 * MICROSECOND), 9900, 10100);
    assert_in_range(rounds_that_cost(200 * MICROSECOND), 2450, 2510);
    assert_in_range(rounds_that_cost(10 * MILLISECOND), 48, 52);
}

static void missed_rounds_are_not_made_up_for(void **state)
{
    (void)state;
    struct pace pace = {.interval_ns = MILLISECOND, .max_share = 0.05};
    pace_next_ns(&pace, SECOND, 0);
    int64_t now_ns = 2 * SECOND;
    for (int round = 0; round < 100; round++)
        now_ns = pace_next_ns(&pace, now_ns, 0);
    assert_true(now_ns > 2 * SECOND + 75 * MILLISECOND);
}

static struct walk {
    _Alignas(4096) struct fake_python python;
    struct python_layout layout;
    struct walker walker;
    struct python_thread thread;
    struct python_stack stack;
    int64_t now_ns;
} walk;

static int make_python(void **style)
{
    memset(&walk, 0, sizeof walk);
    walk.layout = fake_python_make(&walk.python, *(enum fake_style *)*style);
    walk.walker.layout = &walk.layout;
    walk.thread.state = walk.thread.pthread = walk.python.first_thread;
    return 0;
}

static int free_walker(void **state)
{
    (void)state;
    python_thread_free(&walk.thread);
    walker_free(&walk.walker);
    return 0;
}

static bool read_stack(void)
{
    return walker_read_stack(&walk.walker, &walk.thread, &walk.stack, walk.now_ns += 10 * SECOND);
}

static void assert_frame(size_t depth, const char *function, int64_t line)
{
    struct code_place place = python_frame_place(&walk.stack.frames[depth]);
    assert_true(text_is(place.function, function));
    assert_int_equal(place.line, line);
}

static void a_sound_stack_is_read_and_follows_changes(void **state)
{
    (void)state;
    assert_true(read_stack());
    assert_int_equal(walk.stack.count, FAKE_DEPTH);
    assert_frame(0, "f0", 11);
    assert_frame(3, "\xf0\x9f\x99\x82", 41);
    walk.python.names[1].ascii[0] = 'g'; /* another code object, with the same header */
    fake_python_set_depth(&walk.python, FAKE_FRAMES);
    assert_true(read_stack());
    assert_int_equal(walk.stack.count, MAX_FRAMES);
    assert_frame(1, "g1", 21);
    assert_frame(159, LEFT_OUT_FUNCTION, 0);
}

static void a_stack_that_does_not_hold_together_is_refused(void **state)
{
    (void)state;
    struct fake_frame *frame = &walk.python.frames[1];
    const struct fake_frame sound = *frame;
    const uintptr_t callers[] = {(uintptr_t)&frame[1], UINTPTR_MAX - 7, sound.previous + 1, 8};
    for (size_t at = 0; at < COUNT_OF(callers); at++) {
        frame->previous = callers[at];
        assert_false(read_stack());
    }
    /* It has returned, and lost its caller. */
    *frame = (struct fake_frame){0, sound.code, sound.instruction, .owner = 1, .state = 1};
    assert_false(read_stack());
    *frame = sound;
    frame->code = (uintptr_t)&walk.python.file;
    assert_false(read_stack());
    *frame = sound;
    assert_true(read_stack());
}

static bool frees_code_once_seen(const void *header, enum python_type type)
{
    walk.python.codes[0].type = 0;
    return fake_python_is_object(header, type);
}

static void code_that_is_freed_while_it_is_read_is_refused(void **state)
{
    (void)state;
    size_t *lengths[] = {&walk.python.names[1].length, &walk.python.file.length,
                         &walk.python.line_table.length};
    for (size_t at = 0; at < COUNT_OF(lengths); at++) {
        size_t sound = *lengths[at];
        *lengths[at] = FAKE_FREED;
        assert_false(read_stack());
        *lengths[at] = sound;
    }
    assert_true(read_stack());
    walk.layout.is_object = frees_code_once_seen;
    assert_false(read_stack());
}

#define IN_STYLE(test, style)                                                \
    cmocka_unit_test_prestate_setup_teardown(test, make_python, free_walker, \
                                             &(enum fake_style){style})
#define IN_EACH_STYLE(test) \
    IN_STYLE(test, STYLE_3_10), IN_STYLE(test, STYLE_3_11), IN_STYLE(test, STYLE_3_14_FREE_THREADED)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_of_3_10_gives_each_instruction_its_line),
        cmocka_unit_test(a_location_table_gives_each_instruction_its_line),
        cmocka_unit_test(cheap_rounds_come_at_the_rate_and_dear_ones_at_the_limit),
        cmocka_unit_test(missed_rounds_are_not_made_up_for),
        IN_EACH_STYLE(a_sound_stack_is_read_and_follows_changes),
        IN_EACH_STYLE(a_stack_that_does_not_hold_together_is_refused),
        IN_EACH_STYLE(code_that_is_freed_while_it_is_read_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
