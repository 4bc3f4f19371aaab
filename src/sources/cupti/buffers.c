#include "sources/cupti/buffers.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/lock.h"

enum { USUAL_COUNT = 32, MAX_BUFFERS = 64, SMALLEST = 4 * KIB, LARGEST = MIB };
/* Before CUDA 12.9 it is not safe to decline. So when ours run out, which ends the capture, these
 * serve until tracing is off. */
enum { MAX_SPARES = 256, SPARE_SIZE = 64 * KIB };

/* While the device is never idle, a buffer comes back only once it is full, and the end of a
 * capture waits for that. So only as much of one is lent as the job fills in about this time. */
#define FILL_TIME_NS (200 * MILLISECOND)
enum { FIRST_LENT_SIZE = 16 * KIB };

struct lent_buffer {
    enum { FREE, LENT, RETURNED } state;
    uint8_t *bytes; /* zeroed while free; NULL in a free spare */
    size_t used;
    int64_t lent_ns;
};

/* Guards what follows. No call into CUPTI is made under it. A fork may copy it held, so the
 * child leaves it alone. */
static struct lock lock = LOCK_INIT(LOCK_GPU_BUFFERS);
static struct lent_buffer buffers[MAX_BUFFERS + MAX_SPARES];
static struct lent_buffer *const spares = buffers + MAX_BUFFERS;
static size_t count;
static size_t size_of_each;
static size_t lent_size;
static int64_t last_lent_ns;
static enum { NOT_RUN_OUT, RAN_OUT_IN_TIME, RAN_OUT_AFTER_WINDOW } shortage;
static bool is_open;
static bool saw_foreign;
static bool has_abandoned; /* ever; such a buffer may come back as if it were foreign */

void buffers_begin(struct gpu_memory memory)
{
    size_t size =
        MIN(MIN(MAX(memory.size / USUAL_COUNT, SMALLEST), LARGEST), memory.size) & ~(size_t)15;
    size_t fitting = size > 0 ? MIN(memory.size / size, MAX_BUFFERS) : 0;
    if (fitting > 0)
        memset(memory.bytes, 0, fitting * size); /* the job's threads are spared the page faults */
    HOLD(&lock);
    for (count = 0; count < fitting; count++)
        buffers[count].bytes = (uint8_t *)memory.bytes + count * size;
    size_of_each = size;
    lent_size = MIN(size, FIRST_LENT_SIZE);
    last_lent_ns = 0;
    shortage = NOT_RUN_OUT;
    is_open = true;
    saw_foreign = false;
}

static size_t count_in_state(unsigned state)
{
    size_t found = 0;
    for (size_t at = 0; at < COUNT_OF(buffers); at++)
        found += buffers[at].state == state;
    return found;
}

bool buffers_end(void)
{
    HOLD(&lock);
    bool has_lent = count_in_state(LENT) > 0;
    for (struct lent_buffer *spare = spares; spare < spares + MAX_SPARES; spare++)
        if (spare->state == RETURNED)
            free(spare->bytes);
    memset(buffers, 0, sizeof buffers);
    count = 0;
    is_open = false;
    has_abandoned |= has_lent;
    return has_lent;
}

static struct lent_buffer *first_free(struct lent_buffer *from, size_t among)
{
    for (struct lent_buffer *buffer = from; buffer < from + among; buffer++)
        if (buffer->state == FREE)
            return buffer;
    return NULL;
}

static size_t next_lent_size(int64_t now_ns)
{
    if (last_lent_ns != 0 && now_ns - last_lent_ns < FILL_TIME_NS / 2)
        lent_size = MIN(2 * lent_size, size_of_each);
    else if (last_lent_ns != 0 && now_ns - last_lent_ns > 2 * FILL_TIME_NS)
        lent_size = MIN(MAX(lent_size / 2 & ~(size_t)15, SMALLEST), size_of_each);
    last_lent_ns = now_ns;
    return lent_size;
}

void buffers_lend(uint8_t **bytes, size_t *size, size_t *max_records)
{
    KEEP_ERRNO();
    *bytes = NULL;
    *size = *max_records = 0;
    if (cuda_gpu.is_inherited)
        return;
    HOLD(&lock);
    struct lent_buffer *buffer = first_free(buffers, count);
    if (!buffer && is_open && shortage == NOT_RUN_OUT)
        shortage = gpu_report_buffer_full(&cuda_gpu) ? RAN_OUT_IN_TIME : RAN_OUT_AFTER_WINDOW;
    if (!buffer && cupti.version < CUPTI_12_9 && (buffer = first_free(spares, MAX_SPARES))) {
        buffer->bytes = calloc(1, SPARE_SIZE);
        if (buffer - spares >= MAX_SPARES / 8)
            atomic_store(&cuda_gpu.must_untrace, true);
    }
    int64_t now_ns = monotonic_ns();
    *bytes = buffer ? buffer->bytes : NULL;
    *size = !*bytes ? 0 : buffer < spares ? next_lent_size(now_ns) : SPARE_SIZE;
    if (*bytes)
        *buffer = (struct lent_buffer){LENT, *bytes, 0, now_ns};
    if (2 * count_in_state(FREE) < 2 * COUNT_OF(buffers) - count)
        eventcount_notify(&cuda_gpu.pump_wakeup); /* half are out */
}

void buffers_take_back(CUcontext context, uint32_t stream, uint8_t *bytes, size_t size, size_t used)
{
    (void)context, (void)stream;
    if (cuda_gpu.is_inherited)
        return;
    HOLD(&lock);
    for (struct lent_buffer *buffer = buffers; buffer < buffers + COUNT_OF(buffers); buffer++) {
        if (buffer->state == LENT && buffer->bytes == bytes) {
            buffer->state = RETURNED;
            buffer->used = MIN(used, size);
            return;
        }
    }
    saw_foreign |= bytes && !has_abandoned;
}

/* NULL if none is in that state. */
static struct lent_buffer *oldest_in_state(unsigned state)
{
    struct lent_buffer *oldest = NULL;
    for (struct lent_buffer *buffer = buffers; buffer < buffers + COUNT_OF(buffers); buffer++)
        if (buffer->state == state && (!oldest || buffer->lent_ns < oldest->lent_ns))
            oldest = buffer;
    return oldest;
}

void buffers_empty(void (*decode)(uint8_t *bytes, size_t used))
{
    HOLD(&lock);
    /* Only so many, or a job that fills them as fast as they are read would keep it here. */
    for (size_t left = count_in_state(RETURNED); left > 0; left--) {
        struct lent_buffer *buffer = oldest_in_state(RETURNED);
        struct lent_buffer returned = *buffer;
        lock_give(&lock);
        decode(returned.bytes, returned.used);
        if (buffer < spares)
            memset(returned.bytes, 0, size_of_each);
        else
            free(returned.bytes);
        lock_take(&lock);
        *buffer = (struct lent_buffer){FREE, buffer < spares ? returned.bytes : NULL, 0, 0};
    }
}

bool buffers_are_out(int64_t lent_by_ns)
{
    HOLD(&lock);
    for (struct lent_buffer *buffer = buffers; buffer < buffers + COUNT_OF(buffers); buffer++)
        if (buffer->state != FREE && buffer->lent_ns <= lent_by_ns)
            return true;
    return false;
}

bool buffers_ran_out_after_window(void)
{
    HOLD(&lock);
    return shortage == RAN_OUT_AFTER_WINDOW;
}

bool buffers_saw_foreign(void)
{
    HOLD(&lock);
    return saw_foreign;
}
