/* Visits every state that any order of events can bring a capture with two sources to. The search
 * ends when no event gives a new state, so it covers sequences of every length. */
#include "support.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/map.h"
#include "capture/lifecycle.h"

enum { SOURCES = 2, LONGEST_TIMEOUT = SOURCES };

/* What a source has been asked, kept apart from the lifecycle's own view. */
struct witness {
    enum source_call in_flight;
    bool is_prepared;
    bool is_started;
    bool is_overdue;
    unsigned calls[CALL_RELEASE + 1];
};

struct world {
    struct lifecycle lifecycle;
    struct witness sources[SOURCES];
    unsigned seals;
    unsigned reports;
    unsigned retirements;
    unsigned depth;
};

static void witness_call(struct witness *source, enum source_call call)
{
    assert_int_equal(source->in_flight, CALL_NONE);
    assert_int_equal(source->calls[CALL_RELEASE], 0);
    assert_int_equal(source->is_prepared, call != CALL_PREPARE);
    if (call == CALL_TOGGLE || call == CALL_STOP)
        assert_true(source->is_started && source->calls[CALL_STOP] == 0);
    if (call == CALL_FLUSH)
        assert_int_equal(source->calls[CALL_STOP], 1);
    if (call == CALL_RELEASE)
        assert_int_equal(source->calls[CALL_FLUSH], source->is_started);
    source->in_flight = call;
    if (call != CALL_TOGGLE)
        assert_int_equal(++source->calls[call], 1);
}

static void witness_seal(struct world *world)
{
    assert_int_equal(++world->seals, 1);
    for (const struct witness *source = world->sources; source < world->sources + SOURCES; source++)
        if (source->is_started && !source->is_overdue)
            assert_true(source->calls[CALL_RELEASE] == 1 && source->in_flight == CALL_NONE);
}

static void apply(struct world *world, struct lifecycle_event event)
{
    struct witness *subject = &world->sources[event.source];
    if (event.kind == LIFECYCLE_CALL_RETURNED) {
        subject->is_prepared |= subject->in_flight == CALL_PREPARE && !event.has_failed;
        subject->is_started |= subject->in_flight == CALL_START && !event.has_failed;
        subject->in_flight = CALL_NONE;
    }
    struct lifecycle_actions actions = lifecycle_step(&world->lifecycle, &event);
    for (const struct lifecycle_action *action = actions.items;
         action < actions.items + actions.count; action++) {
        assert_int_equal(world->retirements, 0);
        if (action->kind == ACTION_CALL)
            witness_call(&world->sources[action->source], action->call);
        else if (action->kind == ACTION_SET_ASIDE)
            world->sources[action->source].is_overdue = true;
        else if (action->kind == ACTION_ARM)
            assert_false(world->lifecycle.is_closed);
        else if (action->kind == ACTION_SEAL)
            witness_seal(world);
        else if (action->kind == ACTION_REPORT)
            assert_int_equal(++world->reports, world->seals);
        else
            assert_int_equal(++world->retirements, world->reports);
    }
}

/* From here, the capture is reported even if no call ever returns, and idle once all do. */
static void check_extension(struct world world)
{
    apply(&world, (struct lifecycle_event){.kind = LIFECYCLE_CLOSED});
    apply(&world, (struct lifecycle_event){.kind = LIFECYCLE_TICK, .now_ns = LONGEST_TIMEOUT});
    apply(&world, (struct lifecycle_event){.kind = LIFECYCLE_WRITTEN});
    assert_int_equal(world.reports, 1);
    for (unsigned index = 0; index < SOURCES; index++) {
        const struct witness *source = &world.sources[index];
        while (source->in_flight != CALL_NONE)
            apply(&world,
                  (struct lifecycle_event){.kind = LIFECYCLE_CALL_RETURNED, .source = index});
        assert_int_equal(source->calls[CALL_RELEASE], source->is_prepared);
        assert_int_equal(source->calls[CALL_STOP], source->is_started);
    }
    assert_int_equal(world.retirements, 1);
    assert_int_equal(lifecycle_deadline(&world.lifecycle), NEVER);
}

static void add_bits(uint64_t *key, unsigned value, int width)
{
    assert_true(value < 1U << width && *key >> (64 - width) == 0);
    *key = *key << width | value;
}

/* Exact, so that no two states are taken for one. Deadlines follow from the rest. */
static uint64_t key_of(const struct world *world)
{
    const struct lifecycle *lifecycle = &world->lifecycle;
    uint64_t key = 0;
    const bool flags[] = {lifecycle->is_due,     lifecycle->is_armed,   lifecycle->is_closed,
                          lifecycle->is_sealed,  lifecycle->is_written, lifecycle->is_reported,
                          lifecycle->is_retired, world->seals,          world->reports,
                          world->retirements};
    for (size_t at = 0; at < COUNT_OF(flags); at++)
        add_bits(&key, flags[at], 1);
    for (unsigned index = 0; index < SOURCES; index++) {
        const struct lifecycle_source *source = &lifecycle->sources[index];
        const struct witness *witness = &world->sources[index];
        add_bits(&key, source->state, 3);
        add_bits(&key, source->call, 3);
        add_bits(&key, witness->in_flight, 3);
        const bool own[] = {source->needs_toggle, source->has_failed,  source->is_set_aside,
                            witness->is_prepared, witness->is_started, witness->is_overdue};
        for (size_t at = 0; at < COUNT_OF(own); at++)
            add_bits(&key, own[at], 1);
        for (size_t call = 0; call < COUNT_OF(witness->calls); call++)
            add_bits(&key, witness->calls[call], 1);
    }
    return key;
}

/* Calls begin at time 0. Source N's deadline is N + 1, so that one can pass without the other. */
static size_t list_events(struct lifecycle_event *events)
{
    static const enum lifecycle_event_kind plain[] = {LIFECYCLE_DUE, LIFECYCLE_TOGGLED,
                                                      LIFECYCLE_CLOSED, LIFECYCLE_WRITTEN};
    size_t count = 0;
    for (; count < COUNT_OF(plain); count++)
        events[count] = (struct lifecycle_event){.kind = plain[count]};
    for (unsigned index = 0; index < SOURCES; index++) {
        events[count++] = (struct lifecycle_event){.kind = LIFECYCLE_SOURCE_ADDED,
                                                   .source = index,
                                                   .prepare_timeout_ns = index + 1,
                                                   .call_timeout_ns = index + 1};
        events[count++] = (struct lifecycle_event){.kind = LIFECYCLE_TICK, .now_ns = index + 1};
        for (int fails = 0; fails < 2; fails++)
            events[count++] = (struct lifecycle_event){
                .kind = LIFECYCLE_CALL_RETURNED, .source = index, .has_failed = fails};
    }
    return count;
}

static void every_order_of_events_stops_releases_and_reports_once(void **state)
{
    (void)state;
    struct lifecycle_event events[16];
    size_t event_count = list_events(events);
    ARRAY(struct world) worlds = {0};
    struct map seen = {0};
    assert_non_null(ARRAY_PUSH(&worlds));
    assert_true(map_put(&seen, key_of(worlds.items), 1));
    size_t stopped_both = 0;
    for (size_t at = 0; at < worlds.count; at++) {
        check_extension(worlds.items[at]);
        for (size_t choice = 0; choice < event_count; choice++) {
            struct world next = worlds.items[at];
            apply(&next, events[choice]);
            if (map_get(&seen, key_of(&next)) != 0)
                continue;
            next.depth++;
            stopped_both += next.sources[0].calls[CALL_STOP] && next.sources[1].calls[CALL_STOP];
            assert_true(map_put(&seen, key_of(&next), 1));
            assert_non_null(ARRAY_PUSH(&worlds));
            worlds.items[worlds.count - 1] = next;
        }
    }
    assert_true(stopped_both > 0);
    print_message("%zu states, the deepest after %u events\n", worlds.count,
                  worlds.items[worlds.count - 1].depth);
    free(worlds.items);
    map_free(&seen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_order_of_events_stops_releases_and_reports_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
