/* A worker's history gives back what it was given, and forgets the oldest. */
#include "support.h"

#include "stacks/sample_log.h"

enum { SAMPLES = 100000, THREADS = 40, DEPTH = 60 };

static int64_t line_of(int64_t number, size_t depth)
{
    return depth + 3 < DEPTH ? number % THREADS : number;
}

static void add(struct sample_log *log, int64_t number)
{
    struct sidetrace_arg fields[SAMPLE_FIELDS] = {[SAMPLE_START_NS] = record_field(number),
                                                  [SAMPLE_END_NS] = record_field(number + 1),
                                                  [SAMPLE_TID] = record_field(number % THREADS),
                                                  [SAMPLE_COUNT] = record_field(1)};
    struct sidetrace_arg frames[DEPTH + 1];
    for (size_t depth = 0; depth < DEPTH; depth++)
        frames[depth] = (struct sidetrace_arg){7, SIDETRACE_ARG_INT, {line_of(number, depth)}, 0};
    frames[DEPTH] = (struct sidetrace_arg){8, SIDETRACE_ARG_TEXT, {.text = "f\nfile.py\n3"}, 11};
    sample_log_add(log, &(struct record_draft){.name = TEXT("a thread with a long name"),
                                               .fields = fields,
                                               .args = frames,
                                               .arg_count = DEPTH + 1});
}

/* Returns how many there are, which must follow each other and end at `last`. */
static int64_t check(const struct sample_log *log, int64_t from, int64_t last)
{
    struct buffer slots = {0};
    sample_log_read(log, from, last + 1, &slots);
    const struct slot *head = (const struct slot *)slots.bytes;
    const struct slot *end = (const struct slot *)(slots.bytes + slots.length);
    int64_t first = (int64_t)slot_first_arg(head)[SAMPLE_START_NS].value;
    int64_t number = first;
    for (; head < end; head += 1 + head->following, number++) {
        const struct slot *frames = slot_first_arg(head) + SAMPLE_FIELDS;
        assert_memory_equal(head + 2, "a thread with a long name", head[1].value);
        assert_int_equal(slot_first_arg(head)[SAMPLE_START_NS].value, number);
        for (size_t depth = 0; depth < DEPTH; depth++)
            assert_int_equal(frames[depth].value, line_of(number, depth));
        assert_memory_equal(frames + DEPTH + 1, "f\nfile.py\n3", 11);
        assert_ptr_equal(slot_after_arg(frames + DEPTH), head + 1 + head->following);
    }
    assert_int_equal(number, last + 1);
    buffer_free(&slots);
    return number - first;
}

static void the_newest_are_kept_in_bounded_memory(void **state)
{
    (void)state;
    struct sample_log log = {0};
    for (int64_t number = 0; number < SAMPLES; number++)
        add(&log, number);
    assert_in_range(check(&log, 0, SAMPLES - 1), 500, SAMPLES / 2);
    assert_int_equal(check(&log, SAMPLES - 30, SAMPLES - 11), 20);
    size_t size = 0;
    for (size_t at = 0; at < LOG_BLOCKS; at++)
        size += log.blocks[at].capacity;
    assert_true(size <= MIB + 8 * KIB);
    sample_log_free(&log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_newest_are_kept_in_bounded_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
