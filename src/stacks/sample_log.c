#include "stacks/sample_log.h"

#define BLOCK_SIZE (64 * KIB)

/* A stack is the slots of the thread's name and then of its frames. */
struct entry {
    int64_t start_ns;
    int64_t end_ns;
    int32_t tid;
    int32_t state;
    int32_t count;
    int32_t discarded;
    uint32_t shared_size; /* of the start of the stack before it */
    uint32_t own_size;    /* which follows the entry */
};

static void add_arg(struct buffer *out, const struct sidetrace_arg *arg)
{
    struct slot slot = slot_of_arg(arg);
    size_t length = arg_is_text(arg->type) ? arg->length : 0;
    slot.value = arg_is_text(arg->type) ? length : slot.value;
    buffer_add(out, &slot, sizeof slot);
    buffer_add(out, arg->value.text, length);
    buffer_add(out, &(struct slot){0}, slots_for_bytes(length) * sizeof slot - length);
}

static size_t shared_size(const struct buffer *one, const struct buffer *other)
{
    size_t size = 0;
    while (size < MIN(one->length, other->length) &&
           memcmp(one->bytes + size, other->bytes + size, sizeof(struct slot)) == 0)
        size += sizeof(struct slot);
    return size;
}

static void restart_block(struct sample_log *log)
{
    log->blocks[log->newest].length = 0;
    log->blocks[log->newest].failed = false;
    for (size_t at = 0; at < LOG_THREADS; at++)
        log->stacks[at].length = 0;
}

void sample_log_add(void *sample_log, const struct record_draft *sample)
{
    struct sample_log *log = sample_log;
    struct buffer stack = {log->scratch.bytes, .capacity = log->scratch.capacity};
    add_arg(&stack, &(struct sidetrace_arg){
                        0, SIDETRACE_ARG_TEXT, {.text = sample->name.bytes}, sample->name.length});
    for (size_t at = 0; at < sample->arg_count; at++)
        add_arg(&stack, &sample->args[at]);
    log->scratch = stack;
    if (stack.failed)
        return;
    if (log->blocks[log->newest].length + sizeof(struct entry) + stack.length >= BLOCK_SIZE) {
        log->newest = (log->newest + 1) % LOG_BLOCKS;
        restart_block(log);
    }
    const struct sidetrace_arg *fields = sample->fields;
    struct entry entry = {fields[SAMPLE_START_NS].value.integer,
                          fields[SAMPLE_END_NS].value.integer,
                          (int32_t)fields[SAMPLE_TID].value.integer,
                          (int32_t)fields[SAMPLE_STATE].value.integer,
                          (int32_t)fields[SAMPLE_COUNT].value.integer,
                          .discarded = (int32_t)fields[SAMPLE_DISCARDED].value.integer};
    struct buffer *before = &log->stacks[(uint32_t)entry.tid % LOG_THREADS];
    entry.shared_size = (uint32_t)shared_size(&stack, before);
    entry.own_size = (uint32_t)stack.length - entry.shared_size;
    struct buffer *block = &log->blocks[log->newest];
    if (block->capacity == 0) /* doubling would overshoot */
        buffer_grow(block, BLOCK_SIZE);
    buffer_add(block, &entry, sizeof entry);
    buffer_add(block, stack.bytes + entry.shared_size, entry.own_size);
    log->scratch = *before;
    *before = stack;
    if (block->failed)
        restart_block(log);
}

static void add_record(struct buffer *out, const struct entry *entry, const struct buffer *stack,
                       uint64_t ticks)
{
    const struct slot *name = (const struct slot *)stack->bytes;
    size_t name_size = (size_t)(slot_after_arg(name) - name) * sizeof *name;
    struct slot head = {ticks, .kind = RECORD_SAMPLE,
                        .following = (uint16_t)(stack->length / sizeof head + SAMPLE_FIELDS)};
    struct slot fields[SAMPLE_FIELDS] = {[SAMPLE_START_NS] = slot_of_field(entry->start_ns),
                                         [SAMPLE_END_NS] = slot_of_field(entry->end_ns),
                                         [SAMPLE_TID] = slot_of_field(entry->tid),
                                         [SAMPLE_STATE] = slot_of_field(entry->state),
                                         [SAMPLE_COUNT] = slot_of_field(entry->count),
                                         [SAMPLE_DISCARDED] = slot_of_field(entry->discarded)};
    buffer_add(out, &head, sizeof head);
    buffer_add(out, name, name_size);
    buffer_add(out, fields, sizeof fields);
    buffer_add(out, stack->bytes + name_size, stack->length - name_size);
}

void sample_log_read(const struct sample_log *log, int64_t from_ns, int64_t until_ns,
                     struct buffer *slots)
{
    struct buffer stacks[LOG_THREADS] = {0};
    for (size_t age = 1; age <= LOG_BLOCKS; age++) {
        const struct buffer *block = &log->blocks[(log->newest + age) % LOG_BLOCKS];
        for (size_t at = 0; at < block->length && !slots->failed;) {
            struct entry entry;
            memcpy(&entry, block->bytes + at, sizeof entry);
            struct buffer *stack = &stacks[(uint32_t)entry.tid % LOG_THREADS];
            stack->length = entry.shared_size;
            buffer_add(stack, block->bytes + at + sizeof entry, entry.own_size);
            at += sizeof entry + entry.own_size;
            if (stack->failed || !stack->bytes)
                slots->failed = true;
            else if (entry.end_ns > from_ns && entry.start_ns < until_ns)
                add_record(slots, &entry, stack, (uint64_t)from_ns);
        }
    }
    for (size_t at = 0; at < LOG_THREADS; at++)
        buffer_free(&stacks[at]);
}

void sample_log_free(struct sample_log *log)
{
    for (size_t at = 0; at < LOG_BLOCKS; at++)
        buffer_free(&log->blocks[at]);
    for (size_t at = 0; at < LOG_THREADS; at++)
        buffer_free(&log->stacks[at]);
    buffer_free(&log->scratch);
}
