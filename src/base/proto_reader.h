/* Reads Protocol Buffers fields, from memory or from a file of any size. It trusts no byte. */
#pragma once

#include "base/protobuf.h"

struct proto_field {
    uint32_t number;
    enum wire_type type;
    uint64_t value;    /* a number's bits, or the length of the contents */
    struct text bytes; /* the contents; empty unless they are in memory */
};

static inline bool proto_is(const struct proto_field *field, uint32_t number, enum wire_type type)
{
    return field->number == number && field->type == type;
}

/* Takes a field off the message. False at its end, or at damage, which leaves bytes in it. */
bool proto_next(struct text *message, struct proto_field *field);

/* Offsets in a file's outermost message. */
struct proto_range {
    int64_t at;
    int64_t end;
};

/* Set the members up to `gap`, and zero the rest. */
struct proto_file {
    int fd;
    int64_t start;
    int64_t length;
    /* If not 0, the message lies in runs of this size, with `gap` other bytes between them. */
    int64_t run;
    int64_t gap;

    int error;          /* a negative errno; nothing is read after it */
    const char *damage; /* the first, or NULL */
    int64_t damage_at;
    struct buffer window;
    int64_t window_at;
};

/* As proto_next. Damage is noted, and ends only this message. A field that the file's end cuts has
 * the contents that are left. */
bool proto_file_next(struct proto_file *file, struct proto_range *message,
                     struct proto_field *field, struct proto_range *contents);
/* The bytes last until the next call. Empty after an error. */
struct text proto_file_load(struct proto_file *file, struct proto_range range);
void proto_file_note_damage(struct proto_file *file, int64_t at, const char *cause);
void proto_file_free(struct proto_file *file);
