/* Turns the payload of a records block back into records. It trusts no byte. */
#pragma once

#include "base/buffer.h"
#include "model/trace.h"
#include "record/record.h"

struct journal_thread {
    uint32_t serial;
    int32_t tid;
    struct text name;
};

/* Keys last as long as the decoder. Other strings may lie in the block. */
struct journal_record {
    enum record_kind kind;
    unsigned activity;
    uint64_t ticks;
    uint64_t begins_ago; /* of an end */
    int64_t begun_index; /* of a step boundary: the index of the step that begins */
    struct text name;
    bool name_lasts;
    int64_t fields[RECORD_MAX_FIELDS];
    struct text row;
    const struct trace_arg *args;
    const bool *texts_last; /* for each argument that is a string */
    size_t arg_count;
};

/* A zeroed decoder is at the start of a journal. */
struct decoder {
    const unsigned char *at;
    const unsigned char *end;
    uint32_t version;
    uint64_t ticks;
    ARRAY(struct text) definitions;
    struct trace_arg args[RECORD_MAX_ARGS];
    bool texts_last[RECORD_MAX_ARGS];
    int error; /* -EBADMSG or -ENOMEM */
};

bool decoder_begin_block(struct decoder *decoder, uint32_t version, struct text payload,
                         struct journal_thread *thread);
/* False at the end of the block, or on an error. Whatever the journal's version, the record has the
 * present version's form. Records of unknown kinds are skipped. */
bool decoder_next(struct decoder *decoder, struct journal_record *record);
/* Frees its memory, and leaves it ready for another pass. */
void decoder_reset(struct decoder *decoder);
