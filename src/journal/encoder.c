#include "journal/encoder.h"

#include <sys/mman.h>

#include "journal/format.h"
#include "journal/version_1.h"
#include "record/names.h"
#include "record/thread_names.h"

/* No slot takes more, apart from the strings that it defines. */
enum { MAX_BYTES_PER_SLOT = 32 };
enum { PREFETCH_SLOTS = 32, BATCH_SLOTS = 256 };

#define NAME_COUNT (NAMES_SIZE / sizeof(uint32_t))
_Static_assert(TEXT_FIRST_REFERENCE + NAME_COUNT < 1 << 28, "a reference takes at most four bytes");

/* The room for a batch of records is reserved at once, so that their bytes go through a plain
 * pointer. */
struct room {
    struct encoder *encoder;
    uint32_t *references; /* the encoder's */
    struct buffer *out;
    size_t size;
    size_t enough; /* of `out`, which long definitions can reach within a batch */
};

static inline char *put_varint(char *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at = (char)value;
    return at + 1;
}

/* The same for values that take one byte or more at random, which a branch would guess wrongly. It
 * may write past what it returns. */
static inline char *put_uneven(char *at, uint64_t value)
{
    if (UNLIKELY(value >= 1 << 21))
        return put_varint(at, value);
    uint32_t has_second = value >= 1 << 7;
    uint32_t has_third = value >= 1 << 14;
    uint32_t bytes = (uint32_t)((value & 0x7f) | (value & 0x3f80) << 1 | (value & 0x1fc000) << 2) |
                     has_second << 7 | has_third << 15;
    memcpy(at, &bytes, sizeof bytes);
    return at + 1 + has_second + has_third;
}

static char *put_bytes(char *at, struct text text)
{
    at = put_varint(at, text.length);
    return (char *)memcpy(at, text.bytes, text.length) + text.length;
}

__attribute__((noinline)) static char *define(const struct room *room, char *at,
                                              sidetrace_name name)
{
    struct text text = names_text(name);
    room->out->length = (size_t)(at - room->out->bytes);
    if (!buffer_reserve(room->out, text.length + MAX_BYTES_PER_SLOT + room->size))
        return at;
    put_varint((char *)&room->references[name],
               TEXT_FIRST_REFERENCE + room->encoder->definitions++);
    return put_bytes(put_varint(room->out->bytes + room->out->length, TEXT_DEFINITION), text);
}

static inline char *put_name(const struct room *room, char *at, uint64_t name)
{
    name %= NAME_COUNT; /* a crashed job may have written over its ring */
    uint32_t reference = room->references[name];
    if (UNLIKELY(reference == 0))
        return define(room, at, (sidetrace_name)name);
    memcpy(at, &reference, sizeof reference);
    return at + sizeof reference - (unsigned)__builtin_clz(reference) / 8;
}

static inline struct text text_after(const struct slot *slot, const struct slot *end)
{
    return (struct text){(const char *)(slot + 1),
                         MIN(slot->value, (size_t)(end - slot - 1) * sizeof *slot)};
}

static inline const struct slot *next_arg(const struct slot *arg, const struct slot *end)
{
    return arg + 1 +
           (UNLIKELY(arg_is_text(arg->kind)) ? slots_for_bytes(text_after(arg, end).length) : 0);
}

static inline char *put_arg(const struct room *room, char *at, const struct slot *arg,
                            const struct slot *end)
{
    *at = (char)(arg->kind & ~SLOT_INTERNED);
    at = put_name(room, at + 1, arg->id);
    if (arg->kind & SLOT_INTERNED)
        return put_name(room, at, arg->value);
    if (arg_is_text(arg->kind))
        return put_bytes(put_varint(at, TEXT_INLINE), text_after(arg, end));
    if (arg->kind == SIDETRACE_ARG_DOUBLE)
        return (char *)memcpy(at, &arg->value, sizeof arg->value) + sizeof arg->value;
    return arg->kind == SIDETRACE_ARG_NULL ? at : put_varint(at, zigzag(arg->value));
}

static inline char *put_name_and_args(const struct room *room, char *at, const struct slot *head)
{
    const struct slot *end = head + 1 + head->following;
    bool has_text = head->id == 0 && head->following > 0;
    const struct slot *first = has_text ? next_arg(head + 1, end) : head + 1;
    at = put_varint(at, (uint64_t)head->activity << 1 | (first < end));
    at = has_text ? put_bytes(put_varint(at, TEXT_INLINE), text_after(head + 1, end))
                  : put_name(room, at, head->id);
    if (first == end)
        return at;
    /* The count is filled in afterwards, which saves a pass. It may be wider than it need be. */
    size_t place = (size_t)(at - room->out->bytes);
    bool is_wide = end - first >= 0x80;
    size_t count = 0;
    at += 1 + is_wide;
    for (const struct slot *arg = first; arg < end; arg = next_arg(arg, end), count++)
        at = put_arg(room, at, arg, end);
    room->out->bytes[place] = (char)(count | (size_t)is_wide << 7);
    if (UNLIKELY(is_wide))
        room->out->bytes[place + 1] = (char)(count >> 7);
    return at;
}

static void add_thread(struct buffer *out, const struct thread_identity *thread, uint64_t ticks)
{
    struct text name = thread_names_get(thread->tid);
    if (name.length == 0)
        name = (struct text){thread->name, strnlen(thread->name, sizeof thread->name)};
    if (!buffer_reserve(out, name.length + 2 * (size_t)MAX_BYTES_PER_SLOT))
        return;
    char *at = put_varint(out->bytes + out->length, thread->serial);
    at = put_bytes(put_varint(at, (uint64_t)thread->tid), name);
    out->length = (size_t)(put_varint(at, ticks) - out->bytes);
}

/* A kind whose bits depend on the version. NULL if it is left out. */
__attribute__((noinline)) static char *put_rare_record(const struct room *room, char *at,
                                                       struct event_counts *event_counts,
                                                       const struct slot *head, uint64_t change)
{
    struct encoder *encoder = room->encoder;
    const struct slot *written =
        encoder->is_version_1 ? version_1_record(&encoder->scratch, head) : head;
    if (!written) {
        encoder->left_out += record_is_event(head->kind, head->activity);
        return NULL;
    }
    event_counts_record(event_counts, head->kind, head->activity, head->value);
    if (head->kind == RECORD_STEP)
        event_counts_step_slots(event_counts, head);
    if (encoder->is_version_1 || written->kind < RECORD_ESCAPE)
        at = put_varint(at, change | written->kind);
    else
        at = put_varint(put_varint(at, change | RECORD_ESCAPE), written->kind);
    return put_name_and_args(room, at, written);
}

/* Adds records that lie wholly before `end`, and returns the next. */
static inline const struct slot *add_batch(const struct room *room,
                                           struct event_counts *event_counts, uint64_t *last_ticks,
                                           const struct slot *head, const struct slot *end)
{
    char *at = room->out->bytes + room->out->length;
    uint64_t ticks = *last_ticks;
    while (head < end && head->following < end - head) {
        __builtin_prefetch(head + PREFETCH_SLOTS); /* another core wrote them */
        const struct slot record = *head;
        uint64_t change = zigzag(record.value - ticks) << RECORD_KIND_BITS;
        char *end_of_record;
        if (record.kind == RECORD_END) {
            event_counts_record(event_counts, RECORD_END, 0, record.value);
            at = put_varint(put_uneven(at, change | RECORD_END), record.id);
            ticks = record.value;
        } else {
            if (UNLIKELY(record.kind > RECORD_COUNTER)) {
                end_of_record = put_rare_record(room, at, event_counts, head, change);
            } else {
                event_counts_record(event_counts, record.kind, record.activity, record.value);
                end_of_record = put_name_and_args(room, put_uneven(at, change | record.kind), head);
            }
            if (end_of_record) {
                at = end_of_record;
                ticks = record.value;
            }
            if (UNLIKELY(room->out->length >= room->enough))
                end = head;
        }
        head += 1 + record.following;
    }
    room->out->length = (size_t)(at - room->out->bytes);
    *last_ticks = ticks;
    return head;
}

const struct slot *encoder_add_block(struct encoder *encoder, struct event_counts *event_counts,
                                     struct buffer *out, const struct thread_identity *thread,
                                     const struct slot *first, const struct slot *end,
                                     size_t enough, size_t max_size)
{
    if (!encoder->references)
        encoder->references = zeroed_pages(NAMES_SIZE);
    out->failed |= !encoder->references;
    uint64_t ticks = first->value;
    add_thread(out, thread, ticks);
    const struct slot *head = first;
    while (head < end && out->length < enough && !out->failed) {
        /* Near the limit a batch is one record, so that no more is taken back. */
        size_t before = out->length;
        bool is_near = before + BATCH_SLOTS * (size_t)MAX_BYTES_PER_SLOT > max_size;
        size_t slots =
            MAX(is_near ? 0 : MIN((size_t)(end - head), BATCH_SLOTS), 1U + head->following);
        struct room room = {encoder, encoder->references, out, slots * MAX_BYTES_PER_SLOT, enough};
        if (!buffer_reserve(out, room.size))
            break;
        struct event_counts counted = *event_counts;
        const struct slot *next = add_batch(&room, &counted, &ticks, head, head + slots);
        if (UNLIKELY(out->length > max_size)) {
            out->length = before;
            encoder->has_taken_back = true;
            break;
        }
        *event_counts = counted;
        head = next;
    }
    return head;
}

void encoder_free(struct encoder *encoder)
{
    if (encoder->references)
        munmap(encoder->references, NAMES_SIZE);
    buffer_free(&encoder->scratch);
    *encoder = (struct encoder){0};
}
