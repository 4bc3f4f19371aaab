#include "flight/segments.h"

#include "capture/capture.h"
#include "children/inquiry.h"
#include "children/parent_side.h"
#include "ring/ring_copy.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/job.h"
#include "runtime/lock.h"

#define TEND_EVERY_NS (100 * MILLISECOND)
#define TEND_IN_A_GAP_NS (5 * MILLISECOND)
/* A source that is added, as by `import torch`, has nothing to record at first. */
#define START_GRACE_NS (500 * MILLISECOND)

/* Guards the ring, but for its atomics and what threads record. */
static struct lock ring_lock = LOCK_INIT(LOCK_RING);
static struct ring ring;

/* A time without a segment whose sources run. */
struct interruption {
    uint64_t since_ticks; /* 0 while there is none */
    int64_t since_ns;
    int64_t since_index; /* of the step */
    bool has_awaited_sources;
    bool has_lacked_sources;
    /* As they were when the last one ended. */
    uint64_t requested_windows;
    uint64_t unrecorded_steps;
    uint64_t windows_copied;
};

/* Guards `segments`. */
static struct lock lock = LOCK_INIT(LOCK_SEGMENTS);
static struct segments {
    struct sidetrace_flight options;
    sidetrace_capture *capture;
    bool has_been_ready; /* before that, the recorder is only younger than it seems */
    struct interruption interruption;
    int64_t dry_ns; /* when the ring was last found dry */
    int64_t workers_checked_ns;
} segments;

/* Sequentially consistent. The ring is stored after it is made, and `is_on` after that. */
static struct ring *_Atomic shared_ring;
static _Atomic bool is_on;
static _Atomic uint64_t activities;
static _Atomic bool has_missed_event;
static _Atomic uint64_t windows_copied; /* whole; it grows before `copies_running` falls */
static _Atomic int copies_running;

static const struct capture_kind segment_kind = {WINDOW_BACKGROUND, .opens_at_once = true};

const struct ring *segments_ring(void)
{
    return atomic_load(&shared_ring);
}

bool segments_are_on(void)
{
    return atomic_load(&is_on);
}

static void note_missed_event(void)
{
    atomic_store(&has_missed_event, true);
}

static struct capture_state read_segment(void)
{
    return segments.capture ? capture_read_state(segments.capture) : (struct capture_state){0};
}

static bool may_have_missed(const struct interruption *gap, const struct step_status *steps)
{
    return gap->has_lacked_sources || atomic_load(&has_missed_event) ||
           steps->unrecorded_steps != gap->unrecorded_steps ||
           steps->requested_windows - gap->requested_windows !=
               atomic_load(&windows_copied) - gap->windows_copied;
}

static void follow_interruption(void)
{
    struct interruption *gap = &segments.interruption;
    struct capture_state segment = read_segment();
    bool is_whole = segment.is_open && segment.sources_are_ready;
    if (gap->since_ticks == 0 && is_whole && segments.has_been_ready)
        return;
    struct step_status steps = window_step_status();
    if (gap->since_ticks == 0) {
        gap->since_ticks = segment.closed_ticks != 0 ? segment.closed_ticks : clock_ticks();
        gap->since_ns = monotonic_ns();
        gap->since_index = steps.position.index;
    }
    gap->has_awaited_sources |= segment.is_open && !is_whole;
    gap->has_lacked_sources |=
        (segment.closed_ticks != 0 && segment.has_sources) ||
        (gap->has_awaited_sources && steps.position.index != gap->since_index) ||
        (segment.is_open && !is_whole && segments.has_been_ready &&
         monotonic_ns() - gap->since_ns > START_GRACE_NS);
    bool is_over = is_whole && atomic_load(&copies_running) == 0;
    bool is_gap = may_have_missed(gap, &steps);
    ring.header->open_gap_ticks = is_gap && !is_over ? gap->since_ticks : 0;
    if (!is_over)
        return;
    if (is_gap)
        ring_add_gap(&ring, (struct ring_gap){gap->since_ticks, clock_ticks()});
    atomic_store(&has_missed_event, false);
    segments.has_been_ready = true;
    *gap = (struct interruption){.requested_windows = steps.requested_windows,
                                 .unrecorded_steps = steps.unrecorded_steps,
                                 .windows_copied = atomic_load(&windows_copied)};
}

/* A source that is still starting shows as a gap, if that takes long. */
static void note_sources(struct sidetrace_report *known)
{
    struct sidetrace_report report = {.size = sizeof report};
    if (!read_segment().is_open || sidetrace_capture_report(segments.capture, &report) != 0)
        return;
    known->source_count = report.source_count;
    memcpy(known->sources, report.sources, sizeof known->sources);
    for (size_t at = 0; at < known->source_count; at++)
        if (known->sources[at].status == SIDETRACE_STATUS_RUNNING)
            known->sources[at].status = SIDETRACE_STATUS_OK;
}

/* Needs both locks, like the next. */
static void update_header(void)
{
    struct ring_header *header = ring.header;
    struct process_identity process = process_identify();
    header->info.process = process.facts;
    job_describe(&header->info.job);
    header->info.report.rank = process.rank;
    COPY_STRING(header->info.report.step_source, window_step_status().source);
    note_sources(&header->info.report);
    int64_t now_ns = monotonic_ns();
    if (children_may_have_recorded(segments.workers_checked_ns))
        header->workers_ticks = UINT64_MAX;
    else if (header->workers_ticks == UINT64_MAX)
        header->workers_ticks = clock_ticks();
    segments.workers_checked_ns = now_ns;
    if (atomic_load(&is_on))
        follow_interruption();
}

/* It is refused while an ordinary capture has the recorder. */
static void begin_segment(void)
{
    const struct sidetrace_flight *options = &segments.options;
    if (segments.capture) {
        sidetrace_capture_stop(segments.capture);
        follow_interruption();
        sidetrace_capture_release(segments.capture);
    }
    if (atomic_exchange(&ring.header->is_off, false) ||
        atomic_load(&ring.pool->dryness) != POOL_NOT_DRY)
        ring.header->lost_ticks = clock_ticks();
    pool_renew(ring.pool);
    /* Of the groups, these two cost too much to come unasked. */
    uint64_t named =
        (options->activities & SIDETRACE_CPU) == SIDETRACE_CPU ? 0 : options->activities;
    struct sidetrace_request request =
        SIDETRACE_REQUEST(.activities = options->activities, .output = ring.header->output,
                          .shapes = options->shapes != 0, .sample_rate = options->sample_rate,
                          .stacks = (named & SIDETRACE_PYTHON_FUNCTION) != 0,
                          .memory = (named & SIDETRACE_CPU_INSTANT_EVENT) != 0);
    if (capture_submit(&request, (struct capture_options){&segment_kind, .pool = ring.pool},
                       &segments.capture, &(struct error){0}) != 0)
        segments.capture = NULL;
}

/* A ring that is dry again and again must not keep the sources starting and stopping. */
static bool may_begin_segment(void)
{
    if (atomic_load(&ring.pool->dryness) == POOL_NOT_DRY)
        return true;
    if (segments.dry_ns != 0 && monotonic_ns() - segments.dry_ns < SECOND)
        return false;
    if (segments.dry_ns == 0)
        notify_log(
            SIDETRACE_LOG_WARNING,
            "the flight recorder has a gap: its ring is too small for so many threads or events");
    segments.dry_ns = monotonic_ns();
    return true;
}

int64_t segments_tend(void)
{
    HOLD(&ring_lock);
    ring_make_room(&ring);
    ring_note_clocks(&ring);
    lock_take(&lock);
    bool is_running = atomic_load(&is_on);
    if (is_running && !read_segment().is_open && !window_step_status().is_taken &&
        may_begin_segment())
        begin_segment();
    update_header();
    bool is_resuming = segments.interruption.since_ticks != 0 && read_segment().is_open &&
                       monotonic_ns() - segments.interruption.since_ns < 60 * SECOND;
    lock_give(&lock);
    return is_running ? monotonic_ns() + (is_resuming ? TEND_IN_A_GAP_NS : TEND_EVERY_NS) : NEVER;
}

static int make_ring(const struct sidetrace_flight *options, int *ring_fd, struct error *error)
{
    *ring_fd = ring_create(&ring, options->ring_size, captures_dry_wakeup(), error);
    if (error->code != 0)
        return error->code;
    if (options->activities & SIDETRACE_GPU) /* now, while it is still in one piece */
        pool_lend(ring.pool, &(size_t){0});
    capture_name_report(&ring.header->info.report);
    struct step_status steps = window_step_status();
    segments.interruption.requested_windows = steps.requested_windows;
    segments.interruption.unrecorded_steps = steps.unrecorded_steps;
    segments.workers_checked_ns = monotonic_ns();
    atomic_store(&shared_ring, &ring);
    return 0;
}

int segments_start(const struct sidetrace_flight *options, int *ring_fd, struct error *error)
{
    HOLD(&ring_lock);
    if (!segments_ring() && make_ring(options, ring_fd, error) != 0)
        return error->code;
    if ((options->activities & SIDETRACE_GPU) && ring.pool->lent_chunks == 0)
        return error_set(error, -EINVAL,
                         "activities: the GPU's must be chosen when the ring is made");
    COPY_STRING(ring.header->output, options->output);
    ring.header->output_hash = hash_text(text_of(ring.header->output));
    lock_take(&lock);
    segments.options = *options;
    atomic_store(&activities, options->activities);
    atomic_store(&is_on, true);
    workers_keep_samples(options->activities & SIDETRACE_CPU ? MAX(options->sample_rate, 0) : 0);
    captures_set_background(&ring.pool->drain_wakeup);
    begin_segment();
    window_replace_idle_hook(note_missed_event, options->activities, note_missed_event);
    update_header();
    lock_give(&lock);
    return 0;
}

void segments_note_unawaited_start(void)
{
    HOLD(&ring_lock);
    if (window_step_status().moment.has_stepped)
        ring.header->lost_ticks = MAX(ring.header->lost_ticks, ring.header->began_ticks);
    lock_take(&lock);
    segments.has_been_ready = true;
    lock_give(&lock);
}

void segments_stop(void)
{
    HOLD(&lock);
    if (!atomic_exchange(&is_on, false))
        return;
    window_replace_idle_hook(note_missed_event, 0, NULL);
    workers_keep_samples(0);
    captures_set_background(NULL);
    sidetrace_capture_stop(segments.capture);
    sidetrace_capture_release(segments.capture);
    segments.capture = NULL;
}

bool segments_are_starting(void)
{
    HOLD(&lock);
    struct capture_state segment = read_segment();
    return segment.is_open && !segment.sources_are_ready;
}

void segments_set_needs_saving(bool needs_saving)
{
    if (segments_ring())
        atomic_store(&ring.header->needs_saving, needs_saving);
}

int segments_take_excerpt(struct excerpt *excerpt, const struct look *look,
                          struct sidetrace_report *report)
{
    HOLD(&ring_lock);
    if (!segments_ring())
        return -ENOENT;
    if (report) {
        lock_take(&lock);
        update_header();
        lock_give(&lock);
        report->source_count = ring.header->info.report.source_count;
        memcpy(report->sources, ring.header->info.report.sources, sizeof report->sources);
    }
    return excerpt_take(excerpt, &ring, look);
}

bool segments_find_places(struct thread_places *places)
{
    struct excerpt excerpt = {0};
    bool is_found =
        atomic_load(&is_on) &&
        segments_take_excerpt(&excerpt, &(struct look){clock_pair_now(), .last_ns = 1}, NULL) == 0;
    if (is_found)
        explain_places(&excerpt, places);
    excerpt_free(&excerpt);
    return is_found;
}

static void begin_copy(void *state, struct drain *drain)
{
    struct ring_copy *copy = state;
    if (copy->pool || !atomic_load(&is_on) || drain->seen.schedule.phase == WINDOW_WAITING)
        return;
    copy->pool = segments_ring()->pool;
    copy->has_lost = drain->journal.event_counts.events > 0; /* the recorder came on later */
    atomic_fetch_add(&copies_running, 1);
}

static void copy_records(void *state, const struct thread_identity *thread,
                         const struct slot *slots, size_t count)
{
    if (((struct ring_copy *)state)->pool)
        ring_copy_add(state, thread, slots, count);
}

static void end_copy(void *state, struct drain *drain)
{
    struct ring_copy *copy = state;
    const struct window *window = &drain->seen;
    if (!copy->pool)
        return;
    ring_copy_end(copy);
    bool is_whole = window->opened_ticks != 0 && window->schedule.entered_ns[WINDOW_WARMING] == 0 &&
                    !copy->has_lost && atomic_load(&drain->pool->dropped) == 0 &&
                    (atomic_load(&activities) & ~drain->request->activities) == 0;
    atomic_fetch_add(&windows_copied, is_whole);
    atomic_fetch_sub(&copies_running, 1);
}

const struct drain_hooks ring_copy_hooks = {.state_size = sizeof(struct ring_copy),
                                            .follow = begin_copy,
                                            .records = copy_records,
                                            .end = end_copy};

static void forget_parent(void)
{
    lock_reset(&lock);
    lock_reset(&ring_lock);
    segments = (struct segments){0};
    shared_ring = NULL;
    is_on = has_missed_event = false;
    windows_copied = 0;
    copies_running = 0;
}

ON_FORK(FORK_SEGMENTS, forget_parent)
