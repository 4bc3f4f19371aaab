/* An interpreter whose memory is written over between rounds of samples.
 *
 * The first byte chooses the style of layout. Overwrites follow: two bytes of offset, a byte with a
 * length less one and the flags below, and the bytes. */
#include "checks.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "../c/fake_python.h"
#include "stacks/sampler.h"

enum { LENGTH_BITS = 0x1f, IS_POINTER = 0x20, TIME_PASSES = 0x40, TAKES_ROUND = 0x80 };
enum { OVERWRITE_SIZE = 3, MEMORY_SIZE = 16 * KIB, MAX_ROUNDS = 16 };
/* Fixed, so that an input can hold pointers. Nothing is mapped after it. */
#define ADDRESS ((uintptr_t)0x30000000)

_Static_assert(sizeof(struct fake_python) <= MEMORY_SIZE, "it fits");

static size_t last_depth;

static void check_sample(void *context, const struct record_draft *sample)
{
    (void)context;
    int64_t fields[SAMPLE_FIELDS];
    for (size_t at = 0; at < SAMPLE_FIELDS; at++)
        fields[at] = sample->fields[at].value.integer;
    CHECK(record_fields_are_valid(RECORD_SAMPLE, fields));
    CHECK(fields[SAMPLE_START_NS] < fields[SAMPLE_END_NS]);
    CHECK(sample->arg_count > 0 && sample->arg_count <= MAX_FRAMES);
    for (const struct sidetrace_arg *frame = sample->args; frame < sample->args + sample->arg_count;
         frame++)
        CHECK(frame->type == SIDETRACE_ARG_INT
                  ? frame->value.integer >= 0
                  : memchr(frame->value.text, '\n', frame->length) != NULL);
    last_depth = sample->arg_count;
}

static void overwrite(uint8_t *memory, const uint8_t *head, size_t length)
{
    size_t offset = (head[0] | (size_t)head[1] << 8) % MEMORY_SIZE;
    const uint8_t *bytes = head + OVERWRITE_SIZE;
    uintptr_t pointer = ADDRESS + (bytes[0] | (size_t)bytes[length - 1] << 8);
    if (head[2] & IS_POINTER)
        memcpy(memory + offset - offset % sizeof pointer, &pointer, sizeof pointer);
    else
        memcpy(memory + offset, bytes, MIN(length, MEMORY_SIZE - offset));
}

static void take_round(struct sampler *sampler, int64_t *now_ns, int64_t interval_ns)
{
    sampler_take_round(sampler, *now_ns, *now_ns + interval_ns);
    *now_ns += interval_ns;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void *memory;
    void *wanted = (void *)ADDRESS; /* NOLINT(performance-no-int-to-ptr) */
    if (!memory)
        memory = mmap(wanted, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    struct sampler *sampler = calloc(1, sizeof *sampler);
    CHECK(memory == wanted && sampler);
    memset(memory, 0, MEMORY_SIZE);
    struct python_layout layout = fake_python_make(memory, size > 0 ? data[0] % FAKE_STYLES : 0);
    sampler->walker.layout = &layout;
    sampler->consume = check_sample;
    int64_t now_ns = SECOND;
    int rounds = 0;
    for (size_t at = 1; at + OVERWRITE_SIZE < size;) {
        unsigned flags = data[at + 2];
        size_t length = MIN((flags & LENGTH_BITS) + 1, size - at - OVERWRITE_SIZE);
        if (flags & TAKES_ROUND && rounds++ < MAX_ROUNDS)
            take_round(sampler, &now_ns, flags & TIME_PASSES ? 10 * SECOND : MILLISECOND);
        overwrite(memory, data + at, length);
        at += OVERWRITE_SIZE + length;
    }
    take_round(sampler, &now_ns, MILLISECOND);
    take_round(sampler, &now_ns, SECOND);
    sampler_flush(sampler, now_ns);
    CHECK(size > 1 || (sampler->taken == 2 && last_depth == FAKE_DEPTH));
    sampler_free(sampler);
    free(sampler);
    return 0;
}
