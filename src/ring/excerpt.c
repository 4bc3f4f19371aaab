#include "ring/excerpt.h"

#include <stdlib.h>

#define NO_INDEX UINT64_MAX

struct copier {
    struct excerpt *excerpt;
    const struct ring *ring;
    chunk_list chunks;
    bool has_failed;
};

static struct excerpt_thread *thread_of(const struct excerpt *excerpt, uint32_t serial)
{
    uint64_t position = map_get(&excerpt->positions, serial);
    return position != 0 ? &excerpt->threads.items[position - 1] : NULL;
}

static struct open_spans *start_of(void *excerpt, uint32_t serial)
{
    struct excerpt_thread *thread = thread_of(excerpt, serial);
    return thread ? &thread->start : NULL;
}

static bool add_thread(struct copier *copier, const struct thread_identity *identity)
{
    struct excerpt *excerpt = copier->excerpt;
    struct excerpt_thread *thread = ARRAY_PUSH(&excerpt->threads);
    if (!thread || !map_put(&excerpt->positions, identity->serial, excerpt->threads.count))
        return false;
    const struct open_spans *evicted = ring_evicted_stack(copier->ring, identity->serial);
    thread->identity = *identity;
    if (evicted && evicted->count <= MAX_OPEN_SPANS)
        thread->start = *evicted;
    return true;
}

/* Passes over what came before the range, and leaves in each chunk only what is inside it. */
static void narrow(struct copier *copier, struct held_chunk *held)
{
    struct excerpt *excerpt = copier->excerpt;
    struct excerpt_thread *thread = thread_of(excerpt, held->chunk->thread.serial);
    const struct slot *head = held->first;
    for (; head < held->end && thread->phase == BEFORE_RANGE &&
           head->value < excerpt->range.from_ticks;
         head = next_record(head, held->end)) {
        open_spans_pass(&thread->start, head, start_of, excerpt);
        thread->last_ticks = head->value;
    }
    held->first = head;
    for (; head < held->end && thread->phase != PAST_RANGE &&
           head->value <= excerpt->range.until_ticks;
         head = next_record(head, held->end)) {
        thread->phase = IN_RANGE;
        thread->last_ticks = head->value;
    }
    if (head < held->end)
        thread->phase = PAST_RANGE;
    held->end = head;
}

static void survey(struct copier *copier)
{
    struct excerpt *excerpt = copier->excerpt;
    const chunk_list *chunks = &copier->chunks;
    for (size_t at = 0; at < chunks->count && !copier->has_failed; at++) {
        const struct thread_identity *identity = &chunks->items[at].chunk->thread;
        copier->has_failed = !thread_of(excerpt, identity->serial) && !add_thread(copier, identity);
    }
    for (size_t at = 0; at < chunks->count && !copier->has_failed; at++)
        if (!chunks->items[at].chunk->thread.is_sink)
            narrow(copier, &chunks->items[at]);
    uint64_t newest = 0;
    for (size_t at = 0; at < excerpt->threads.count; at++) {
        const struct excerpt_thread *thread = &excerpt->threads.items[at];
        if (thread->last_ticks > newest)
            excerpt->epoch = thread->identity.epoch;
        newest = MAX(newest, thread->last_ticks);
    }
}

/* A span's number in the copy, or NO_INDEX if it is not there. */
static uint64_t index_in_copy(const struct excerpt_thread *thread, uint64_t index)
{
    if (index >= thread->start.begun)
        return index - thread->start.begun + thread->clipped;
    uint64_t position = 0;
    for (size_t at = 0; at < thread->start.count && position < thread->clipped; at++) {
        if (thread->start.entries[at].index == index)
            return position;
        position += !thread->start.entries[at].is_end;
    }
    return NO_INDEX;
}

/* NULL without memory. */
static struct slot *add_slots(struct excerpt *excerpt, const struct slot *slots, size_t count)
{
    size_t start = excerpt->slots.length;
    buffer_add(&excerpt->slots, slots, count * sizeof *slots);
    return excerpt->slots.failed ? NULL : (struct slot *)(excerpt->slots.bytes + start);
}

static void begin_clipped(struct copier *copier, struct excerpt_thread *thread)
{
    sidetrace_name key = copier->ring->header->clipped_key;
    for (size_t at = 0; at < thread->start.count && thread->begun < thread->clipped; at++) {
        const struct open_entry *entry = &thread->start.entries[at];
        if (entry->is_end)
            continue;
        uint64_t ticks = MAX(entry->ticks, copier->excerpt->range.from_ticks);
        /* A name that was not interned went with its record. */
        struct slot record[] = {
            {ticks, entry->name != 0 ? entry->name : key, RECORD_BEGIN, entry->activity, 1},
            {.value = 1, .id = key, .kind = SIDETRACE_ARG_BOOL}};
        add_slots(copier->excerpt, record, COUNT_OF(record));
        thread->begun++;
    }
    thread->has_begun = true;
}

static void cut_step(const struct range *range, uint64_t whole_since, struct slot *head)
{
    struct slot *fields = head + (slot_first_arg(head) - head);
    if (head->value == range->from_ticks)
        fields[STEP_FLAGS].value &= ~(uint64_t)(STEP_ENDED_INSIDE | STEP_ENDED_CLIPPED);
    else if (fields[STEP_ENDED_BEGAN_TICKS].value < whole_since)
        fields[STEP_FLAGS].value |= STEP_ENDED_CLIPPED;
    fields[STEP_ENDED_BEGAN_TICKS].value =
        MAX(fields[STEP_ENDED_BEGAN_TICKS].value, range->from_ticks);
    if (head->value == range->until_ticks)
        fields[STEP_FLAGS].value &= ~(uint64_t)STEP_BEGUN_INSIDE;
}

/* False if the record means nothing in the copy. */
static bool adapt(struct excerpt *excerpt, struct excerpt_thread *thread, struct slot *head)
{
    uint64_t index = 0;
    if (head->kind == RECORD_BEGIN) {
        thread->begun++;
    } else if (head->kind == RECORD_END) {
        index =
            index_in_copy(thread, thread->begun - thread->clipped + thread->start.begun - head->id);
        index = index < thread->begun ? index : NO_INDEX;
        head->id = (uint32_t)(thread->begun - index);
    } else if (head->kind == RECORD_END_OTHER) {
        struct slot *fields = head + (slot_first_arg(head) - head);
        const struct excerpt_thread *owner =
            thread_of(excerpt, (uint32_t)fields[END_OTHER_THREAD].value);
        index = owner ? index_in_copy(owner, fields[END_OTHER_INDEX].value) : NO_INDEX;
        fields[END_OTHER_INDEX].value = index;
    } else if (head->kind == RECORD_STEP) {
        cut_step(&excerpt->range, MAX(thread->start.ticks, excerpt->range.from_ticks), head);
    }
    return index != NO_INDEX;
}

static bool is_wanted_of_sink(const struct range *range, const struct slot *head)
{
    if (head->kind == RECORD_SAMPLE) {
        const struct slot *fields = slot_first_arg(head);
        return (int64_t)fields[SAMPLE_END_NS].value > range_ns_of(range, range->from_ticks) &&
               (int64_t)fields[SAMPLE_START_NS].value < range_ns_of(range, range->until_ticks);
    }
    int64_t start_ns = sink_record_ns(head);
    return start_ns == 0 || (start_ns >= range_ns_of(range, range->from_ticks) &&
                             start_ns <= range_ns_of(range, range->until_ticks));
}

static void end_block(struct copier *copier, const struct excerpt_thread *thread, size_t start)
{
    struct excerpt *excerpt = copier->excerpt;
    if (excerpt->slots.length == start)
        return;
    struct excerpt_block *block = ARRAY_PUSH(&excerpt->blocks);
    if (block)
        *block = (struct excerpt_block){(size_t)(thread - excerpt->threads.items),
                                        start / sizeof(struct slot),
                                        (excerpt->slots.length - start) / sizeof(struct slot)};
    copier->has_failed |= !block;
}

static void copy_chunk(struct copier *copier, const struct held_chunk *held)
{
    struct excerpt *excerpt = copier->excerpt;
    struct excerpt_thread *thread = thread_of(excerpt, held->chunk->thread.serial);
    size_t start = excerpt->slots.length;
    if (!thread->has_begun)
        begin_clipped(copier, thread);
    for (const struct slot *head = held->first;
         head < held->end && head->following < held->end - head;
         head = next_record(head, held->end)) {
        if (thread->identity.is_sink && !is_wanted_of_sink(&excerpt->range, head))
            continue;
        size_t before = excerpt->slots.length;
        struct slot *copy = add_slots(excerpt, head, 1 + (size_t)head->following);
        if (copy && !adapt(excerpt, thread, copy))
            excerpt->slots.length = before;
    }
    end_block(copier, thread, start);
}

static struct open_spans *no_other_thread(void *context, uint32_t serial)
{
    (void)context, (void)serial;
    return NULL;
}

/* Spans whose ends are gone, or were never recorded, must not seem to last until the present. */
static void end_leftovers(struct copier *copier, struct excerpt_thread *thread)
{
    struct excerpt *excerpt = copier->excerpt;
    bool is_over = thread->identity.epoch != excerpt->epoch;
    bool has_lost_ends = false;
    for (size_t at = 0; at < thread->start.count; at++)
        has_lost_ends |= thread->start.entries[at].is_end;
    if (thread->identity.is_sink || !(is_over || has_lost_ends))
        return;
    struct open_spans left = {0};
    for (size_t at = 0; at < excerpt->blocks.count; at++) {
        const struct excerpt_block *block = &excerpt->blocks.items[at];
        const struct slot *head = excerpt_slots(excerpt, block);
        for (const struct slot *end = head + block->count;
             &excerpt->threads.items[block->thread] == thread && head < end;
             head = next_record(head, end))
            open_spans_pass(&left, head, no_other_thread, NULL);
    }
    size_t start = excerpt->slots.length;
    for (size_t open = left.count; open-- > 0;) {
        bool is_ended = is_over;
        for (size_t at = 0; at < thread->start.count; at++)
            is_ended |=
                thread->start.entries[at].is_end &&
                index_in_copy(thread, thread->start.entries[at].index) == left.entries[open].index;
        struct slot end = {.value = left.ticks,
                           .id = (uint32_t)(left.begun - left.entries[open].index),
                           .kind = RECORD_END};
        if (is_ended)
            add_slots(excerpt, &end, 1);
    }
    end_block(copier, thread, start);
}

static void copy_records(struct copier *copier)
{
    struct excerpt *excerpt = copier->excerpt;
    for (size_t at = 0; at < excerpt->threads.count; at++) {
        struct excerpt_thread *thread = &excerpt->threads.items[at];
        bool is_present = thread->identity.epoch == excerpt->epoch || thread->phase != BEFORE_RANGE;
        for (size_t entry = 0; is_present && entry < thread->start.count; entry++)
            thread->clipped += !thread->start.entries[entry].is_end;
    }
    /* A device's work must follow its launch. */
    for (int of_sinks = 0; of_sinks <= 1; of_sinks++)
        for (size_t at = 0; at < copier->chunks.count; at++)
            if (copier->chunks.items[at].chunk->thread.is_sink == of_sinks)
                copy_chunk(copier, &copier->chunks.items[at]);
    for (size_t at = 0; at < excerpt->threads.count && !excerpt->slots.failed; at++)
        end_leftovers(copier, &excerpt->threads.items[at]);
}

static bool copy_clocks(struct excerpt *excerpt, const struct ring *ring)
{
    const struct ring_header *header = ring->header;
    uint64_t count = header->pair_count;
    for (uint64_t at = count - MIN(count, RING_CLOCK_PAIRS); at < count; at++) {
        const struct clock_pair *pair = &header->pairs[at % RING_CLOCK_PAIRS];
        if (pair->ticks <= excerpt->range.from_ticks)
            excerpt->clocks.count = 0;
        if (excerpt->clocks.count == 0)
            excerpt->dropped =
                atomic_load(&ring->pool->dropped) - header->dropped[at % RING_CLOCK_PAIRS];
        struct clock_pair *copy = ARRAY_PUSH(&excerpt->clocks);
        if (!copy)
            return false;
        *copy = *pair;
    }
    return true;
}

int excerpt_take(struct excerpt *excerpt, const struct ring *ring, const struct look *look)
{
    struct copier copier = {.excerpt = excerpt, .ring = ring};
    copier.has_failed = !ring_list(ring, &copier.chunks);
    if (!copier.has_failed) {
        excerpt->range = range_find(ring, &copier.chunks, look);
        survey(&copier);
    }
    if (!copier.has_failed)
        copy_records(&copier);
    free(copier.chunks.items);
    return copier.has_failed || excerpt->slots.failed || !copy_clocks(excerpt, ring) ? -ENOMEM : 0;
}

void excerpt_add_checkpoints(const struct excerpt *excerpt, struct journal_writer *journal)
{
    for (const struct clock_pair *pair = excerpt->clocks.items;
         pair < excerpt->clocks.items + excerpt->clocks.count; pair++)
        journal_add_checkpoint(journal,
                               &(struct checkpoint){pair->ticks, pair->monotonic_ns, pair->unix_ns,
                                                    .opened_ticks = excerpt->range.from_ticks});
}

void excerpt_visit(const struct excerpt *excerpt, pool_visitor *visit, void *context)
{
    for (size_t at = 0; at < excerpt->blocks.count; at++) {
        const struct excerpt_block *block = &excerpt->blocks.items[at];
        visit(context, &excerpt->threads.items[block->thread].identity,
              excerpt_slots(excerpt, block), block->count);
    }
}

void excerpt_free(struct excerpt *excerpt)
{
    free(excerpt->threads.items);
    free(excerpt->blocks.items);
    free(excerpt->clocks.items);
    map_free(&excerpt->positions);
    buffer_free(&excerpt->slots);
    *excerpt = (struct excerpt){0};
}
