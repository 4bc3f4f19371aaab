#include "readers/json_reader_input.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GZIP_WINDOW_BITS = 16 + MAX_WBITS };

static size_t read_file(struct json_input *input, void *to, size_t room)
{
    size_t length = 0;
    while (length < room && input->error == 0) {
        ssize_t got = input->size > 0
                          ? pread(input->fd, (char *)to + length, room - length, input->position)
                          : read(input->fd, (char *)to + length, room - length);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            input->error = -errno;
        length += (size_t)MAX(got, 0);
        input->position += MAX(got, 0);
    }
    return length;
}

static bool has_packed_bytes(struct json_input *input)
{
    if (input->stream.avail_in == 0) {
        input->stream.next_in = input->packed;
        input->stream.avail_in = (uInt)read_file(input, input->packed, sizeof input->packed);
    }
    return input->stream.avail_in > 0;
}

void json_input_open(struct json_input *input, int fd)
{
    struct stat file;
    input->fd = fd;
    input->size = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) ? file.st_size : 0;
    input->is_gzip =
        has_packed_bytes(input) && input->packed[0] == 0x1f && input->packed[1] == 0x8b;
    if (input->is_gzip && inflateInit2(&input->stream, GZIP_WINDOW_BITS) != Z_OK)
        input->error = -ENOMEM;
    if (pftrace_is_ours((struct text){(char *)input->packed, input->stream.avail_in}) &&
        !(input->pftrace = calloc(1, sizeof *input->pftrace)))
        input->error = -ENOMEM;
}

static size_t read_pftrace(struct json_input *input, char *to, size_t room)
{
    struct pftrace_decoder *decoder = input->pftrace;
    size_t length = 0;
    while (length < room && !input->damage && input->error == 0) {
        size_t more = MIN(room - length, decoder->json.length - input->pftrace_taken);
        memcpy(to + length, buffer_text(&decoder->json).bytes + input->pftrace_taken, more);
        length += more;
        input->pftrace_taken += more;
        if (length == room || decoder->has_ended)
            break;
        decoder->json.length = input->pftrace_taken = 0;
        if (pftrace_decode_next(decoder))
            continue;
        if (has_packed_bytes(input))
            buffer_add(&decoder->file, input->packed, input->stream.avail_in);
        else
            input->is_inside_member = !pftrace_finish(decoder);
        input->stream.avail_in = 0;
        input->damage = decoder->damage;
        input->error = pftrace_has_failed(decoder) ? -ENOMEM : input->error;
    }
    return length;
}

static size_t read_gzip(struct json_input *input, char *to, size_t room)
{
    z_stream *stream = &input->stream;
    stream->next_out = (unsigned char *)to;
    stream->avail_out = (uInt)room;
    while (stream->avail_out > 0 && !input->damage && input->error == 0) {
        if (!has_packed_bytes(input) && !input->is_inside_member)
            break;
        if (!input->is_inside_member && *stream->next_in == 0) { /* padding to a block's end */
            stream->next_in++;
            stream->avail_in--;
            continue;
        }
        int status = inflate(stream, Z_NO_FLUSH);
        input->is_inside_member = status != Z_STREAM_END;
        if (status == Z_STREAM_END)
            inflateReset(stream);
        else if (status == Z_BUF_ERROR)
            break;
        else if (status == Z_MEM_ERROR)
            input->error = -ENOMEM;
        else if (status != Z_OK)
            input->damage = "the gzip data is damaged";
    }
    return room - stream->avail_out;
}

static size_t read_plain(struct json_input *input, char *to, size_t room)
{
    size_t sniffed = MIN(input->stream.avail_in, room);
    memcpy(to, input->stream.next_in, sniffed);
    input->stream.next_in += sniffed;
    input->stream.avail_in -= (uInt)sniffed;
    return sniffed + read_file(input, to + sniffed, room - sniffed);
}

struct text json_input_next(struct json_input *input, char *room, size_t size)
{
    size_t length = input->holds_n;
    room[0] = 'n';
    length += (input->pftrace   ? read_pftrace
               : input->is_gzip ? read_gzip
                                : read_plain)(input, room + length, size - length);
    input->holds_n = length == size && room[length - 1] == 'n';
    struct text text = {room, length - input->holds_n};
    if (input->has_begun)
        return text;
    input->has_begun = true;
    if (text_starts(text, "\xff\xfe") || text_starts(text, "\xfe\xff"))
        input->damage = "the text is UTF-16; save it as UTF-8";
    input->mark_length = text_starts(text, "\xef\xbb\xbf") ? 3 : 0;
    return text_from(text, input->mark_length);
}

struct json_input_status json_input_status(const struct json_input *input)
{
    return (struct json_input_status){
        .position = input->position,
        .damage_position = input->pftrace   ? input->pftrace->position
                           : input->is_gzip ? input->position - input->stream.avail_in
                                            : 0,
        .mark_length = input->mark_length,
        .damage = input->damage,
        .error = input->error,
        .is_gzip = input->is_gzip,
        .is_pftrace = input->pftrace != NULL,
        .is_inside_member = input->is_inside_member};
}

void json_input_close(struct json_input *input)
{
    if (input->is_gzip)
        inflateEnd(&input->stream);
    if (input->pftrace)
        pftrace_decoder_free(input->pftrace);
    free(input->pftrace);
}
