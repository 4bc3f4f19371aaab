/* A JSON parser that the caller drives, in bounded memory.
 *
 *     for (json_enter_object(json); json_next_key(json);)
 *         if (json_key_is(json, "steps")) steps = json_integer(json); else json_skip(json);
 *
 * The first error sticks: after it every loop ends and every value is empty, so check once. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/json_scan.h"

#define JSON_MAX_DEPTH 200
#define JSON_MAX_STRING (16 * MIB)

enum json_type {
    JSON_INVALID,
    JSON_NULL,
    JSON_BOOL,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
};

/* What a lenient parser has let through. */
enum json_damage { JSON_RAW_CONTROL, JSON_BAD_UTF8, JSON_NOT_FINITE, JSON_DAMAGE_KINDS };

/* Points `bytes` at the next piece of input and returns its length, or 0 at the end. For a
 * lenient parser no piece but the last ends in `n`, since the next byte tells null from nan. */
typedef size_t json_refill(void *context, const char **bytes);

struct json {
    const char *at;
    const char *end;
    json_refill *refill;
    void *context;
    int64_t end_offset;    /* of `end`, in the whole input */
    struct text key;       /* in the input where it can be, else in the scratch buffer */
    struct buffer scratch; /* a string or number that had escapes or spanned two pieces */
    int depth;
    bool at_first_member;
    bool is_lenient; /* the caller's: also reads a bare inf or nan, and notes damage */
    bool has_damage[JSON_DAMAGE_KINDS];
    int64_t damage_offsets[JSON_DAMAGE_KINDS]; /* where each was first seen */
    const char *error;                         /* NULL, or what was wrong at `error_offset` */
    int64_t error_offset;
    bool is_cut; /* the error is that the input ended */
};

void json_open_text(struct json *json, struct text text);
void json_open_stream(struct json *json, json_refill *refill, void *context);
/* Checks that only white space is left and frees the parser. 0, -EBADMSG or -ENOMEM. */
int json_close(struct json *json);
void json_fail(struct json *json, const char *error);
void json_fail_for_memory(struct json *json);

enum json_type json_peek(struct json *json);
void json_enter_object(struct json *json);
bool json_next_key(struct json *json);
void json_enter_array(struct json *json);
bool json_next_item(struct json *json);
void json_skip(struct json *json);

/* Null gives an empty text. Like a key, the text lasts until the next call. */
struct text json_string(struct json *json);
/* As it is written. It lasts until the next call. */
struct text json_number(struct json *json);
/* The number times `scale`, rounded. Null gives -1. */
int64_t json_scaled(struct json *json, int64_t scale);
bool json_bool(struct json *json);
/* The position of a string among the names, or `count`. */
unsigned json_choice(struct json *json, const char *const *names, unsigned count);

static inline int64_t json_integer(struct json *json)
{
    return json_scaled(json, 1);
}

static inline int64_t json_offset(const struct json *json)
{
    return json->end_offset - (json->end - json->at);
}

static inline struct text json_key(const struct json *json)
{
    return json->key;
}

static inline bool json_key_is(const struct json *json, const char *key)
{
    return text_is(json->key, key);
}

#define JSON_COPY_STRING(json, array) copy_text(array, sizeof(array), json_string(json))

/* Whether that byte is the very next, in this piece. */
static inline bool json_is_at(const struct json *json, char byte)
{
    return json->at != json->end && *json->at == byte;
}

/* The json_try functions are for loops over millions of values. They take a value only in its usual
 * form, with no space before it and whole in this piece. Otherwise they take nothing and give
 * false. */

/* A string without escapes, in ASCII. */
static inline bool json_try_string(struct json *json, struct text *text)
{
    const char *at = json->at;
    if (!json_is_at(json, '"'))
        return false;
    const char *quote = json_skip_plain_text(at + 1, json->end);
    if (json->end - quote <= 1 || *quote != '"' || quote - at > JSON_MAX_STRING)
        return false;
    *text = (struct text){at + 1, (size_t)(quote - at - 1)};
    json->at = quote + 1;
    return true;
}

/* A number with no sign or exponent, up to 16 digits before its point, and up to `decimals` after
 * it, which is at most 3. `value` gets it times 10^decimals. */
__attribute__((always_inline)) static inline bool
json_try_decimal(struct json *json, unsigned decimals, uint64_t *value)
{
    static const uint32_t powers[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    const char *at = json->at;
    if (json->end - at < 32)
        return false;
    uint64_t word = json_word_at(at);
    unsigned count = json_count_digits(word);
    if (count == 0 || (*at == '0' && count > 1))
        return false;
    uint64_t number = json_value_of_digits(word, count);
    if (count < 8) {
        at += count;
    } else {
        count = json_count_digits(word = json_word_at(at + 8));
        number = count > 0 ? number * powers[count] + json_value_of_digits(word, count) : number;
        at += 8 + count;
    }
    number *= powers[decimals];
    if (decimals > 0 && *at == '.') {
        count = json_count_digits(word = json_word_at(at + 1));
        if (count == 0 || count > decimals)
            return false;
        number += json_value_of_digits(word, count) * powers[decimals - count];
        at += 1 + count;
    }
    if (!json_ends_number((unsigned char)*at))
        return false;
    *value = number;
    json->at = at;
    return true;
}

/* Any number, as it is written. */
static inline bool json_try_number(struct json *json, struct text *text)
{
    const char *at = json->at;
    const char *stop = at != json->end ? json_skip_number(at, json->end) : NULL;
    if (!stop || stop == json->end || !json_ends_number((unsigned char)*stop) ||
        stop - at > JSON_MAX_STRING)
        return false;
    *text = (struct text){at, (size_t)(stop - at)};
    json->at = stop;
    return true;
}
