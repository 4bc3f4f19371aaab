#include "journal/writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "journal/info.h"

enum { FLUSH_SIZE = 256 * KIB };

void journal_writer_init(struct journal_writer *writer, struct own_fd file, int64_t max_size,
                         uint32_t version)
{
    *writer = (struct journal_writer){
        .file = file, .max_size = max_size, .encoder.is_version_1 = version == 1};
    struct journal_header header = {.version = version};
    memcpy(header.magic, JOURNAL_MAGIC, sizeof header.magic);
    buffer_add(&writer->pending, &header, sizeof header);
}

void journal_writer_free(struct journal_writer *writer)
{
    buffer_free(&writer->pending);
    encoder_free(&writer->encoder);
}

void journal_flush(struct journal_writer *writer)
{
    if (writer->error == 0 && !own_fd_is_intact(writer->file))
        writer->error = -EBADF;
    if (writer->error == 0)
        writer->error = writer->pending.failed ? -ENOMEM
                                               : write_all(writer->file.fd, writer->pending.bytes,
                                                           writer->pending.length);
    writer->written += (int64_t)writer->pending.length;
    writer->pending.length = 0;
}

static int64_t max_pending(const struct journal_writer *writer)
{
    return writer->max_size - writer->written - writer->reserved_size;
}

static size_t begin_block(struct journal_writer *writer)
{
    size_t start = writer->pending.length;
    buffer_add(&writer->pending, &(struct block_header){0}, sizeof(struct block_header));
    return start;
}

static void end_block(struct journal_writer *writer, size_t start, uint32_t type)
{
    if (writer->pending.failed)
        return;
    struct block_header header = {
        .type = type, .length = (uint32_t)(writer->pending.length - start - sizeof header)};
    header.payload_crc = journal_crc(writer->pending.bytes + start + sizeof header, header.length);
    header.header_crc = block_header_crc(&header);
    memcpy(writer->pending.bytes + start, &header, sizeof header);
}

/* Takes back a block that passed the size limit, unless it is one that the journal cannot lack. */
static void enforce_size(struct journal_writer *writer, size_t start, bool is_needed)
{
    if (is_needed || !(writer->is_full || (int64_t)writer->pending.length > max_pending(writer)))
        return;
    writer->is_full = true;
    writer->pending.length = start;
}

void journal_add_info(struct journal_writer *writer, const struct trace_info *info)
{
    size_t start = begin_block(writer);
    struct trace_info fitted = *info; /* it is written at each stage, and events come first */
    job_facts_cut_command(&fitted.job, (size_t)MAX(writer->max_size, JOURNAL_MIN_SIZE) / 64);
    info_encode(&writer->pending, &fitted);
    end_block(writer, start, BLOCK_INFO);
    /* The final report is longer by its message, and by one for each source. */
    size_t growth =
        sizeof info->report.message + info->report.source_count * sizeof *info->report.sources;
    writer->reserved_size =
        (int64_t)(writer->pending.length - start + growth + 4 * sizeof(struct checkpoint));
    enforce_size(writer, start,
                 writer->written == 0 || info->report.outcome != SIDETRACE_OUTCOME_RUNNING);
}

void journal_add_checkpoint(struct journal_writer *writer, const struct checkpoint *checkpoint)
{
    size_t start = begin_block(writer);
    buffer_add(&writer->pending, checkpoint, sizeof *checkpoint);
    end_block(writer, start, BLOCK_CHECKPOINT);
    enforce_size(writer, start, writer->written == 0 || checkpoint->closed_ticks != 0);
}

bool journal_add_child(struct journal_writer *writer, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int64_t left = fd >= 0 ? lseek(fd, 0, SEEK_END) : -1;
    bool fits = left > 0 && writer->error == 0 && !writer->is_full &&
                writer->written + left + 2 * writer->reserved_size <= writer->max_size;
    if (fits) {
        size_t start = begin_block(writer);
        buffer_add(&writer->pending, &left, sizeof left);
        end_block(writer, start, BLOCK_CHILD);
        journal_flush(writer);
    }
    for (int64_t offset = 0; fits && left > 0 && writer->error == 0;) {
        ssize_t got = buffer_reserve(&writer->pending, FLUSH_SIZE)
                          ? pread(fd, writer->pending.bytes, (size_t)MIN(left, FLUSH_SIZE), offset)
                          : -1;
        writer->error = got > 0 ? 0 : writer->pending.failed ? -ENOMEM : -EIO;
        writer->pending.length = (size_t)MAX(got, 0);
        journal_flush(writer);
        offset += got;
        left -= got;
    }
    if (fd >= 0)
        close(fd);
    return fits && writer->error == 0;
}

void journal_add_xspace(struct journal_writer *writer, struct text xspace)
{
    size_t headers = (xspace.length / XSPACE_BLOCK_SIZE + 1) * sizeof(struct block_header);
    /* A part would be of no use, since each plane's names come after its events. */
    writer->is_full |=
        (int64_t)(writer->pending.length + xspace.length + headers) > max_pending(writer);
    for (size_t at = 0; at < xspace.length && !writer->is_full && writer->error == 0;
         at += XSPACE_BLOCK_SIZE) {
        size_t start = begin_block(writer);
        buffer_add(&writer->pending, xspace.bytes + at, MIN(xspace.length - at, XSPACE_BLOCK_SIZE));
        end_block(writer, start, BLOCK_XSPACE);
        journal_flush(writer);
    }
}

/* Adds one block, and returns the first record that is not in it. */
static const struct slot *add_block(struct journal_writer *writer,
                                    const struct thread_identity *thread, const struct slot *first,
                                    const struct slot *end)
{
    size_t start = begin_block(writer);
    const struct slot *next =
        encoder_add_block(&writer->encoder, &writer->event_counts, &writer->pending, thread, first,
                          end, start + FLUSH_SIZE, (size_t)MAX(max_pending(writer), 0));
    writer->is_full |= writer->encoder.has_taken_back;
    if (next != first)
        end_block(writer, start, BLOCK_RECORDS);
    else
        writer->pending.length = start;
    return next;
}

void journal_add_records(void *journal_writer, const struct thread_identity *thread,
                         const struct slot *slots, size_t count)
{
    struct journal_writer *writer = journal_writer;
    const struct slot *end = slots + count;
    while (slots < end && !writer->is_full && writer->error == 0) {
        slots = add_block(writer, thread, slots, end);
        if (writer->pending.length >= FLUSH_SIZE || writer->pending.failed)
            journal_flush(writer);
    }
    writer->dropped += writer->encoder.left_out;
    writer->encoder.left_out = 0;
    for (; slots < end; slots += 1 + slots->following)
        writer->dropped += record_is_event(slots->kind, slots->activity);
}

void journal_add_metadata(struct journal_writer *writer, const char *key, struct text json,
                          uint64_t ticks)
{
    size_t key_slots = slots_for_bytes(strlen(key));
    size_t count = 3 + key_slots + slots_for_bytes(json.length);
    struct slot *slots = count <= UINT16_MAX ? calloc(count, sizeof *slots) : NULL;
    if (!slots)
        return;
    slots[0] = (struct slot){ticks, .kind = RECORD_METADATA, .following = (uint16_t)(count - 1)};
    slots[1] = (struct slot){strlen(key), .kind = SIDETRACE_ARG_TEXT};
    memcpy(slots + 2, key, slots[1].value);
    slots[2 + key_slots] = (struct slot){json.length, .kind = SIDETRACE_ARG_JSON};
    memcpy(slots + 3 + key_slots, json.bytes, json.length);
    journal_add_records(writer, &(struct thread_identity){.serial = UINT32_MAX, .is_sink = true},
                        slots, count);
    free(slots);
}
