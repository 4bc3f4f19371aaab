/* Where a slow step's extra time went. Each moment of a thread counts for its innermost span, or
 * for the gap after the span that it ended last. */
#include <stdlib.h>

#include "record/names.h"
#include "ring/diagnosis.h"
#include "ring/slow_line.h"

enum { MAX_NAMED = 3, LONGEST_NAME = 80 };

struct cause {
    sidetrace_name name;
    bool is_gap;
    double extra_ticks;
};

struct ledger {
    const struct excerpt *excerpt;
    struct slow_step_times times;
    struct open_spans *threads; /* one for each of the excerpt's */
    struct map positions;       /* from a cause to its position plus one */
    ARRAY(struct cause) causes;
};

static void visit_records(struct ledger *ledger, int64_t step,
                          void (*visit)(struct ledger *, size_t thread, const struct slot *,
                                        int64_t))
{
    const struct excerpt *excerpt = ledger->excerpt;
    for (const struct excerpt_block *block = excerpt->blocks.items;
         block < excerpt->blocks.items + excerpt->blocks.count; block++) {
        const struct slot *head = excerpt_slots(excerpt, block);
        for (const struct slot *end = head + block->count;
             head < end && !excerpt->threads.items[block->thread].identity.is_sink;
             head = next_record(head, end))
            visit(ledger, block->thread, head, step);
    }
}

static void note_step(struct ledger *ledger, size_t thread, const struct slot *head, int64_t step)
{
    const struct slot *fields = head->kind == RECORD_STEP ? slot_first_arg(head) : NULL;
    if (!fields || !(fields[STEP_FLAGS].value & STEP_ENDED_INSIDE))
        return;
    uint64_t began = fields[STEP_ENDED_BEGAN_TICKS].value;
    ledger->times.steps_from = MIN(ledger->times.steps_from, began);
    ledger->times.steps_until = MAX(ledger->times.steps_until, head->value);
    if ((int64_t)fields[STEP_INDEX].value != step) {
        ledger->times.other_steps++;
        return;
    }
    ledger->times.slow_from = began;
    ledger->times.slow_until = head->value;
    ledger->times.tid = ledger->excerpt->threads.items[thread].identity.tid;
}

static double overlap(uint64_t from, uint64_t until, uint64_t other_from, uint64_t other_until)
{
    uint64_t start = MAX(from, other_from);
    return (double)(MAX(MIN(until, other_until), start) - start);
}

static void charge(struct ledger *ledger, struct cause cause, uint64_t from, uint64_t until)
{
    double slow = overlap(from, until, ledger->times.slow_from, ledger->times.slow_until);
    double usual = overlap(from, until, ledger->times.steps_from, ledger->times.steps_until) - slow;
    uint64_t key = (uint64_t)cause.name << 1 | cause.is_gap;
    uint64_t position = map_get(&ledger->positions, key);
    if (position == 0) {
        struct cause *added = ARRAY_PUSH(&ledger->causes);
        position = ledger->causes.count;
        if (!added || !map_put(&ledger->positions, key, position))
            return;
        *added = cause;
    }
    ledger->causes.items[position - 1].extra_ticks +=
        slow - usual / (double)MAX(ledger->times.other_steps, 1);
}

static struct open_spans *spans_of(void *context, uint32_t serial)
{
    const struct ledger *ledger = context;
    uint64_t position = map_get(&ledger->excerpt->positions, serial);
    return position != 0 ? &ledger->threads[position - 1] : NULL;
}

static void account(struct ledger *ledger, size_t thread, const struct slot *head, int64_t step)
{
    (void)step;
    struct open_spans *spans = &ledger->threads[thread];
    const struct open_entry *innermost = open_spans_innermost(spans);
    bool steps = ledger->excerpt->threads.items[thread].identity.tid == ledger->times.tid;
    /* Other threads idle, and wait for the step, in their gaps and long spans. */
    if (innermost && (steps || innermost->ticks >= ledger->times.slow_from ||
                      head->value <= ledger->times.slow_from))
        charge(ledger, (struct cause){.name = innermost->name}, spans->ticks, head->value);
    else if (steps && spans->ticks != 0)
        charge(ledger, (struct cause){.name = spans->last_ended, .is_gap = true}, spans->ticks,
               head->value);
    open_spans_pass(spans, head, spans_of, ledger);
}

static int largest_first(const void *left, const void *right)
{
    double one = ((const struct cause *)left)->extra_ticks;
    double other = ((const struct cause *)right)->extra_ticks;
    return (one < other) - (one > other);
}

static void name_causes(struct ledger *ledger, struct buffer *out)
{
    struct cause *causes = ledger->causes.items;
    qsort(causes, ledger->causes.count, sizeof *causes, largest_first);
    for (size_t at = 0; at < MIN(ledger->causes.count, MAX_NAMED); at++) {
        if (causes[at].extra_ticks <= causes[0].extra_ticks / 20 || causes[at].extra_ticks <= 0)
            break;
        struct text name = names_text(causes[at].name);
        buffer_add_string(out, at == 0 ? " Its extra time: " : "; ");
        /* Several threads may have been in spans of that name at once. */
        double ticks = MIN(causes[at].extra_ticks,
                           (double)(ledger->times.slow_until - ledger->times.slow_from));
        buffer_add_fixed(out, (int64_t)(ticks * ledger->excerpt->range.ns_per_tick / 1e5), 1);
        buffer_add_string(out, !causes[at].is_gap ? " ms in "
                               : name.length > 0  ? " ms in a gap after "
                                                  : " ms in no span");
        buffer_add(out, name.bytes, MIN(name.length, LONGEST_NAME));
    }
    buffer_add_string(out, causes[0].extra_ticks > 0 ? "." : "");
}

void explain_slow_step(const struct excerpt *excerpt, int64_t step, struct buffer *out)
{
    struct ledger ledger = {.excerpt = excerpt, .times.steps_from = UINT64_MAX};
    visit_records(&ledger, step, note_step);
    if (ledger.times.slow_until == 0)
        return;
    ledger.threads = calloc(excerpt->threads.count, sizeof *ledger.threads);
    if (ledger.threads)
        visit_records(&ledger, step, account);
    if (ledger.causes.count > 0)
        name_causes(&ledger, out);
    explain_slow_line(excerpt, &ledger.times, out);
    free(ledger.threads);
    free(ledger.causes.items);
    map_free(&ledger.positions);
}
