#include "record/names.h"

#include <stdatomic.h>

#include "base/wipe_on_fork.h"

enum {
    ARENA_WORDS = NAMES_SIZE / sizeof(uint32_t),
    CASUAL_WORDS = 4 * MIB / sizeof(uint32_t),
    FOREIGN_WORDS = ARENA_WORDS / 2,
    BUCKETS = 1 << 16,
};

/* A name is the index of its entry in the arena: these words, then the text. */
enum { NEXT_IN_BUCKET, LENGTH, HEADER_WORDS };

static uint32_t arena[ARENA_WORDS];
static _Atomic uint32_t arena_used = 1;
/* An entry is complete before the release in intern() links it; each acquire of a head pairs with
 * that. */
static _Atomic sidetrace_name buckets[BUCKETS];

/* Sequentially consistent, as the buckets' exchange is: either names_mirror_to finds an entry, or
 * its maker finds the mirror. */
static struct wiped mirror_page;
#define MIRROR ((uint32_t *_Atomic *)wiped_place(&mirror_page))
static const uint32_t *readable = arena;

struct text names_text(sidetrace_name name)
{
    if (name == 0 || name > ARENA_WORDS - HEADER_WORDS)
        return TEXT("");
    size_t room = (ARENA_WORDS - HEADER_WORDS - name) * sizeof(uint32_t);
    size_t length = readable[name + LENGTH];
    if (length > room || length > NAME_MAX_LENGTH)
        return TEXT("");
    return (struct text){(const char *)(readable + name + HEADER_WORDS), length};
}

static sidetrace_name find(sidetrace_name name, struct text text)
{
    while (name != 0 && (arena[name + LENGTH] != text.length ||
                         memcmp(arena + name + HEADER_WORDS, text.bytes, text.length) != 0))
        name = arena[name + NEXT_IN_BUCKET];
    return name;
}

static sidetrace_name allocate(struct text text, uint32_t limit)
{
    uint32_t words =
        HEADER_WORDS + (uint32_t)((text.length + sizeof(uint32_t) - 1) / sizeof(uint32_t));
    /* Relaxed: this only shares out space. */
    uint32_t name = atomic_load_explicit(&arena_used, memory_order_relaxed);
    do {
        if (name + words > limit)
            return 0;
    } while (!atomic_compare_exchange_weak_explicit(&arena_used, &name, name + words,
                                                    memory_order_relaxed, memory_order_relaxed));
    arena[name + LENGTH] = (uint32_t)text.length;
    memcpy(arena + name + HEADER_WORDS, text.bytes, text.length);
    return name;
}

/* Two threads may both copy an entry, with the same words. */
static void copy_entry(uint32_t *to, sidetrace_name name)
{
    size_t end = name + HEADER_WORDS + (arena[name + LENGTH] + sizeof *to - 1) / sizeof *to;
    for (size_t word = name + LENGTH; to && word < end; word++)
        __atomic_store_n(&to[word], arena[word], __ATOMIC_RELAXED);
}

void names_mirror_to(uint32_t *copy)
{
    wipe_on_fork(&mirror_page);
    atomic_store(MIRROR, copy);
    for (size_t bucket = 0; copy && bucket < BUCKETS; bucket++)
        for (sidetrace_name name = atomic_load(&buckets[bucket]); name != 0;
             name = arena[name + NEXT_IN_BUCKET])
            copy_entry(copy, name);
}

void names_read_from(const uint32_t *copy)
{
    readable = copy;
}

static sidetrace_name intern(struct text text, uint32_t limit)
{
    if (!text.bytes || text.length > NAME_MAX_LENGTH)
        return 0;
    _Atomic sidetrace_name *bucket = &buckets[hash_text(text) % BUCKETS];
    sidetrace_name head = atomic_load_explicit(bucket, memory_order_acquire);
    sidetrace_name made = 0;
    do {
        sidetrace_name found = find(head, text);
        if (found != 0)
            return found;
        if (made == 0 && (made = allocate(text, limit)) == 0)
            return 0;
        arena[made + NEXT_IN_BUCKET] = head;
    } while (!atomic_compare_exchange_weak(bucket, &head, made));
    copy_entry(atomic_load(MIRROR), made);
    return made;
}

sidetrace_name names_find(struct text text)
{
    return intern(text, 0);
}

sidetrace_name names_intern_if_room(struct text text)
{
    return intern(text, CASUAL_WORDS);
}

sidetrace_name names_intern_foreign(struct text text)
{
    return intern(text, FOREIGN_WORDS);
}

sidetrace_name sidetrace_intern_bytes(const char *text, size_t length)
{
    return intern((struct text){text, length}, ARENA_WORDS);
}

sidetrace_name sidetrace_intern(const char *text)
{
    return text ? intern(text_of(text), ARENA_WORDS) : 0;
}
