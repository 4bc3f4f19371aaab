#include "readers/json_reader_keys.h"

static struct json_cached_key *free_way(struct json_keys *keys, struct json_key_set *set)
{
    for (size_t way = 0; way < JSON_KEY_WAYS; way++)
        if (set->ways[way].length == 0)
            return &set->ways[way];
    return &set->ways[keys->evictions++ % JSON_KEY_WAYS];
}

static struct json_key_set *set_after(struct json_keys *keys, struct text key)
{
    uint8_t *place = &keys->places[hash_text(key) % JSON_KEY_SETS];
    if (*place == 0)
        *place = ++keys->used;
    return &keys->later[*place - 1];
}

unsigned json_keys_learn(struct json_keys *keys, struct json_key_set **set, struct json *json,
                         json_key_meaning *meaning_of, const void *context)
{
    struct json_key_set *own = *set;
    const char *start = json->at;
    bool was_compared = json->end - start >= JSON_MAX_KEY_TEXT; /* or else it may be known */
    int64_t end_offset = json->end_offset;
    bool has_key = json_next_key(json);
    struct text key = has_key ? json_key(json) : (struct text){start, 0};
    unsigned meaning = has_key ? meaning_of(context, key) : JSON_NO_MORE_KEYS;
    *set = set_after(keys, key);
    if (has_key)
        json->at = json_skip_spaces(json->at, json->end);
    /* A key that was copied may have escapes, or damage that must be noted each time. */
    bool is_copy = (uintptr_t)key.bytes - (uintptr_t)start >= JSON_MAX_KEY_TEXT;
    if (!was_compared || json->error || json->end_offset != end_offset || is_copy ||
        json->at - start > JSON_MAX_KEY_TEXT)
        return meaning;
    struct json_cached_key *cached = free_way(keys, own);
    *cached = (struct json_cached_key){.next = *set,
                                       .length = (uint8_t)(json->at - start),
                                       .key_start = (uint8_t)(key.bytes - start),
                                       .key_length = (uint8_t)key.length,
                                       .meaning = (uint8_t)meaning};
    memcpy(cached->text, start, cached->length);
    return meaning;
}
