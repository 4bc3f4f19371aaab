#include "history/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/proto_reader.h"
#include "journal/format.h"

enum { BLOCK_IDENTITY = 1, BLOCK_ROWS, BLOCK_CAPTURE };
enum { IDENTITY_RANK = 1, IDENTITY_HOST };
enum { CAPTURE_TIME = 1, CAPTURE_FIRST_STEP, CAPTURE_LAST_STEP, CAPTURE_TRIGGER, CAPTURE_PATH };
/* Damage costs a block, so they are small. */
enum { ROWS_IN_BLOCK = 256 };
/* Far beyond what the writer makes. */
enum { MAX_FILE_SIZE = 256 * MIB, MAX_FILE_ROWS = 1 << 21 };

static size_t begin_block(struct buffer *out)
{
    size_t begun = out->length;
    buffer_add(out, &(struct block_header){0}, sizeof(struct block_header));
    return begun;
}

static void end_block(struct buffer *out, size_t begun, uint32_t type)
{
    if (out->failed)
        return;
    struct block_header header = {type, .length = (uint32_t)(out->length - begun - sizeof header)};
    header.payload_crc = journal_crc(out->bytes + begun + sizeof header, header.length);
    header.header_crc = block_header_crc(&header);
    memcpy(out->bytes + begun, &header, sizeof header);
}

void history_add_header(struct buffer *out, int64_t rank, const char *host)
{
    struct journal_header header = {.version = HISTORY_VERSION};
    memcpy(header.magic, HISTORY_MAGIC, sizeof header.magic);
    buffer_add(out, &header, sizeof header);
    size_t begun = begin_block(out);
    proto_add_integer(out, IDENTITY_RANK, rank);
    proto_add_bytes(out, IDENTITY_HOST, text_of(host));
    end_block(out, begun, BLOCK_IDENTITY);
}

static char *put_varint(char *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at++ = (char)value;
    return at;
}

static void add_row(struct buffer *out, const struct history_row *row,
                    const struct history_row *previous)
{
    if (!buffer_reserve(out, (size_t)(ROW_FIELDS + 1) * LONGEST_VARINT))
        return;
    uint64_t changed = 0;
    for (size_t field = 0; field < ROW_FIELDS; field++)
        changed |= (uint64_t)(row->of[field] != previous->of[field]) << field;
    char *at = put_varint(out->bytes + out->length, changed);
    for (size_t field = 0; field < ROW_FIELDS; field++)
        if (changed >> field & 1)
            at = put_varint(at, zigzag((uint64_t)row->of[field] - (uint64_t)previous->of[field]));
    out->length = (size_t)(at - out->bytes);
}

void history_add_rows(struct buffer *out, const struct history_row *rows, size_t count)
{
    static const struct history_row zeros;
    for (size_t first = 0; first < count; first += ROWS_IN_BLOCK) {
        size_t begun = begin_block(out);
        for (size_t at = first; at < MIN(first + ROWS_IN_BLOCK, count); at++)
            add_row(out, &rows[at], at == first ? &zeros : &rows[at - 1]);
        end_block(out, begun, BLOCK_ROWS);
    }
}

void history_add_capture(struct buffer *out, const struct history_capture *capture)
{
    size_t begun = begin_block(out);
    proto_add_integer(out, CAPTURE_TIME, capture->unix_ns);
    proto_add_integer(out, CAPTURE_FIRST_STEP, capture->first_step);
    proto_add_integer(out, CAPTURE_LAST_STEP, capture->last_step);
    proto_add_bytes(out, CAPTURE_TRIGGER, text_of(capture->trigger));
    proto_add_bytes(out, CAPTURE_PATH, text_of(capture->path));
    end_block(out, begun, BLOCK_CAPTURE);
}

static inline bool take_varint(struct text *rest, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < MIN(rest->length, LONGEST_VARINT); at++) {
        sum |= (uint64_t)(rest->bytes[at] & 0x7f) << 7 * at;
        if (!(rest->bytes[at] & 0x80)) {
            *rest = text_from(*rest, at + 1);
            *value = sum;
            return true;
        }
    }
    return false;
}

/* Each of these gives 0, -EBADMSG or -ENOMEM. */
static int decode_rows(struct history_file *file, struct text payload)
{
    struct history_row row = {0};
    while (payload.length > 0) {
        uint64_t changed, change;
        if (!take_varint(&payload, &changed))
            return -EBADMSG;
        for (; changed; changed &= changed - 1) {
            int field = __builtin_ctzll(changed);
            if (!take_varint(&payload, &change))
                return -EBADMSG;
            if (field >= ROW_FIELDS) /* of a later release */
                continue;
            row.of[field] = (int64_t)((uint64_t)row.of[field] + unzigzag(change));
            if (row.of[field] < 0)
                return -EBADMSG;
        }
        if (row.of[ROW_STEPS] == 0 || file->rows.count >= MAX_FILE_ROWS)
            return -EBADMSG;
        struct history_row *added = ARRAY_PUSH(&file->rows);
        if (!added)
            return -ENOMEM;
        *added = row;
    }
    return 0;
}

static int decode_identity(struct history_file *file, struct text payload)
{
    for (struct proto_field field; proto_next(&payload, &field);) {
        if (proto_is(&field, IDENTITY_RANK, WIRE_VARINT) && field.value <= INT32_MAX)
            file->rank = (int64_t)field.value;
        else if (proto_is(&field, IDENTITY_HOST, WIRE_LENGTH))
            copy_text(file->host, sizeof file->host, field.bytes);
    }
    return payload.length == 0 ? 0 : -EBADMSG;
}

static int decode_capture(struct history_file *file, struct text payload)
{
    struct history_capture capture = {0};
    struct text path = {0};
    for (struct proto_field field; proto_next(&payload, &field);) {
        if (proto_is(&field, CAPTURE_TIME, WIRE_VARINT))
            capture.unix_ns = (int64_t)field.value;
        else if (proto_is(&field, CAPTURE_FIRST_STEP, WIRE_VARINT))
            capture.first_step = (int64_t)field.value;
        else if (proto_is(&field, CAPTURE_LAST_STEP, WIRE_VARINT))
            capture.last_step = (int64_t)field.value;
        else if (proto_is(&field, CAPTURE_TRIGGER, WIRE_LENGTH))
            copy_text(capture.trigger, sizeof capture.trigger, field.bytes);
        else if (proto_is(&field, CAPTURE_PATH, WIRE_LENGTH))
            path = field.bytes;
    }
    if (payload.length > 0 || path.length == 0 || capture.unix_ns < 0)
        return -EBADMSG;
    capture.path = strndup(path.bytes, path.length);
    struct history_capture *added = capture.path ? ARRAY_PUSH(&file->captures) : NULL;
    if (!added) {
        free(capture.path);
        return -ENOMEM;
    }
    *added = capture;
    return 0;
}

static int decode_block(struct history_file *file, const struct block_header *header,
                        struct text payload)
{
    if (journal_crc(payload.bytes, payload.length) != header->payload_crc)
        return -EBADMSG;
    switch (header->type) {
    case BLOCK_IDENTITY:
        return decode_identity(file, payload);
    case BLOCK_ROWS:
        return decode_rows(file, payload);
    case BLOCK_CAPTURE:
        return decode_capture(file, payload);
    default:
        return header->type & BLOCK_OPTIONAL ? 0 : -EBADMSG;
    }
}

static int decode_blocks(struct history_file *file, struct text bytes, size_t at)
{
    struct block_header header;
    while (bytes.length - at >= sizeof header) {
        memcpy(&header, bytes.bytes + at, sizeof header);
        if (block_header_crc(&header) != header.header_crc) {
            file->damaged_size++; /* the next block may begin at any byte */
            at++;
            continue;
        }
        if (header.length > bytes.length - at - sizeof header)
            break;
        struct text payload = {bytes.bytes + at + sizeof header, header.length};
        int err = decode_block(file, &header, payload);
        if (err == -ENOMEM)
            return err;
        file->damaged_size += err ? sizeof header + header.length : 0;
        at += sizeof header + header.length;
    }
    file->whole_size = at;
    file->is_cut = at < bytes.length;
    return 0;
}

int history_file_decode(struct history_file *file, struct text bytes)
{
    struct journal_header header;
    *file = (struct history_file){.rank = -1};
    bool has_magic =
        memcmp(bytes.bytes, HISTORY_MAGIC, MIN(bytes.length, sizeof header.magic)) == 0;
    if (!has_magic)
        file->damaged_size = MIN(bytes.length, sizeof header);
    if (bytes.length < sizeof header) {
        file->is_cut = has_magic && bytes.length > 0;
        return 0;
    }
    memcpy(&header, bytes.bytes, sizeof header);
    if (has_magic && header.version > HISTORY_VERSION)
        return -EPROTO;
    return decode_blocks(file, bytes, sizeof header);
}

int history_file_read(struct history_file *file, int fd)
{
    struct stat status;
    *file = (struct history_file){.rank = -1};
    if (fstat(fd, &status) != 0)
        return -errno;
    if (!S_ISREG(status.st_mode) || status.st_size > MAX_FILE_SIZE)
        return S_ISREG(status.st_mode) ? -EFBIG : -EINVAL;
    size_t size = (size_t)status.st_size, done = 0;
    char *bytes = malloc(size + 1);
    if (!bytes)
        return -ENOMEM;
    ssize_t got = 0;
    while (done < size && (got = pread(fd, bytes + done, size - done, (off_t)done)) > 0)
        done += (size_t)got;
    int err = got < 0 ? -errno : history_file_decode(file, (struct text){bytes, done});
    free(bytes);
    return err;
}

void history_file_free(struct history_file *file)
{
    ARRAY_EACH (capture, &file->captures)
        free(capture->path);
    free(file->captures.items);
    free(file->rows.items);
    *file = (struct history_file){0};
}
