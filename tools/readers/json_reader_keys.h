/* A cache of objects' keys. A trace repeats a few sequences of keys, so the text from the end of a
 * value to the start of the next has nearly always followed the same key before. One comparison
 * then stands for parsing it and looking the key up. The layout is learned from the file. */
#pragma once

#include "base/json_pull.h"

enum { JSON_KEY_SETS = 64, JSON_KEY_WAYS = 8, JSON_MAX_KEY_TEXT = 48 };
enum { JSON_NO_MORE_KEYS, JSON_FIRST_MEANING };

/* Up to 255. It must always give the same for a key. */
typedef unsigned json_key_meaning(const void *context, struct text key);

/* A key with the comma, the colon and the spaces around it; or the end of an object. */
struct json_cached_key {
    char text[JSON_MAX_KEY_TEXT];
    struct json_key_set *next;
    uint8_t length; /* 0 if it is unused */
    uint8_t key_start;
    uint8_t key_length;
    uint8_t meaning;
};

/* What has followed the keys that hash to it. */
struct json_key_set {
    struct json_cached_key ways[JSON_KEY_WAYS];
};

/* For one kind of object. A zeroed one is empty, and it must not move. */
struct json_keys {
    unsigned evictions;
    /* By a key's hash, its set's position plus one. Given out in order, so that a small file
     * touches few pages. */
    uint8_t places[JSON_KEY_SETS];
    uint8_t used;
    struct json_key_set first; /* apart, since these have no comma */
    struct json_key_set later[JSON_KEY_SETS];
};

/* json_keys_next, for text that is not in the cache. */
unsigned json_keys_learn(struct json_keys *keys, struct json_key_set **set, struct json *json,
                         json_key_meaning *meaning_of, const void *context);

/* As json_enter_object. It gives the set for the first json_keys_next. */
static inline struct json_key_set *json_keys_enter(struct json_keys *keys, struct json *json)
{
    if (json_is_at(json, '{') && json->depth < JSON_MAX_DEPTH) {
        json->at++;
        json->depth++;
        json->at_first_member = true;
    } else {
        json_enter_object(json);
    }
    return &keys->first;
}

/* JSON_MAX_KEY_TEXT bytes can be read at `at`. */
static inline bool json_key_matches(const struct json_cached_key *key, const char *at)
{
    typedef uint64_t block __attribute__((vector_size(16), aligned(1), may_alias));
    static const unsigned char ones_then_zeros[2 * JSON_MAX_KEY_TEXT] = {
        [0 ... JSON_MAX_KEY_TEXT - 1] = 0xff};
    const block *mask = (const block *)(ones_then_zeros + JSON_MAX_KEY_TEXT - key->length);
    const block *known = (const block *)key->text;
    const block *found = (const block *)at;
    block difference = ((known[0] ^ found[0]) & mask[0]) | ((known[1] ^ found[1]) & mask[1]) |
                       ((known[2] ^ found[2]) & mask[2]);
    return (difference[0] | difference[1]) == 0;
}

/* As json_next_key, but it gives the key's meaning or JSON_NO_MORE_KEYS. */
__attribute__((always_inline)) static inline unsigned
json_keys_next(struct json_keys *keys, struct json_key_set **set, struct json *json,
               json_key_meaning *meaning_of, const void *context)
{
    const char *at = json->at;
    const struct json_cached_key *key = (*set)->ways;
    const struct json_cached_key *end =
        json->end - at >= JSON_MAX_KEY_TEXT ? key + JSON_KEY_WAYS : key;
    for (; key < end && key->length > 0; key++) {
        if (!json_key_matches(key, at))
            continue;
        json->at = at + key->length;
        json->key = (struct text){at + key->key_start, key->key_length};
        json->at_first_member = false;
        *set = key->next;
        if (key->meaning == JSON_NO_MORE_KEYS)
            json->depth--;
        return key->meaning;
    }
    struct json_key_set *next = *set; /* a copy, so that the caller's can stay in a register */
    unsigned meaning = json_keys_learn(keys, &next, json, meaning_of, context);
    *set = next;
    return meaning;
}
