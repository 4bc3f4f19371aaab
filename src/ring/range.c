#include "ring/range.h"

#include <stdlib.h>

#include "model/report.h"

struct ended_step {
    uint64_t began_ticks;
    uint64_t ticks;
    int64_t index;
};

typedef ARRAY(struct ended_step) step_list;

static double measure_ns_per_tick(const struct ring_header *header)
{
    uint64_t oldest = header->pair_count - MIN(header->pair_count, RING_CLOCK_PAIRS);
    struct clock_pair then = header->pairs[oldest % RING_CLOCK_PAIRS];
    struct clock_pair now = clock_pair_now();
    return (double)MAX(now.monotonic_ns - then.monotonic_ns, 1) /
           (double)MAX(now.ticks - then.ticks, 1);
}

static uint64_t ticks_ago(const struct range *range, int64_t time_ns)
{
    double ticks = (double)MAX(time_ns, 0) / range->ns_per_tick;
    return ticks < (double)range->now.ticks ? range->now.ticks - (uint64_t)ticks : 0;
}

static int newest_first(const void *left, const void *right)
{
    uint64_t one = ((const struct ended_step *)left)->ticks;
    uint64_t other = ((const struct ended_step *)right)->ticks;
    return (one < other) - (one > other);
}

static void list_steps(const chunk_list *chunks, uint64_t until_ticks, step_list *steps)
{
    for (const struct held_chunk *held = chunks->items; held < chunks->items + chunks->count;
         held++) {
        for (const struct slot *head = held->first; head < held->end;
             head = next_record(head, held->end)) {
            const struct slot *fields = head->kind == RECORD_STEP ? slot_first_arg(head) : NULL;
            struct ended_step *step = fields && head->value <= until_ticks &&
                                              (fields[STEP_FLAGS].value & STEP_ENDED_INSIDE)
                                          ? ARRAY_PUSH(steps)
                                          : NULL;
            if (step)
                *step = (struct ended_step){fields[STEP_ENDED_BEGAN_TICKS].value, head->value,
                                            (int64_t)fields[STEP_INDEX].value};
        }
    }
    if (steps->count > 0)
        qsort(steps->items, steps->count, sizeof *steps->items, newest_first);
}

/* False if the ring has none of them. */
static bool choose_steps(struct range *range, const step_list *steps, const struct look *look)
{
    bool is_numbered = look->last_index != SIDETRACE_UNSET;
    size_t newest = 0;
    while (is_numbered && newest < steps->count && steps->items[newest].index > look->last_index)
        newest++;
    if (newest == steps->count)
        return false;
    /* A rank that is behind shows where it is. */
    int64_t missing = is_numbered ? look->last_index - steps->items[newest].index : 0;
    if (missing == 0)
        range->until_ticks = steps->items[newest].ticks;
    uint64_t wanted = (uint64_t)MAX(look->last_steps - missing, 1);
    size_t found = MIN(wanted, steps->count - newest);
    range->from_ticks = steps->items[newest + found - 1].began_ticks;
    if (found < wanted)
        range->shortfall = SHORT_OF_RING;
    return true;
}

static uint64_t oldest_ticks(const chunk_list *chunks, uint64_t oldest)
{
    for (size_t at = 0; at < chunks->count; at++)
        if (!chunks->items[at].chunk->thread.is_sink)
            oldest = MIN(oldest, chunks->items[at].first->value);
    return oldest;
}

static uint64_t overlap(const struct range *range, struct ring_gap gap)
{
    uint64_t from = MAX(range->from_ticks, gap.from_ticks);
    return MAX(MIN(range->until_ticks, gap.until_ticks), from) - from;
}

static void find_omissions(struct range *range, const struct ring_header *header)
{
    for (size_t at = 0; at < MIN(header->gap_count, RING_GAPS); at++)
        range->gap_ticks += overlap(range, header->gaps[at]);
    if (header->open_gap_ticks != 0)
        range->gap_ticks += overlap(range, (struct ring_gap){header->open_gap_ticks, UINT64_MAX});
    range->lacks_workers = header->workers_ticks > range->from_ticks;
}

struct range range_find(const struct ring *ring, const chunk_list *chunks, const struct look *look)
{
    const struct ring_header *header = ring->header;
    struct range range = {.until_ticks = look->now.ticks,
                          .now = look->now,
                          .ns_per_tick = measure_ns_per_tick(header)};
    uint64_t lost_ticks = header->lost_ticks;
    if (header->is_off || atomic_load(&ring->pool->dryness) != POOL_NOT_DRY)
        lost_ticks = look->now.ticks;
    if (header->lost_sink_ns != 0)
        lost_ticks =
            MAX(lost_ticks, ticks_ago(&range, look->now.monotonic_ns - header->lost_sink_ns));
    range.reach_ns =
        MAX(look->now.monotonic_ns - range_ns_of(&range, MAX(lost_ticks, header->began_ticks)), 0);
    step_list steps = {0};
    if (look->last_steps > 0)
        list_steps(chunks, range.until_ticks, &steps);
    bool has_steps = look->last_steps > 0 && choose_steps(&range, &steps, look);
    free(steps.items);
    if (look->last_ns > 0)
        range.from_ticks = ticks_ago(&range, look->last_ns);

    /* A recorder that is younger than the request has lost nothing. */
    if (look->last_steps > 0 && !has_steps)
        range.shortfall = SHORT_OF_STEPS;
    else if (lost_ticks == 0)
        range.shortfall = SHORT_OF_NOTHING;
    else if ((has_steps || look->last_ns > 0) && range.from_ticks < lost_ticks)
        range.shortfall = SHORT_OF_RING;
    uint64_t earliest = lost_ticks == 0 ? header->began_ticks : oldest_ticks(chunks, lost_ticks);
    range.from_ticks = MIN(MAX(range.from_ticks, earliest), range.until_ticks);
    find_omissions(&range, header);
    return range;
}

void range_add_facts(const struct range *range, struct report_facts *facts,
                     struct sidetrace_report *report)
{
    enum sidetrace_stage stage = SIDETRACE_STAGE_COLLECT;
    report->reach_ns = range->reach_ns;
    if (range->shortfall == SHORT_OF_RING)
        facts_add_detail(facts, REASON_RING_SHORT, stage, "%.3f", (double)range->reach_ns / SECOND);
    if (range->shortfall == SHORT_OF_STEPS)
        facts_add(facts, REASON_RING_LACKS_STEPS, stage);
    if (range->gap_ticks > 0)
        facts_add_detail(facts, REASON_RING_GAP, stage, "%.3f s of this time",
                         (double)range->gap_ticks * range->ns_per_tick / SECOND);
    if (range->lacks_workers)
        report_add_source(report, &(struct sidetrace_source_report){
                                      "children", SIDETRACE_STATUS_ERROR, "not_in_ring",
                                      "Workers' operators and spans are not in the flight "
                                      "recorder's ring. A capture of the present has them."});
}
