#include "ring/salvage_records.h"

#include <stdlib.h>

#include "base/map.h"
#include "record/appender.h"

/* A record that a capture's drain copied in may be older than the ring. This is 15 s or more. */
#define EARLY_TICKS (UINT64_C(1) << 36)

struct found_chunk {
    struct thread_identity thread; /* with a serial of 0 if it is damaged */
    off_t offset;                  /* of its slots */
    uint32_t published;            /* 0 if it is not known */
    uint32_t age;
    uint64_t first_ticks; /* set only where the ages cannot be trusted */
};

struct thread {
    struct thread_identity identity;
    struct open_spans open;
    bool has_hole;
    uint64_t begun_before_hole; /* the latest one */
};

struct copier {
    struct salvage *salvage;
    uint32_t chunk_slots;
    ARRAY(struct found_chunk) chunks;
    ARRAY(struct thread) threads;
    struct map positions; /* from a serial to a position plus one */
    uint32_t spare_serial;
    uint32_t newest_epoch;
    struct appender appender;
};

static bool is_identity(const struct thread_identity *thread)
{
    return thread->serial != 0 && thread->epoch != 0 && thread->tid > 0 && thread->tid <= MAX_PID &&
           is_bool(&thread->is_sink);
}

static int oldest_first(const void *left, const void *right)
{
    const struct found_chunk *one = left;
    const struct found_chunk *other = right;
    if (one->first_ticks != other->first_ticks)
        return one->first_ticks < other->first_ticks ? -1 : 1;
    return (one->age < other->age) - (one->age > other->age);
}

static void sort_chunks(struct copier *copier)
{
    bool has_ages = true;
    for (size_t at = 0; at < copier->chunks.count; at++)
        has_ages &= (int32_t)copier->chunks.items[at].age >= 0;
    salvage_expect(copier->salvage, has_ages);
    for (size_t at = 0; !has_ages && at < copier->chunks.count; at++) {
        struct found_chunk *found = &copier->chunks.items[at];
        salvage_read(copier->salvage->fd, &found->first_ticks, sizeof found->first_ticks,
                     found->offset);
    }
    if (copier->chunks.count > 0)
        qsort(copier->chunks.items, copier->chunks.count, sizeof *copier->chunks.items,
              oldest_first);
}

static bool find_chunks(struct copier *copier, const struct pool *given)
{
    struct salvage *salvage = copier->salvage;
    off_t chunk_size = copier->chunk_slots * (off_t)sizeof(struct slot);
    off_t slots_offset = RING_POOL_OFFSET + (off_t)pool_mapped_size(salvage->size) - salvage->size;
    uint32_t count = (uint32_t)(salvage->size / chunk_size);
    bool is_pool_sound = salvage_expect(
        salvage, given->chunk_slots == copier->chunk_slots && given->chunk_count == count &&
                     given->first_unused <= count && given->lent_chunks <= count / 4);
    for (uint32_t index = 0; index < count; index++) {
        struct chunk chunk;
        salvage_read(salvage->fd, &chunk, sizeof chunk,
                     RING_POOL_OFFSET + (off_t)(sizeof *given + index * sizeof chunk));
        bool was_taken = !is_pool_sound || (index < given->first_unused &&
                                            index - given->lent_first >= given->lent_chunks);
        bool is_wiped = was_taken && !chunk.slots;
        uint32_t published = chunk.published;
        if (published == 0 && !is_wiped)
            continue;
        struct found_chunk *found = ARRAY_PUSH(&copier->chunks);
        if (!found)
            return false;
        found->offset = slots_offset + index * chunk_size;
        if (published == 0) /* its thread may only have died while taking it */
            continue;
        found->published =
            salvage_expect(salvage, published <= copier->chunk_slots) ? published : 0;
        found->age = given->takes - chunk.take;
        if (salvage_expect(salvage, is_identity(&chunk.thread)))
            found->thread = chunk.thread;
    }
    sort_chunks(copier);
    for (size_t at = copier->chunks.count; at-- > 0 && copier->newest_epoch == 0;)
        copier->newest_epoch = copier->chunks.items[at].thread.epoch;
    return true;
}

static struct thread *find_thread(const struct copier *copier, uint32_t serial)
{
    uint64_t position = serial != 0 ? map_get(&copier->positions, serial) : 0;
    return position != 0 ? &copier->threads.items[position - 1] : NULL;
}

static struct open_spans *open_spans_of(void *copier, uint32_t serial)
{
    struct thread *thread = find_thread(copier, serial);
    return thread ? &thread->open : NULL;
}

static struct thread *add_thread(struct copier *copier, const struct thread_identity *identity)
{
    struct thread *thread = ARRAY_PUSH(&copier->threads);
    if (!thread || !map_put(&copier->positions, identity->serial, copier->threads.count))
        return NULL;
    const struct open_spans *evicted = ring_evicted_stack(copier->salvage->ring, identity->serial);
    thread->identity = *identity;
    if (evicted)
        thread->open = *evicted;
    return thread;
}

static void append(struct copier *copier, struct thread *thread, const struct slot *head)
{
    if (!salvage_expect(copier->salvage, appender_add_slots(&copier->appender, head)) ||
        thread->identity.is_sink)
        return;
    open_spans_pass(&thread->open, head, open_spans_of, copier);
    copier->salvage->oldest_ticks = MIN(copier->salvage->oldest_ticks, head->value);
}

/* Ends count begins, and how many are lost is not known. So the open spans end here, rather than
 * seem to last until the crash or take the ends of others. */
static void note_hole(struct copier *copier, struct thread *thread)
{
    struct open_spans *open = &thread->open;
    copier->salvage->is_damaged = true;
    for (size_t at = open->count; at-- > 0;)
        if (at < open->count && !open->entries[at].is_end)
            append(copier, thread,
                   &(struct slot){.value = open->ticks,
                                  .id = (uint32_t)(open->begun - open->entries[at].index),
                                  .kind = RECORD_END});
    open->count = 0;
    thread->has_hole = true;
    thread->begun_before_hole = open->begun;
}

static bool ends_across_hole(const struct copier *copier, const struct thread *thread,
                             const struct slot *head)
{
    if (head->kind == RECORD_END)
        return thread->has_hole && head->id > thread->open.begun - thread->begun_before_hole;
    if (head->kind != RECORD_END_OTHER)
        return false;
    const struct thread *owner =
        find_thread(copier, (uint32_t)slot_first_arg(head)[END_OTHER_THREAD].value);
    return owner && owner->has_hole;
}

static bool is_head(const struct copier *copier, const struct slot *head, const struct slot *end,
                    uint64_t min_ticks)
{
    return salvage_is_head(copier->salvage, head, end) &&
           (head->value >= min_ticks || record_is_from_sink(head->kind));
}

/* The next record from `from` on, or `end`. An argument can look like a head, but seldom like one
 * of the right time. */
static struct slot *find_record(const struct copier *copier, const struct thread *thread,
                                struct slot *from, const struct slot *end)
{
    uint64_t min_ticks =
        MAX(MAX(copier->salvage->ring->header->began_ticks, 2), thread->open.ticks);
    while (from < end &&
           !(is_head(copier, from, end, min_ticks) && salvage_has_body(copier->salvage, from)))
        from++;
    return from;
}

/* Returns the next record. */
static struct slot *pass_damage(struct copier *copier, struct thread *thread, struct slot *head,
                                const struct slot *end, bool has_head)
{
    struct slot *next = find_record(copier, thread, head + 1, end);
    copier->salvage->is_damaged = true;
    if (!has_head || next != head + 1 + head->following || head->kind == RECORD_END)
        note_hole(copier, thread);
    else if (head->kind == RECORD_BEGIN) /* only its arguments are lost */
        append(copier, thread,
               &(struct slot){head->value,
                              head->id != 0 ? salvage_name(copier->salvage, head->id)
                                            : salvage_placeholder(copier->salvage),
                              RECORD_BEGIN, head->activity, 0});
    return next;
}

static void copy_records(struct copier *copier, struct thread *thread, struct slot *head,
                         const struct slot *end, bool is_end_known)
{
    uint64_t began_ticks = copier->salvage->ring->header->began_ticks;
    uint64_t min_ticks = MAX(began_ticks, EARLY_TICKS + 1) - EARLY_TICKS;
    while (head < end) {
        /* Past its true end, a chunk has the older records of its earlier uses. */
        bool has_head = is_head(copier, head, end,
                                is_end_known ? min_ticks : MAX(min_ticks, thread->open.ticks));
        if (has_head && salvage_has_body(copier->salvage, head)) {
            salvage_record_names(copier->salvage, head);
            if (!ends_across_hole(copier, thread, head))
                append(copier, thread, head);
            head += 1 + head->following;
        } else if (is_end_known) {
            head = pass_damage(copier, thread, head, end, has_head);
        } else {
            break;
        }
    }
}

static bool is_same_thread(const struct thread_identity *one, const struct thread_identity *other)
{
    return one->tid == other->tid && one->epoch == other->epoch && one->is_sink == other->is_sink;
}

/* The records of a chunk whose thread is not known get a thread of their own. */
static struct thread *add_unknown_thread(struct copier *copier, const struct slot *first)
{
    do
        copier->spare_serial--;
    while (find_thread(copier, copier->spare_serial));
    /* The newest record's epoch decides whose open spans are taken to be over. */
    struct thread_identity identity = {.serial = copier->spare_serial,
                                       .epoch = copier->newest_epoch,
                                       .name = "damaged",
                                       .is_sink = record_is_from_sink(first->kind)};
    return add_thread(copier, &identity);
}

static bool copy_chunk(struct copier *copier, const struct found_chunk *found, struct slot *slots)
{
    size_t count = found->published != 0 ? found->published : copier->chunk_slots;
    salvage_read(copier->salvage->fd, slots, count * sizeof *slots, found->offset);
    if (found->published == 0 && slots->value == 0 && slots->id == 0)
        return true;
    struct thread *thread = find_thread(copier, found->thread.serial);
    bool is_known =
        found->thread.serial != 0 && (!thread || is_same_thread(&thread->identity, &found->thread));
    if (!is_known)
        thread = add_unknown_thread(copier, slots);
    else if (!thread)
        thread = add_thread(copier, &found->thread);
    if (!thread)
        return false;
    copier->appender =
        (struct appender){.pool = copier->salvage->ring->pool, .thread = thread->identity};
    copy_records(copier, thread, slots, slots + count, found->published != 0);
    if (!is_known)
        note_hole(copier, thread);
    return true;
}

int salvage_records(struct salvage *salvage, const struct pool *given)
{
    /* Every ring's chunks have the same size. */
    struct copier copier = {.salvage = salvage, .chunk_slots = salvage->ring->pool->chunk_slots};
    struct slot *slots = calloc(copier.chunk_slots, sizeof *slots);
    bool has_memory = slots && find_chunks(&copier, given);
    for (size_t at = 0; has_memory && at < copier.chunks.count; at++)
        has_memory = copy_chunk(&copier, &copier.chunks.items[at], slots);
    free(slots);
    free(copier.chunks.items);
    free(copier.threads.items);
    map_free(&copier.positions);
    return has_memory ? 0 : -ENOMEM;
}
