/* Each thread fills buffers of its own. They come back newest first, once all their work is done,
 * on a thread of the fake's. */
#include "cupti.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct unfinished {
    CUpti_Activity *record;
    uint64_t *times;
    uint64_t start, end;
    bool is_held; /* its kind was disabled while it ran */
};

struct buffer {
    struct buffer *older;
    pthread_t thread;
    uint8_t *bytes;
    size_t size, used;
    bool is_full;
    struct unfinished *work;
    size_t count;
};

/* Guards what follows, and is held through the client's buffer callbacks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_TimestampCallbackFunc clock_now;
static int registrations; /* of a clock */
static int kernels_to_spoil;
static struct buffer *newest;
static uint64_t enabled;
static size_t unread_drops;
static bool is_zeroed;
static uint64_t stream_ends[64];

#define LOCKED(...)                  \
    do {                             \
        enter_cupti();               \
        pthread_mutex_lock(&lock);   \
        __VA_ARGS__;                 \
        pthread_mutex_unlock(&lock); \
        return CUPTI_SUCCESS;        \
    } while (0)

static bool is_done(const struct unfinished *work, uint64_t now)
{
    return !fake_state.is_busy && !work->is_held && work->end <= now;
}

static void deliver(struct buffer *buffer, uint64_t now)
{
    for (struct unfinished *work = buffer->work; work < buffer->work + buffer->count; work++) {
        bool is_wait = work->record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION;
        if (is_done(work, now) && !fake_state.loses_times) {
            work->times[0] = work->start + (uint64_t)(is_wait ? 0 : fake_state.drift_ns);
            work->times[1] = work->end + (uint64_t)(is_wait ? 0 : fake_state.drift_ns);
        } else if (fake_state.hides_running) {
            work->record->kind = CUPTI_ACTIVITY_KIND_INVALID;
        }
    }
    if (fake_state.dump_fd)
        require(write((int)fake_state.dump_fd, buffer->bytes, buffer->used) >= 0, "a dump");
    in_buffer_callback = true;
    complete(NULL, 0, buffer->bytes, buffer->size, buffer->used);
    in_buffer_callback = false;
    fake_state.lent_bytes -= (int64_t)buffer->size;
    free(buffer->work);
    free(buffer);
}

static void *flush(void *is_forced)
{
    uint64_t now = newest ? clock_now() : 0;
    for (struct buffer **link = &newest; *link && !fake_state.keeps_buffers;) {
        struct buffer *buffer = *link;
        bool is_complete = true;
        for (size_t at = 0; at < buffer->count; at++)
            is_complete &= is_done(&buffer->work[at], now);
        if (is_complete || is_forced) {
            *link = buffer->older;
            deliver(buffer, now);
        } else {
            link = &buffer->older;
        }
    }
    return NULL;
}

static void flush_on_another_thread(bool is_forced)
{
    pthread_t thread;
    require(complete != NULL, "register the buffer callbacks before a flush");
    require(pthread_create(&thread, NULL, flush, is_forced ? &thread : NULL) == 0, "a thread");
    pthread_join(thread, NULL);
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    call_the_driver();
    LOCKED(flush_on_another_thread(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
    require(fake_state.is_subscribed && !fake_state.foreign_kinds, "leave another's callbacks");
    LOCKED(request = funcBufferRequested, complete = funcBufferCompleted);
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp)
{
    LOCKED(require(enabled == 0, "set the clock before enabling"), clock_now = funcTimestamp,
           registrations++);
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
    LOCKED(*timestamp = clock_now ? clock_now() : (uint64_t)time(NULL) * 1000000000);
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize, void *value)
{
    require(attr == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER && *valueSize == 1, "attribute");
    LOCKED(is_zeroed = *(const uint8_t *)value);
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId, size_t *dropped)
{
    require(!context && streamId == 0, "ask for the global count of drops");
    LOCKED(*dropped = unread_drops, unread_drops = 0);
}

CUptiResult cuptiActivityGetEnabledKinds(CUpti_SubscriberHandle subscriber,
                                         CUpti_ActivityKind *buffer, uint32_t *bufferSize,
                                         uint32_t *enabledKindsCount)
{
    require(!subscriber && !buffer && !bufferSize, "this fake only counts kinds");
    if (fake_state.version < CUDA_13_2) /* which lacks the function */
        return CUPTI_ERROR_NOT_SUPPORTED;
    LOCKED(*enabledKindsCount = (uint32_t)(fake_state.kinds + fake_state.foreign_kinds));
}

/* Work that is running when its kind is disabled seems to run until that is enabled again. */
static void hold_running_work(CUpti_ActivityKind kind, bool holds)
{
    for (struct buffer *buffer = newest; buffer; buffer = buffer->older) {
        for (struct unfinished *work = buffer->work; work < buffer->work + buffer->count; work++) {
            if (work->record->kind != kind || is_done(work, clock_now()))
                continue;
            if (work->is_held && clock_now() > work->end)
                work->end = clock_now();
            work->is_held = holds;
        }
    }
}

/* Until CUDA 12.9, events are traced together with waits. */
static CUpti_ActivityKind switch_of(CUpti_ActivityKind kind)
{
    return kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT && fake_state.version < CUDA_12_9
               ? CUPTI_ACTIVITY_KIND_SYNCHRONIZATION
               : kind;
}

static void set_enabled(CUpti_ActivityKind kind, bool is_enabled)
{
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER ||
        kind == CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API)
        return; /* for the trial's recorder; this fake writes no records of calls */
    hold_running_work(kind, !is_enabled);
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && fake_state.version >= CUDA_12_6 &&
        fake_state.version < CUDA_13_1)
        kernels_to_spoil = registrations - 1;
    require(request && clock_now && fake_state.is_attached, "register everything before enabling");
    require(record_size(kind) > 0, "enable no other kind; KERNEL serialises kernels");
    enabled = (enabled & ~(UINT64_C(1) << kind)) | (uint64_t)is_enabled << kind;
    fake_state.kinds = __builtin_popcountll(enabled);
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    if (switch_of(kind) != kind)
        return CUPTI_ERROR_INVALID_KIND;
    LOCKED(set_enabled(kind, true));
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    call_the_driver();
    if (switch_of(kind) != kind)
        return CUPTI_ERROR_INVALID_KIND;
    fake_state.unsafe_disables += fake_state.open_launches > 0;
    LOCKED(set_enabled(kind, false));
}

void activity_finalize(void)
{
    pthread_mutex_lock(&lock);
    require(!newest && enabled == 0, "disable and force a flush before finalising");
    request = NULL, complete = NULL, clock_now = NULL, registrations = 0;
    record_forget_names();
    pthread_mutex_unlock(&lock);
}

static struct buffer *buffer_with_room(size_t size)
{
    for (struct buffer *buffer = newest; buffer; buffer = buffer->older)
        if (!buffer->is_full && pthread_equal(buffer->thread, pthread_self()) &&
            !(buffer->is_full = buffer->used + size > buffer->size))
            return buffer;
    struct buffer lent = {.older = newest, .thread = pthread_self()};
    size_t most_records;
    in_buffer_callback = true;
    request(&lent.bytes, &lent.size, &most_records);
    in_buffer_callback = false;
    require(lent.bytes || fake_state.version >= CUDA_12_9,
            "never decline a buffer before CUDA 12.9");
    if (!lent.bytes)
        return NULL;
    require((uintptr_t)lent.bytes % 8 == 0 && lent.size >= size, "give aligned buffers with room");
    for (size_t at = 0; is_zeroed && at < lent.size; at += 8)
        require(*(const uint64_t *)(lent.bytes + at) == 0, "give zeroed buffers if so promised");
    lent.work = malloc((lent.size / record_size(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) + 1) *
                       sizeof *lent.work);
    newest = malloc(sizeof lent);
    require(newest && lent.work, "memory");
    *newest = lent; /* NOLINT(clang-analyzer-core.NullDereference): require aborts */
    if ((fake_state.lent_bytes += (int64_t)lent.size) > fake_state.most_lent_bytes)
        fake_state.most_lent_bytes = fake_state.lent_bytes;
    return newest;
}

static void add_locked(const struct fake_work *work, uint32_t correlation)
{
    size_t size = record_size((CUpti_ActivityKind)work->kind);
    struct buffer *buffer = buffer_with_room(size);
    if (!buffer) {
        unread_drops++, fake_state.dropped++;
        return;
    }
    struct unfinished added = {(CUpti_Activity *)(buffer->bytes + buffer->used), NULL,
                               (uint64_t)work->start_ns, (uint64_t)work->end_ns, false};
    buffer->used += size;
    fake_state.kept++;
    if (work->start_ns == 0) {
        uint64_t *stream_end = &stream_ends[(uint64_t)work->stream % 64];
        uint64_t soonest = clock_now() + 2000;
        added.start = soonest > *stream_end ? soonest : *stream_end;
        added.end += added.start;
        *stream_end = added.end + 10;
    }
    if (work->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kernels_to_spoil > 0) {
        kernels_to_spoil--;
        added.start = added.end = 1; /* on no clock */
    }
    if ((added.times = record_write(added.record, work, correlation)))
        buffer->work[buffer->count++] = added;
}

void activity_add(const struct fake_work *work, uint32_t correlation)
{
    /* NVIDIA's release notes say that these are incorrect, but not how. */
    if (work->graph != 0 && fake_state.subscriptions > 1 && fake_state.version >= CUDA_13_0 &&
        fake_state.version < CUDA_13_1_UPDATE_1)
        correlation += 1000000;
    pthread_mutex_lock(&lock);
    if (enabled >> switch_of((CUpti_ActivityKind)work->kind) & 1)
        add_locked(work, correlation);
    pthread_mutex_unlock(&lock);
}
