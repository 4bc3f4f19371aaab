/* A journal, through to its JSON, its XSpace and its summary. */
#include "checks.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/map.h"
#include "journal/format.h"
#include "timeline/reader.h"
#include "writers/json_writer.h"
#include "writers/xspace.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static bool block_at(const uint8_t *data, size_t size, size_t at, struct block_header *header)
{
    if (at + sizeof *header > size)
        return false;
    memcpy(header, data + at, sizeof *header);
    return header->length <= size - at - sizeof *header;
}

static void repair_checksums(uint8_t *data, size_t size)
{
    struct block_header header;
    for (size_t at = sizeof(struct journal_header); block_at(data, size, at, &header);
         at += sizeof header + header.length) {
        header.payload_crc = journal_crc(data + at + sizeof header, header.length);
        header.header_crc = block_header_crc(&header);
        memcpy(data + at, &header, sizeof header);
    }
}

/* Changes the payload of the block at `at`, and moves the blocks after it. */
static size_t mutate_block(uint8_t *data, size_t size, size_t max_size, size_t at)
{
    struct block_header header;
    memcpy(&header, data + at, sizeof header);
    size_t start = at + sizeof header;
    size_t rest = size - start - header.length;
    memmove(data + max_size - rest, data + size - rest, rest);
    header.length =
        (uint32_t)LLVMFuzzerMutate(data + start, header.length, max_size - rest - start);
    memmove(data + start + header.length, data + max_size - rest, rest);
    memcpy(data + at, &header, sizeof header);
    return start + header.length + rest;
}

/* Few changes to the file as a whole would get past its lengths and checksums. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    struct block_header header;
    size_t chosen = 0;
    int weights = 1;
    for (size_t at = sizeof(struct journal_header); block_at(data, size, at, &header);
         at += sizeof header + header.length) {
        int weight = header.type == BLOCK_RECORDS ? 4 : 1;
        weights += weight;
        if (rand_r(&seed) % weights < weight)
            chosen = at;
    }
    size = chosen != 0 && size < max_size ? mutate_block(data, size, max_size, chosen)
                                          : LLVMFuzzerMutate(data, size, max_size);
    if (rand_r(&seed) % 64 != 0)
        repair_checksums(data, size);
    return size;
}

struct outputs {
    struct event_consumer sink; /* first, so that the sink is the outputs */
    struct json_writer writer;
    struct summary summary;
    void *xspace;
    struct outfile xspace_file;
    size_t event_count; /* outside the copied planes */
    struct map copied_planes;
};

static int pass_begin(struct event_consumer *sink, const struct trace_info *info)
{
    struct outputs *outputs = (struct outputs *)sink;
    CHECK(xspace_format.begin(outputs->xspace, &outputs->xspace_file, info) == 0);
    return json_writer_begin(&outputs->writer, info);
}

static int pass_event(struct event_consumer *sink, const struct trace_event *event)
{
    struct outputs *outputs = (struct outputs *)sink;
    CHECK(event->self_ns == SIDETRACE_UNSET || /* XLA's */
          (event->self_ns >= 0 && event->self_ns <= event->duration_ns));
    CHECK(outputs->summary.sink.event(&outputs->summary.sink, event) == 0);
    CHECK(xspace_format.event(outputs->xspace, event) == 0);
    outputs->event_count += event->kind <= EVENT_COUNTER && !event->is_in_piece;
    return json_writer_event(&outputs->writer, event);
}

static int pass_piece(struct event_consumer *sink, const struct xplane_piece *piece)
{
    struct outputs *outputs = (struct outputs *)sink;
    CHECK(map_put(&outputs->copied_planes, (uint64_t)piece->plane, 1));
    return xspace_format.piece(outputs->xspace, piece);
}

static struct text map_file(int fd)
{
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(bytes != MAP_FAILED);
    return (struct text){bytes, size};
}

static struct text take_bytes(struct text *rest, uint64_t length)
{
    CHECK(length <= rest->length);
    *rest = (struct text){rest->bytes + length, rest->length - length};
    return (struct text){rest->bytes - length, length};
}

static uint64_t take_varint(struct text *rest)
{
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
        CHECK(shift < 64);
        byte = (unsigned char)*take_bytes(rest, 1).bytes;
        value |= (uint64_t)(byte & 0x7f) << shift;
    }
    return value;
}

/* Moves to the next field of that number which has a length. False at the end of the message. */
static bool take_message(struct text *rest, unsigned field, struct text *contents)
{
    while (rest->length > 0) {
        uint64_t tag = take_varint(rest);
        CHECK(tag >> 3 != 0 && (tag & 7) <= 2);
        uint64_t value = (tag & 7) == 1 ? sizeof(double) : take_varint(rest);
        *contents = take_bytes(rest, (tag & 7) == 0 ? 0 : value);
        if (tag == (field << 3 | 2))
            return true;
    }
    return false;
}

/* The copied planes hold the input's bytes. They come last, but for the environment. */
static size_t count_events(struct text space, size_t copied_planes)
{
    size_t planes = 0;
    for (struct text rest = space, plane; take_message(&rest, XSPACE_PLANE, &plane);)
        planes++;
    size_t count = 0;
    for (struct text plane;
         planes-- > copied_planes + 1 && take_message(&space, XSPACE_PLANE, &plane);)
        for (struct text line; take_message(&plane, XPLANE_LINE, &line);)
            for (struct text event; take_message(&line, XLINE_EVENT, &event); count++)
                for (struct text stat; take_message(&event, XEVENT_STAT, &stat);)
                    CHECK(take_varint(&stat) == XSTAT_KEY << 3);
    return count;
}

static void check_files(struct outputs *outputs)
{
    CHECK(json_writer_end(&outputs->writer) == 0);
    CHECK(xspace_format.end(outputs->xspace, &outputs->sink) == 0);
    struct text json = map_file(outputs->writer.file->own.fd);
    struct text xspace = map_file(outputs->xspace_file.own.fd);
    check_json(json);
    CHECK(count_events(xspace, outputs->copied_planes.count) == outputs->event_count);
    munmap((void *)json.bytes, json.length);
    munmap((void *)xspace.bytes, xspace.length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int journal = file_holding(input_text(data, size));
    int json = file_holding(TEXT(""));
    struct outfile file = {.path = "trace.json", .own = own_fd_adopt(json)};
    struct outputs outputs = {
        .sink = {.begin = pass_begin, .event = pass_event, .piece = pass_piece},
        .writer.file = &file,
        .xspace = calloc(1, xspace_format.state_size),
        .xspace_file = {.path = "trace.xplane.pb", .own = own_fd_adopt(file_holding(TEXT("")))}};
    struct trace_info info;
    struct error error = {0};
    summary_init(&outputs.summary);
    int err = journal_read(journal, "input", NULL, &outputs.sink, &info, &error);
    CHECK(err == error.code);
    if (err == 0) {
        CHECK(info.report.outcome != SIDETRACE_OUTCOME_RUNNING);
        check_files(&outputs);
    } else {
        /* The first pass finds whatever is wrong, so a journal is refused before any output. */
        CHECK(outputs.writer.pending.capacity == 0);
    }
    check_summary(&outputs.summary, &info);
    json_writer_free(&outputs.writer);
    xspace_format.free(outputs.xspace);
    free(outputs.xspace);
    map_free(&outputs.copied_planes);
    own_fd_close(&outputs.xspace_file.own);
    own_fd_close(&file.own);
    close(journal);
    return 0;
}
