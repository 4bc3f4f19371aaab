#include "capture/window.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "memory/live_blocks.h"
#include "model/activities.h"
#include "record/clock.h"
#include "record/recorder.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/role.h"
#include "runtime/step_log.h"
#include "sidetrace_private.h"

/* Guards what follows, and every struct window. It is held for microseconds, never across I/O, and
 * no other lock is taken under it. */
static struct lock lock = LOCK_INIT(LOCK_WINDOW);

static struct window *requested;
static struct window *background;
static void (*idle_hook)(void);
static uint64_t requested_windows;
static uint64_t unrecorded_steps;

static struct step_counter counter;
static struct {
    enum sidetrace_private_stepper stepper;
    char source[64];
    int tid;
} step;

static struct {
    uint64_t off;
    uint64_t paused;
    uint32_t pause_depths[64];
    uint64_t shown; /* the activities that `span` shows as paused */
    sidetrace_span span;
} toggles;

static struct moment moment_now(void)
{
    return (struct moment){.now_ns = monotonic_ns(),
                           .step = counter.number,
                           .index = counter.index,
                           .stride = counter.stride,
                           .step_ns = counter.recent_ns,
                           .has_stepped = counter.began_ns != 0};
}

/* The window that the recorder follows, or NULL. */
static struct window *leading(void)
{
    return background ? background : requested;
}

static void show_pause(uint64_t activities)
{
    if (activities == toggles.shown)
        return;
    sidetrace_end(toggles.span);
    toggles.shown = activities;
    toggles.span = (sidetrace_span){0};
    if (activities == 0)
        return;
    char name[ACTIVITIES_LIST_SIZE + 8] = "paused: ";
    activities_format(activities, name + strlen(name), ACTIVITIES_LIST_SIZE);
    toggles.span = recorder_add(&(struct record_draft){.kind = RECORD_BEGIN,
                                                       .activity = ACTIVITY_PAUSE,
                                                       .name = text_of(name)},
                                0);
}

static void set_mask(const struct window *window, uint64_t activities)
{
    bool has_calls = window->schedule.request.stacks && (activities & SIDETRACE_PYTHON_FUNCTION);
    recorder_set_mask(activities | (has_calls ? SIDETRACE_PRIVATE_CALLS : 0));
}

static void apply_toggles(struct window *window)
{
    uint64_t wanted = window->schedule.request.activities;
    enum window_phase phase = window->schedule.phase;
    uint64_t recorded = wanted & ~(toggles.off | toggles.paused);
    if (recorded != window->recorded) {
        size_t at = window->changes++ % WINDOW_RECENT_CHANGES;
        window->earlier[at].until_ns = monotonic_ns();
        window->earlier[at].recorded = window->recorded;
    }
    window->recorded = recorded;
    if (window->mirror)
        atomic_store(&window->mirror->recorded, window->recorded);
    if (window != leading() || phase == WINDOW_WAITING)
        return;
    /* In this order, a paused interval never covers the start of an event that was recorded. */
    set_mask(window, window->recorded & ~toggles.shown);
    show_pause(phase == WINDOW_OPEN ? wanted & ~window->recorded : 0);
    set_mask(window, window->recorded);
}

static void add_boundary(struct window *window, uint64_t ticks, int64_t ended, unsigned flags)
{
    if ((flags & STEP_ENDED_INSIDE) && window->step_is_clipped)
        flags |= STEP_ENDED_CLIPPED;
    struct sidetrace_arg fields[STEP_FIELDS] = {
        [STEP_ENDED] = record_field(ended),
        [STEP_ENDED_BEGAN_TICKS] = record_field((int64_t)window->step_began_ticks),
        [STEP_BEGUN] = record_field(counter.number),
        [STEP_FLAGS] = record_field(flags),
        [STEP_INDEX] = record_field(counter.index - 1),
    };
    struct sidetrace_arg usage[USAGE_MAX_ARGS];
    size_t usage_count = step_rusage_advance(&window->usage, usage);
    recorder_add(&(struct record_draft){.kind = RECORD_STEP,
                                        .args = usage,
                                        .arg_count = usage_count,
                                        .name = TEXT(""),
                                        .fields = fields,
                                        .field_count = COUNT_OF(fields)},
                 ticks);
    window->step_began_ticks = ticks;
    window->step_is_clipped = false;
}

static void note_steps(struct window *window, const struct moment *moment)
{
    window->last_moment = *moment;
    memcpy(window->step_source, step.source, sizeof window->step_source);
}

/* Makes the recorder follow the schedule, which was in phase `before`. */
static void follow_schedule(struct window *window, enum window_phase before,
                            const struct moment *moment, int64_t ended_step)
{
    enum window_phase phase = window->schedule.phase;
    uint64_t ticks = clock_ticks();
    if (phase != before && phase != WINDOW_CLOSED) {
        requested_windows += window == requested && before == WINDOW_WAITING;
        recorder_open(window->pool, phase == WINDOW_WARMING);
    }
    if (phase != before && phase == WINDOW_OPEN) {
        window->opened_ticks = window->step_began_ticks = ticks;
        window->step_is_clipped = window->schedule.request.start_step != 0;
    }
    unsigned flags = (before == WINDOW_OPEN ? STEP_ENDED_INSIDE : 0) |
                     (phase == WINDOW_OPEN ? STEP_BEGUN_INSIDE : 0);
    if (moment->at_boundary && flags != 0)
        add_boundary(window, ticks, ended_step, flags);
    if (phase == before)
        return;
    if (phase != WINDOW_CLOSED) {
        apply_toggles(window);
        return;
    }
    if (window == leading()) {
        show_pause(0);
        recorder_close();
    }
    window->closed_ticks = ticks;
    if (window->mirror)
        atomic_store(&window->mirror->has_closed, true);
    note_steps(window, moment);
    *(window == requested ? &requested : &background) = NULL;
}

static void make_way_for(const struct window *window, struct moment moment)
{
    if (!background || window != requested || !window->schedule.is_due ||
        window->schedule.phase == WINDOW_CLOSED)
        return;
    moment.at_boundary = false;
    schedule_close(&background->schedule, END_STOPPED, moment.now_ns);
    follow_schedule(background, WINDOW_OPEN, &moment, 0);
}

/* Returns the eventcount to notify once the lock is released, or NULL. */
static struct eventcount *advance(struct window *window, const struct moment *moment,
                                  int64_t ended_step, enum window_end end)
{
    if (!window || (window != requested && window != background))
        return NULL;
    enum window_phase phase = window->schedule.phase;
    bool was_due = window->schedule.is_due;
    if (atomic_load_explicit(&window->pool->dryness, memory_order_relaxed) != POOL_NOT_DRY)
        end = END_ERROR;
    if (phase == WINDOW_OPEN && (end == END_STOPPED || end == END_EXIT))
        schedule_advance(&window->schedule, moment); /* its duration may just have run out */
    if (end != END_NONE)
        schedule_close(&window->schedule, end, moment->now_ns);
    schedule_advance(&window->schedule, moment);
    make_way_for(window, *moment);
    follow_schedule(window, phase, moment, ended_step);
    return window->schedule.phase != phase || window->schedule.is_due != was_due
               ? window->pool->on_dry
               : NULL;
}

static void unlock_and_notify(struct eventcount *wakeup)
{
    lock_give(&lock);
    if (wakeup)
        eventcount_notify(wakeup);
}

bool window_admit(struct window *window, enum window_kind kind,
                  const struct sidetrace_request *request, struct pool *pool,
                  struct window_waits waits)
{
    HOLD(&lock);
    struct moment moment = moment_now();
    if (kind == WINDOW_REQUESTED && requested && requested->yields && !waits.yields)
        advance(requested, &moment, 0, END_STOPPED); /* the submitter wakes the controller */
    if (kind == WINDOW_REQUESTED ? requested != NULL
                                 : kind == WINDOW_BACKGROUND &&
                                       (background || (requested && requested->schedule.is_due)))
        return false;
    *window = (struct window){.pool = pool, .yields = waits.yields};
    schedule_init(&window->schedule, request, &moment, clock_ns(CLOCK_REALTIME));
    if (kind == WINDOW_PAST) {
        window->schedule.entered_ns[WINDOW_OPEN] = moment.now_ns;
        schedule_close(&window->schedule, END_REACHED, moment.now_ns);
        note_steps(window, &moment);
        return true;
    }
    window->schedule.is_held = waits.for_ranks;
    window->schedule.awaits_drain = waits.for_drain;
    schedule_set_ready(&window->schedule, !waits.for_sources, moment.now_ns);
    schedule_advance(&window->schedule, &moment);
    *(kind == WINDOW_BACKGROUND ? &background : &requested) = window;
    make_way_for(window, moment);
    if (kind == WINDOW_REQUESTED || !requested)
        toggles.off = 0;
    if (background && background != window)
        apply_toggles(background);
    window->recorded = request->activities & ~toggles.paused;
    follow_schedule(window, WINDOW_WAITING, &moment, 0);
    return true;
}

void window_set_mirror(struct window *window, struct window_mirror *mirror)
{
    HOLD(&lock);
    window->mirror = mirror;
    atomic_store(&mirror->recorded, window->recorded);
    atomic_store(&mirror->has_closed, window->schedule.phase == WINDOW_CLOSED);
}

void window_replace_idle_hook(void (*expected)(void), uint64_t activities, void (*hook)(void))
{
    HOLD(&lock);
    if (idle_hook && idle_hook != expected)
        return;
    idle_hook = hook;
    recorder_set_idle_hook(activities, hook);
}

void window_place_past(struct window *window, uint64_t opened_ticks, uint64_t closed_ticks)
{
    HOLD(&lock);
    window->opened_ticks = opened_ticks;
    window->closed_ticks = closed_ticks;
}

size_t window_read_history(uint64_t *cursor, struct timed_step steps[STEP_HISTORY])
{
    HOLD(&lock);
    return steps_read_history(&counter, cursor, steps);
}

int64_t window_advance_and_copy(struct window *window, struct window *copy)
{
    lock_take(&lock);
    struct moment moment = moment_now();
    if (window == requested || window == background)
        note_steps(window, &moment);
    struct eventcount *wakeup = advance(window, &moment, 0, END_NONE);
    *copy = *window;
    unlock_and_notify(wakeup);
    return schedule_deadline(&copy->schedule, &moment);
}

void window_stop_awaiting_drain(struct window *window)
{
    lock_take(&lock);
    window->schedule.awaits_drain = false;
    struct moment moment = moment_now();
    advance(window, &moment, 0, END_NONE);
    unlock_and_notify(window->pool->on_dry);
}

void window_commit(struct window *window, struct agreed_start start)
{
    HOLD(&lock);
    if (window == requested)
        schedule_commit(&window->schedule, start, monotonic_ns(), clock_ns(CLOCK_REALTIME));
}

void window_set_ready(struct window *window, bool is_ready)
{
    HOLD(&lock);
    if (window == requested)
        schedule_set_ready(&window->schedule, is_ready, monotonic_ns());
}

void window_close(struct window *window, enum window_end end)
{
    lock_take(&lock);
    struct moment moment = moment_now();
    unlock_and_notify(advance(window, &moment, 0, end));
}

bool window_has_opened(struct window *window)
{
    HOLD(&lock);
    return window->opened_ticks != 0;
}

static bool covers(const struct window *window, int64_t time_ns)
{
    const int64_t *entered_ns = window->schedule.entered_ns;
    return entered_ns[WINDOW_OPEN] != 0 && time_ns >= entered_ns[WINDOW_OPEN] &&
           (entered_ns[WINDOW_CLOSED] == 0 || time_ns <= entered_ns[WINDOW_CLOSED]);
}

bool window_covers(struct window *window, int64_t time_ns)
{
    HOLD(&lock);
    return covers(window, time_ns);
}

uint64_t window_activities_at(struct window *window, int64_t start_ns, int64_t end_ns)
{
    HOLD(&lock);
    int64_t time_ns = MAX(start_ns, MIN(end_ns, window->schedule.entered_ns[WINDOW_OPEN]));
    if (!covers(window, time_ns))
        return 0;
    uint64_t recorded = window->recorded;
    for (uint64_t back = 1; back <= window->changes; back++) {
        size_t at = (window->changes - back) % WINDOW_RECENT_CHANGES;
        if (back > WINDOW_RECENT_CHANGES)
            return window->schedule.request.activities;
        if (window->earlier[at].until_ns <= time_ns)
            break;
        recorded = window->earlier[at].recorded;
    }
    return recorded;
}

bool window_bounds(struct window *window, int64_t *opened_ns, int64_t *closed_ns)
{
    HOLD(&lock);
    *opened_ns = window->schedule.entered_ns[WINDOW_OPEN];
    *closed_ns = window->schedule.entered_ns[WINDOW_CLOSED];
    return *opened_ns != 0 && *closed_ns != 0;
}

struct step_status window_step_status(void)
{
    HOLD(&lock);
    struct step_status status = {.moment = moment_now(),
                                 .position = steps_position(&counter),
                                 .began_ns = counter.began_ns,
                                 .tid = step.tid,
                                 .has_window = requested != NULL,
                                 .is_taken = requested && requested->schedule.is_due,
                                 .requested_windows = requested_windows,
                                 .unrecorded_steps = unrecorded_steps};
    if (requested) {
        const _Atomic uint64_t *gate = requested->pool->gate;
        uint64_t recorded = requested->recorded & (gate ? atomic_load(gate) : SIDETRACE_ALL);
        status.silenced = requested->schedule.request.activities & ~recorded;
    }
    memcpy(status.source, step.source, sizeof status.source);
    return status;
}

static bool is_any_open(void)
{
    return leading() && leading()->schedule.phase == WINDOW_OPEN;
}

void sidetrace_private_claim_steps(enum sidetrace_private_stepper stepper)
{
    HOLD(&lock);
    step.stepper = MAX(step.stepper, stepper);
}

void sidetrace_private_step(enum sidetrace_private_stepper stepper, const char *step_source,
                            int64_t number)
{
    static bool has_had_request; /* at the last boundary; the lock guards it */
    lock_take(&lock);
    if (stepper < step.stepper) {
        unlock_and_notify(NULL);
        return;
    }
    step.stepper = stepper;
    if (strcmp(step.source, step_source) != 0)
        COPY_STRING(step.source, step_source);
    step.tid = (int)syscall(SYS_gettid);
    int64_t ended = counter.number;
    bool is_first = counter.began_ns == 0;
    bool was_open = is_any_open();
    int64_t now_ns = monotonic_ns();
    bool has_request = requested && (requested->schedule.is_due || requested->opened_ticks != 0);
    struct step_record record = {ended,
                                 .duration_ns = is_first ? 0 : MAX(now_ns - counter.began_ns, 1),
                                 .was_captured = has_request || has_had_request};
    has_had_request = has_request;
    step_log_advance(&record, step.tid);
    counter.excused_ns = record.parts_ns[STEP_EXCUSED];
    steps_advance(&counter, number, now_ns);
    live_blocks_note_step(counter.index);
    struct moment moment = {
        now_ns,         counter.number,    counter.index,       ended,
        counter.stride, counter.recent_ns, .has_stepped = true, .at_boundary = true};
    struct eventcount *background_wakeup = advance(background, &moment, ended, END_NONE);
    struct eventcount *wakeup = advance(requested, &moment, ended, END_NONE);
    unrecorded_steps += !was_open && !is_any_open();
    unlock_and_notify(wakeup ? wakeup : background_wakeup);
    if (UNLIKELY(is_first))
        role_note_training();
}

void sidetrace_step(void)
{
    sidetrace_private_step(SIDETRACE_PRIVATE_BY_PROGRAM, "step", SIDETRACE_UNSET);
}

int sidetrace_step_to(int64_t number)
{
    if (number < 0 || number > INT64_MAX / 2)
        return -EINVAL;
    sidetrace_private_step(SIDETRACE_PRIVATE_BY_PROGRAM, "step", number);
    return 0;
}

void sidetrace_step_inferred(const char *step_source)
{
    sidetrace_private_step(SIDETRACE_PRIVATE_BY_FRAMEWORK,
                           step_source && *step_source ? step_source : "inferred", SIDETRACE_UNSET);
}

static void unlock_after_toggle(void)
{
    struct eventcount *wakeup = NULL;
    struct window *windows[] = {background, requested};
    for (size_t at = 0; at < COUNT_OF(windows); at++) {
        if (!windows[at])
            continue;
        uint64_t recorded = windows[at]->recorded;
        apply_toggles(windows[at]);
        wakeup = windows[at]->recorded != recorded ? windows[at]->pool->on_dry : wakeup;
    }
    unlock_and_notify(wakeup);
}

void sidetrace_toggle(uint64_t activities, bool on)
{
    KEEP_ERRNO();
    lock_take(&lock);
    toggles.off = on ? toggles.off & ~activities : toggles.off | activities;
    unlock_after_toggle();
}

static void change_pause_depths(uint64_t activities, bool deeper)
{
    KEEP_ERRNO();
    lock_take(&lock);
    for (; activities != 0; activities &= activities - 1) {
        int bit = __builtin_ctzll(activities);
        uint32_t *depth = &toggles.pause_depths[bit];
        *depth = deeper ? *depth + 1 : *depth - (*depth > 0);
        toggles.paused = (toggles.paused & ~(UINT64_C(1) << bit)) | (uint64_t)(*depth > 0) << bit;
    }
    unlock_after_toggle();
}

void sidetrace_pause(uint64_t activities)
{
    change_pause_depths(activities, true);
}

void sidetrace_resume(uint64_t activities)
{
    change_pause_depths(activities, false);
}

static void forget_parent(void)
{
    lock_reset(&lock);
    requested = background = NULL;
    idle_hook = NULL;
    counter.began_ns = counter.recent_ns = 0;
    memset(&toggles, 0, sizeof toggles); /* a worker never leaves the block that paused */
    recorder_forget_parent();
}

ON_FORK(FORK_WINDOW, forget_parent)
