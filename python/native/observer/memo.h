/* Interned names by a 64-bit hash, for all threads, without a lock. Nothing is ever removed, so one
 * that is full only sends new keys the slower way. A zeroed one is empty. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"
#include "sidetrace.h"

enum { MEMO_BITS = 13, MEMO_PLACES = 1 << MEMO_BITS, MEMO_PROBES = 64 };

/* A small index leads to entries in the order of their making, which keeps them on few pages. */
struct memo {
    _Atomic uint16_t index[MEMO_PLACES]; /* memo_add releases an entry to memo_find's acquire */
    struct {
        uint64_t key;
        sidetrace_name name;
    } entries[MEMO_PLACES / 2];
    _Atomic size_t made; /* only shares out the entries */
};

static inline size_t memo_place(uint64_t key, size_t probe)
{
    return ((key >> (64 - MEMO_BITS)) + probe) % MEMO_PLACES;
}

/* 0 if the key is not known. */
static inline sidetrace_name memo_find(const struct memo *memo, uint64_t key)
{
    for (size_t probe = 0; probe < MEMO_PROBES; probe++) {
        uint16_t number =
            atomic_load_explicit(&memo->index[memo_place(key, probe)], memory_order_acquire);
        if (number == 0)
            break;
        if (memo->entries[number - 1].key == key)
            return memo->entries[number - 1].name;
    }
    return 0;
}

void memo_add(struct memo *memo, uint64_t key, sidetrace_name name);

/* The bundles of strings that describe operators' inputs. Only those worth their room are kept. */
struct bundle_memo {
    /* Apart, so that real scalars that keep changing can use up only their own room. */
    struct memo with_reals, others;
    _Atomic uint64_t seen[MEMO_PLACES]; /* a hint, which orders nothing */
};

struct bundle_key {
    uint64_t hash;
    bool has_real; /* among its scalars */
};

/* To keep for inputs that can have no bundle, or each call would make one in vain. */
#define NO_BUNDLE UINT32_MAX

static inline struct memo *bundle_memo_part(struct bundle_memo *memo, struct bundle_key key)
{
    return key.has_real ? &memo->with_reals : &memo->others;
}

/* For a key that was not found. `optimizer_step` numbers the optimizer's step that the thread is
 * in, and is 0 outside one. */
bool bundle_memo_wants(struct bundle_memo *memo, struct bundle_key key, uint32_t optimizer_step);
