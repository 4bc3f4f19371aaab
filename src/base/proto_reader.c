#include "base/proto_reader.h"

#include <endian.h>
#include <unistd.h>

enum { WINDOW_SIZE = 64 * KIB, LONGEST_HEAD = 2 * LONGEST_VARINT };

static struct text skip(struct text text, size_t length)
{
    return (struct text){text.bytes + length, text.length - length};
}

static inline bool take_varint(struct text *text, uint64_t *value)
{
    *value = 0;
    for (size_t at = 0; at < MIN(text->length, LONGEST_VARINT); at++) {
        *value |= (uint64_t)(text->bytes[at] & 0x7f) << 7 * at;
        if (!(text->bytes[at] & 0x80)) {
            *text = skip(*text, at + 1);
            return true;
        }
    }
    return false;
}

/* All of a field but its contents. */
static inline bool take_head(struct text *text, struct proto_field *field)
{
    uint64_t tag;
    if (!take_varint(text, &tag) || tag >> 3 == 0 || tag > UINT32_MAX)
        return false;
    *field = (struct proto_field){(uint32_t)(tag >> 3), tag & 7, .bytes = TEXT("")};
    if (field->type == WIRE_VARINT || field->type == WIRE_LENGTH)
        return take_varint(text, &field->value);
    size_t size = field->type == WIRE_FIXED64 ? 8 : field->type == WIRE_FIXED32 ? 4 : SIZE_MAX;
    if (size > text->length)
        return false;
    memcpy(&field->value, text->bytes, size);
    field->value = le64toh(field->value);
    *text = skip(*text, size);
    return true;
}

bool proto_next(struct text *message, struct proto_field *field)
{
    struct text rest = *message;
    if (!take_head(&rest, field) || (field->type == WIRE_LENGTH && field->value > rest.length))
        return false;
    field->bytes = (struct text){rest.bytes, field->type == WIRE_LENGTH ? field->value : 0};
    *message = skip(rest, field->bytes.length);
    return true;
}

static void fill_window(struct proto_file *file, int64_t at, int64_t length)
{
    file->window.length = 0;
    file->window_at = at;
    if (!buffer_reserve(&file->window, (size_t)length))
        file->error = -ENOMEM;
    for (int64_t end = at + length; at < end && file->error == 0;) {
        int64_t run = file->run > 0 ? file->run : INT64_MAX;
        ssize_t got =
            pread(file->fd, file->window.bytes + file->window.length,
                  (size_t)MIN(end - at, run - at % run), file->start + at + at / run * file->gap);
        if (got == 0 || (got < 0 && errno != EINTR))
            file->error = got == 0 ? -EIO : -errno;
        at += MAX(got, 0);
        file->window.length += (size_t)MAX(got, 0);
    }
}

struct text proto_file_load(struct proto_file *file, struct proto_range range)
{
    int64_t length = range.end - range.at;
    if (length > 0 &&
        (range.at < file->window_at || range.end > file->window_at + (int64_t)file->window.length))
        fill_window(file, range.at, MIN(MAX(length, WINDOW_SIZE), file->length - range.at));
    return length <= 0 || file->error
               ? TEXT("")
               : (struct text){file->window.bytes + (range.at - file->window_at), (size_t)length};
}

void proto_file_note_damage(struct proto_file *file, int64_t at, const char *cause)
{
    if (file->damage || file->error)
        return;
    file->damage = cause;
    file->damage_at = at;
}

bool proto_file_next(struct proto_file *file, struct proto_range *message,
                     struct proto_field *field, struct proto_range *contents)
{
    if (message->at >= message->end || file->error)
        return false;
    int64_t head_end = MIN(message->at + LONGEST_HEAD, message->end);
    struct text head = proto_file_load(file, (struct proto_range){message->at, head_end});
    if (!take_head(&head, field)) {
        proto_file_note_damage(file, message->at, "a field has no valid tag or number");
        return false;
    }
    contents->at = contents->end = head_end - (int64_t)head.length;
    uint64_t room = (uint64_t)(message->end - contents->at);
    if (field->type == WIRE_LENGTH && field->value > room) {
        if (message->end < file->length) {
            proto_file_note_damage(file, message->at, "a field is longer than its message");
            return false;
        }
        proto_file_note_damage(file, file->length, "it is cut short");
    }
    contents->end += field->type == WIRE_LENGTH ? (int64_t)MIN(field->value, room) : 0;
    message->at = contents->end;
    return true;
}

void proto_file_free(struct proto_file *file)
{
    buffer_free(&file->window);
}
