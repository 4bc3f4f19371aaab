#include "stacks/sample_run.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "record/names.h"

/* Interned names last for ever, and a job may make new functions for ever. */
#define MAX_INTERNED_SIZE (2 * MIB)
/* With the frames' own slots, a record then fits in a chunk. */
#define MAX_TEXTS_SIZE (8 * KIB)
#define NAME_EVERY_NS SECOND

_Static_assert(MAX_FRAMES + SAMPLE_FIELDS <= RECORD_MAX_ARGS, "each frame is an argument");

static _Atomic size_t interned_size; /* a count, which orders nothing */

static sidetrace_name intern(struct code *code)
{
    if (code->interned_name == 0)
        code->interned_name = names_find(code->name);
    if (code->interned_name == 0 && atomic_load(&interned_size) < MAX_INTERNED_SIZE) {
        atomic_fetch_add(&interned_size, code->name.length);
        code->interned_name = names_intern_foreign(code->name);
    }
    return code->interned_name;
}

static uint64_t hash_stack(const struct python_stack *stack)
{
    uint64_t hash = 0;
    for (const struct python_frame *frame = stack->frames; frame < stack->frames + stack->count;
         frame++)
        hash = hash_add(hash_add(hash, frame->code ? (int64_t)frame->code->name_hash : 1),
                        frame->line);
    return hash;
}

bool sample_run_has_stack(const struct sample_run *run, const struct python_stack *stack)
{
    return run->stack_hash == hash_stack(stack);
}

static struct sidetrace_arg arg_of_frame(struct buffer *texts, const struct python_frame *frame)
{
    struct code *code = frame->code;
    if (code && intern(code) != 0)
        return (struct sidetrace_arg){code->interned_name, SIDETRACE_ARG_INT, {frame->line}, 0};
    size_t start = texts->length;
    /* The buffer must not move, so its room is taken at once. */
    if (!code || start + code->name.length + 32 > MAX_TEXTS_SIZE ||
        !buffer_reserve(texts, MAX_TEXTS_SIZE - start))
        return (struct sidetrace_arg){
            sidetrace_intern(LEFT_OUT_FUNCTION "\n"), SIDETRACE_ARG_INT, {0}, 0};
    buffer_add(texts, code->name.bytes, code->name.length);
    buffer_add_byte(texts, '\n');
    buffer_add_integer(texts, frame->line);
    return (struct sidetrace_arg){sidetrace_intern("frame"),
                                  SIDETRACE_ARG_TEXT,
                                  {.text = texts->bytes + start},
                                  texts->length - start};
}

void sample_run_set_stack(struct sample_run *run, const struct python_stack *stack)
{
    run->stack_hash = hash_stack(stack);
    run->frames.count = run->texts.length = 0;
    for (size_t at = 0; at < stack->count; at++) {
        struct sidetrace_arg *arg = ARRAY_PUSH(&run->frames);
        if (arg)
            *arg = arg_of_frame(&run->texts, &stack->frames[at]);
    }
}

bool sample_run_end(struct sample_run *run, int tid, int64_t end_ns,
                    struct sidetrace_arg fields[SAMPLE_FIELDS], struct record_draft *draft)
{
    if (run->count == 0)
        return false;
    if (run->named_ns == 0 || end_ns - run->named_ns >= NAME_EVERY_NS) {
        struct thread_name name = thread_name_of(tid);
        if (name.text[0])
            run->name = name;
        run->named_ns = end_ns;
    }
    fields[SAMPLE_START_NS] = record_field(run->start_ns);
    fields[SAMPLE_END_NS] = record_field(end_ns);
    fields[SAMPLE_TID] = record_field(tid);
    fields[SAMPLE_STATE] = record_field(run->state | run->flags);
    fields[SAMPLE_COUNT] = record_field(run->count);
    fields[SAMPLE_DISCARDED] = record_field(run->discarded);
    *draft = (struct record_draft){.kind = RECORD_SAMPLE,
                                   .name = text_of(run->name.text),
                                   .fields = fields,
                                   .field_count = SAMPLE_FIELDS,
                                   .args = run->frames.items,
                                   .arg_count = run->frames.count};
    run->count = run->discarded = 0;
    return true;
}

void sample_run_free(struct sample_run *run)
{
    free(run->frames.items);
    buffer_free(&run->texts);
}
