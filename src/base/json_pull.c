/* Most tokens lie whole in one piece of input and hold nothing odd. Those are used where they lie.
 * The others take a slow way, byte by byte into the scratch buffer, which alone finds errors. */
#include "base/json_pull.h"

#include "base/escape.h"
#include "base/number.h"

#define SLOW_WAY __attribute__((noinline))

enum { END_OF_INPUT = -1 };

void json_open_text(struct json *json, struct text text)
{
    *json = (struct json){.at = text.bytes,
                          .end = text.bytes + text.length,
                          .end_offset = (int64_t)text.length,
                          .key = TEXT("")};
}

void json_open_stream(struct json *json, json_refill *refill, void *context)
{
    *json = (struct json){.refill = refill, .context = context, .key = TEXT("")};
}

void json_fail(struct json *json, const char *error)
{
    if (!json->error) {
        json->error = error;
        json->error_offset = json_offset(json);
    }
    json->key = TEXT("");
    json->at = json->end;
    json->refill = NULL;
    json->scratch.length = 0;
}

void json_fail_for_memory(struct json *json)
{
    json->scratch.failed = true;
    json_fail(json, "out of memory");
}

static SLOW_WAY int peek_next_piece(struct json *json)
{
    if (!json->refill)
        return END_OF_INPUT;
    size_t length = json->refill(json->context, &json->at);
    json->end = length > 0 ? json->at + length : json->at;
    json->end_offset += (int64_t)length;
    return length > 0 ? (unsigned char)*json->at : END_OF_INPUT;
}

static inline int peek_byte(struct json *json)
{
    return UNLIKELY(json->at == json->end) ? peek_next_piece(json) : (unsigned char)*json->at;
}

static void fail_expecting(struct json *json, const char *error)
{
    if (!json->error)
        json->is_cut = peek_byte(json) == END_OF_INPUT;
    json_fail(json, json->is_cut ? "the text ends too early" : error);
}

static bool accept(struct json *json, int byte)
{
    if (peek_byte(json) != byte)
        return false;
    json->at++;
    return true;
}

static SLOW_WAY int peek_token_slowly(struct json *json)
{
    int byte;
    while (json_is_space(byte = peek_byte(json)))
        json->at++;
    return byte;
}

static inline int peek_token(struct json *json)
{
    for (const char *at = json->at; at != json->end; at++) {
        int byte = (unsigned char)*at;
        if (byte > ' ' || !json_is_space(byte)) {
            json->at = at;
            return byte;
        }
    }
    return peek_token_slowly(json);
}

static inline bool expect(struct json *json, int byte, const char *error)
{
    if (UNLIKELY(peek_token(json) != byte)) {
        fail_expecting(json, error);
        return false;
    }
    json->at++;
    return true;
}

int json_close(struct json *json)
{
    if (peek_token(json) != END_OF_INPUT)
        json_fail(json, "more text follows the value");
    int err = json->scratch.failed ? -ENOMEM : json->error ? -EBADMSG : 0;
    buffer_free(&json->scratch);
    return err;
}

static SLOW_WAY enum json_type type_of_word(const struct json *json, int byte)
{
    bool is_nan = byte == 'N' || (byte == 'n' && json->end - json->at > 1 && json->at[1] == 'a');
    if (json->is_lenient && (is_nan || byte == 'i' || byte == 'I'))
        return JSON_NUMBER;
    return byte == 't' || byte == 'f' ? JSON_BOOL : byte == 'n' ? JSON_NULL : JSON_INVALID;
}

static inline enum json_type peek_type(struct json *json)
{
    int byte = peek_token(json);
    return json_is_digit(byte) || byte == '-' ? JSON_NUMBER
           : byte == '"'                      ? JSON_STRING
           : byte == '['                      ? JSON_ARRAY
           : byte == '{'                      ? JSON_OBJECT
                                              : type_of_word(json, byte);
}

enum json_type json_peek(struct json *json)
{
    return peek_type(json);
}

static void keep(struct json *json, const void *bytes, size_t length)
{
    buffer_add(&json->scratch, bytes, length);
    if (json->scratch.failed)
        json_fail_for_memory(json);
    else if (json->scratch.length > JSON_MAX_STRING)
        json_fail(json, "a value is longer than 16 MiB");
}

static void keep_code_point(struct json *json, uint32_t code)
{
    static const unsigned char lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    if (code >= 0xd800 && code <= 0xdfff) {
        /* Half a pair: a byte from json_add_bytes, or else the replacement character. */
        unsigned char byte = code & 0xff;
        if (code >= 0xdc80 && code <= 0xdcff) {
            keep(json, &byte, 1);
            return;
        }
        code = 0xfffd;
    }
    unsigned char bytes[4];
    size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t at = length - 1; at > 0; at--, code >>= 6)
        bytes[at] = 0x80 | (code & 0x3f);
    bytes[0] = (unsigned char)(lead[length] | code);
    keep(json, bytes, length);
}

/* Reads what follows a backslash, as one UTF-16 unit. */
static uint32_t read_escape(struct json *json)
{
    static const char written[] = "\"\\/bfnrt";
    static const char meant[] = "\"\\/\b\f\n\r\t";
    for (size_t at = 0; written[at]; at++)
        if (accept(json, written[at]))
            return (uint32_t)meant[at];
    uint32_t unit = 0;
    bool is_valid = accept(json, 'u');
    for (int place = 0; place < 4 && is_valid; place++) {
        int byte = peek_byte(json);
        is_valid = json_is_digit(byte) || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'f');
        unit = 16 * unit + (uint32_t)(json_is_digit(byte) ? byte - '0' : (byte | 0x20) - 'a' + 10);
        json->at += is_valid;
    }
    if (is_valid)
        return unit;
    fail_expecting(json, "a bad escape in a string");
    return 0;
}

/* Reads a run of escapes, joining the halves of surrogate pairs. */
static void read_escapes(struct json *json)
{
    uint32_t high = 0;
    while (accept(json, '\\')) {
        uint32_t unit = read_escape(json);
        if (high && unit >= 0xdc00 && unit <= 0xdfff)
            unit = 0x10000 + ((high - 0xd800) << 10) + (unit - 0xdc00);
        else if (high)
            keep_code_point(json, high);
        high = unit >= 0xd800 && unit <= 0xdbff ? unit : 0;
        if (!high)
            keep_code_point(json, unit);
    }
    if (high)
        keep_code_point(json, high);
}

static void note_damage(struct json *json, enum json_damage damage, int64_t offset)
{
    if (!json->has_damage[damage])
        json->damage_offsets[damage] = offset;
    json->has_damage[damage] = true;
}

static void read_beyond_ascii(struct json *json)
{
    int64_t offset = json_offset(json);
    size_t start = json->scratch.length;
    while (peek_byte(json) >= 0x80)
        keep(json, json->at++, 1);
    if (peek_byte(json) == END_OF_INPUT)
        return; /* half a character at a cut is not damage of its own */
    const unsigned char *bytes = (const unsigned char *)json->scratch.bytes;
    for (size_t at = start, length; at < json->scratch.length; at += length) {
        if ((length = utf8_sequence_length(bytes + at, json->scratch.length - at)) == 0) {
            note_damage(json, JSON_BAD_UTF8, offset + (int64_t)(at - start));
            return;
        }
    }
}

/* Raw control characters are let through: Kineto writes them. */
static SLOW_WAY struct text read_string_slowly(struct json *json)
{
    json->scratch.length = 0;
    expect(json, '"', "expected a string");
    for (int byte; (byte = peek_byte(json)) != '"';) {
        if (byte == END_OF_INPUT) {
            fail_expecting(json, NULL);
            return TEXT("");
        }
        if (byte == '\\') {
            read_escapes(json);
        } else if (byte >= 0x80) {
            read_beyond_ascii(json);
        } else {
            if (byte < ' ')
                note_damage(json, JSON_RAW_CONTROL, json_offset(json));
            const char *start = json->at;
            json->at = json_skip_plain_text(start + 1, json->end);
            keep(json, start, (size_t)(json->at - start));
        }
    }
    json->at++;
    return buffer_text(&json->scratch);
}

static inline struct text read_string(struct json *json)
{
    struct text text;
    peek_token(json);
    return json_try_string(json, &text) ? text : read_string_slowly(json);
}

static void read_word(struct json *json, const char *word)
{
    for (; *word; word++)
        if (!accept(json, *word))
            fail_expecting(json, "expected a value");
}

static SLOW_WAY struct text read_number_slowly(struct json *json)
{
    json->scratch.length = 0;
    if (peek_type(json) != JSON_NUMBER)
        fail_expecting(json, "expected a number");
    int64_t offset = json_offset(json);
    while (!json_ends_number(peek_byte(json)))
        keep(json, json->at++, 1);
    struct text text = buffer_text(&json->scratch);
    const char *end = text.bytes + text.length;
    double value;
    if (json->is_lenient && peek_byte(json) == END_OF_INPUT) { /* a cut may have taken digits */
        fail_expecting(json, NULL);
    } else if (json->is_lenient && number_not_finite(text, &value)) {
        note_damage(json, JSON_NOT_FINITE, offset);
    } else if (!json->error && json_skip_number(text.bytes, end) != end) {
        json_fail(json, text.bytes[0] > '9' ? "expected a value" : "a malformed number");
        json->error_offset = offset;
    }
    return buffer_text(&json->scratch);
}

static inline struct text read_number(struct json *json)
{
    struct text text;
    peek_token(json);
    return json_try_number(json, &text) ? text : read_number_slowly(json);
}

struct text json_number(struct json *json)
{
    return read_number(json);
}

static void enter(struct json *json, int opening, const char *error)
{
    if (expect(json, opening, error) && ++json->depth > JSON_MAX_DEPTH)
        json_fail(json, "values are nested too deeply: over 200 levels");
    json->at_first_member = true;
}

static inline bool next_member(struct json *json, int closing)
{
    bool is_first = json->at_first_member;
    json->at_first_member = false;
    if (peek_token(json) == closing) {
        json->at++;
        json->depth--;
        return false;
    }
    return !json->error && (is_first || expect(json, ',', "expected a comma"));
}

void json_enter_object(struct json *json)
{
    enter(json, '{', "expected an object");
}

void json_enter_array(struct json *json)
{
    enter(json, '[', "expected an array");
}

bool json_next_item(struct json *json)
{
    return next_member(json, ']');
}

static SLOW_WAY bool read_key_slowly(struct json *json)
{
    json->key = read_string_slowly(json);
    return expect(json, ':', "expected a colon");
}

bool json_next_key(struct json *json)
{
    if (!next_member(json, '}'))
        return false;
    peek_token(json);
    const char *start = json->at;
    if (json_try_string(json, &json->key) && *json->at == ':') {
        json->at++;
        return true;
    }
    json->at = start; /* looking for the colon may replace the piece, so the key is copied */
    return read_key_slowly(json);
}

struct text json_string(struct json *json)
{
    if (peek_token(json) != 'n')
        return read_string(json);
    read_word(json, "null");
    return TEXT("");
}

int64_t json_scaled(struct json *json, int64_t scale)
{
    int64_t value = -1;
    if (peek_type(json) == JSON_NULL)
        read_word(json, "null");
    else if (number_scaled(read_number(json), scale, &value) != 0)
        json_fail(json, "a number is out of range");
    return value;
}

bool json_bool(struct json *json)
{
    bool value = peek_token(json) == 't';
    read_word(json, value ? "true" : "false");
    return value;
}

unsigned json_choice(struct json *json, const char *const *names, unsigned count)
{
    struct text name = json_string(json);
    unsigned at = 0;
    while (at < count && !text_is(name, names[at]))
        at++;
    return at;
}

void json_skip(struct json *json) /* NOLINT(misc-no-recursion): JSON_MAX_DEPTH bounds it */
{
    switch (peek_type(json)) {
    case JSON_OBJECT:
        for (json_enter_object(json); json_next_key(json);)
            json_skip(json);
        break;
    case JSON_ARRAY:
        for (json_enter_array(json); json_next_item(json);)
            json_skip(json);
        break;
    case JSON_NULL:
        read_word(json, "null");
        break;
    case JSON_STRING:
        read_string(json);
        break;
    case JSON_BOOL:
        json_bool(json);
        break;
    case JSON_NUMBER:
        read_number(json);
        break;
    case JSON_INVALID:
        fail_expecting(json, "expected a value");
        break;
    }
}
