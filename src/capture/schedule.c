#include "capture/schedule.h"

#include "request/fields.h"

/* Sources start this far ahead of the window: early enough for an unpaced loop, and late enough
 * that a distant start costs the job nothing meanwhile. */
#define LEAD_NS SECOND
enum { LEAD_STEPS = 4, LEAD_STEPS_AT_UNKNOWN_PACE = 64 };

#define START_AT_GRACE_NS SECOND
#define STEP_TIMEOUT_NS (30 * SECOND)
#define MIN_FIRST_STEP_TIMEOUT_NS (5 * SECOND)
enum { STEP_TIMEOUT_STEPS = 10 };

static bool has_start_step(const struct schedule *schedule)
{
    return schedule->request.start_step != SIDETRACE_UNSET;
}

static bool has_warmup(const struct schedule *schedule)
{
    return schedule->request.warmup_steps > 0 || schedule->request.warmup_ns > 0;
}

static void enter(struct schedule *schedule, enum window_phase phase, int64_t now_ns)
{
    schedule->phase = phase;
    schedule->entered_ns[phase] = now_ns;
    schedule->steps_in_phase = 0;
}

void schedule_close(struct schedule *schedule, enum window_end end, int64_t now_ns)
{
    if (schedule->phase == WINDOW_CLOSED)
        return;
    schedule->end = end;
    enter(schedule, WINDOW_CLOSED, now_ns);
}

void schedule_init(struct schedule *schedule, const struct sidetrace_request *request,
                   const struct moment *moment, int64_t unix_ns)
{
    *schedule = (struct schedule){.request = *request};
    int64_t wait_ns =
        request->start_at_ns != 0 ? request->start_at_ns - unix_ns : request->delay_ns;
    schedule->earliest_ns = moment->now_ns + wait_ns;
    enter(schedule, WINDOW_WAITING, moment->now_ns);
    if (wait_ns < -START_AT_GRACE_NS)
        schedule_close(schedule, END_MISSED_START, moment->now_ns);
}

void schedule_set_ready(struct schedule *schedule, bool is_ready, int64_t now_ns)
{
    if (is_ready && !schedule->is_ready)
        schedule->quiet_since_ns = now_ns;
    schedule->is_ready = is_ready;
}

void schedule_commit(struct schedule *schedule, struct agreed_start start, int64_t now_ns,
                     int64_t unix_ns)
{
    int64_t start_step = start.step;
    int64_t start_at_ns = start.unix_ns;
    struct sidetrace_request *request = &schedule->request;
    schedule->is_held = false;
    schedule->is_agreed = start_step != SIDETRACE_UNSET;
    if (!schedule->is_agreed && start_at_ns == 0)
        return;
    request->start_step = start_step;
    schedule->is_by_index = schedule->is_agreed && start.is_index;
    request->start_at_ns = schedule->is_agreed ? 0 : start_at_ns;
    request->delay_ns = request->align = 0;
    schedule->earliest_ns = now_ns + (schedule->is_agreed ? 0 : start_at_ns - unix_ns);
    if (schedule->earliest_ns < now_ns - START_AT_GRACE_NS)
        schedule->is_ready = false; /* which makes it a missed start */
}

static int64_t time_for_steps(int64_t steps, const struct moment *moment)
{
    return (int64_t)MIN((double)MAX(steps, 0) * (double)moment->step_ns, 1e18);
}

/* The warm-up comes before a requested start, not after it. */
static int64_t warmup_begins_ns(const struct schedule *schedule, const struct moment *moment)
{
    return schedule->earliest_ns -
           MAX(schedule->request.warmup_ns, time_for_steps(schedule->request.warmup_steps, moment));
}

/* What the start step is compared with. */
static int64_t step_of(const struct schedule *schedule, const struct moment *moment)
{
    return schedule->is_by_index ? moment->index : moment->step;
}

/* Steps until the one at which the warm-up, or else the window, can begin. */
static int64_t steps_to_go(const struct schedule *schedule, const struct moment *moment)
{
    const struct sidetrace_request *request = &schedule->request;
    int64_t stride = schedule->is_by_index ? 1 : MAX(moment->stride, 1);
    int64_t distance = request->start_step - step_of(schedule, moment);
    if (has_start_step(schedule))
        return (distance > 0 ? (distance - 1) / stride + 1 : distance) - request->warmup_steps;
    if (request->align == 0 || stride > 1 || schedule->unaligned_steps > request->align)
        return 0;
    return (request->align -
            (moment->step % request->align + request->warmup_steps) % request->align) %
           request->align;
}

static bool is_near(const struct schedule *schedule, const struct moment *moment)
{
    int64_t steps = steps_to_go(schedule, moment);
    if (moment->now_ns < warmup_begins_ns(schedule, moment) - LEAD_NS)
        return false;
    if (moment->step_ns == 0)
        return steps <= LEAD_STEPS_AT_UNKNOWN_PACE;
    return steps <= LEAD_STEPS ||
           time_for_steps(steps, moment) <= schedule->request.warmup_ns + LEAD_NS;
}

static bool may_warm_up(const struct schedule *schedule, const struct moment *moment)
{
    const struct sidetrace_request *request = &schedule->request;
    int64_t steps = steps_to_go(schedule, moment);
    if (moment->now_ns < warmup_begins_ns(schedule, moment))
        return false;
    if (has_start_step(schedule) && request->warmup_ns > 0)
        return time_for_steps(steps + request->warmup_steps - 1, moment) <= request->warmup_ns ||
               steps <= 0;
    if (has_start_step(schedule))
        return steps <= 0;
    return request->warmup_steps == 0 || (moment->at_boundary && steps == 0);
}

/* When the warm-up has run for as long as was asked. A fixed start cuts it short. */
static int64_t warmup_ends_ns(const struct schedule *schedule)
{
    bool waits = schedule->phase == WINDOW_WARMING && schedule->request.start_at_ns == 0;
    return waits ? schedule->entered_ns[WINDOW_WARMING] + schedule->request.warmup_ns : 0;
}

static bool is_at_start_step(const struct schedule *schedule, const struct moment *moment)
{
    int64_t start = schedule->request.start_step;
    if (!moment->at_boundary) /* step 0 has no boundary before it */
        return !moment->has_stepped && step_of(schedule, moment) == start;
    /* Numbers that jump over it start the window too. */
    return step_of(schedule, moment) == start ||
           (!schedule->is_by_index && moment->previous < start && start < moment->step);
}

/* Numbers may jump over a multiple, or never reach one. */
static bool is_aligned(const struct schedule *schedule, const struct moment *moment)
{
    int64_t align = MAX(schedule->request.align, 1);
    return moment->step % align == 0 || moment->step / align > moment->previous / align ||
           schedule->unaligned_steps > align;
}

static bool may_open(const struct schedule *schedule, const struct moment *moment)
{
    const struct sidetrace_request *request = &schedule->request;
    if (has_start_step(schedule))
        return is_at_start_step(schedule, moment);
    bool is_warm =
        schedule->phase == WINDOW_WARMING && schedule->steps_in_phase >= request->warmup_steps;
    if (has_warmup(schedule) && !is_warm && request->start_at_ns == 0)
        return false;
    if (moment->now_ns < MAX(schedule->earliest_ns, warmup_ends_ns(schedule)))
        return false;
    return !request_starts_at_a_step(&schedule->request) ||
           (moment->at_boundary && is_aligned(schedule, moment));
}

static int64_t start_at_missed_ns(const struct schedule *schedule)
{
    return schedule->request.start_at_ns != 0 && !schedule->is_ready
               ? schedule->earliest_ns + START_AT_GRACE_NS
               : NEVER;
}

static bool has_missed_start(const struct schedule *schedule, const struct moment *moment)
{
    if (has_start_step(schedule))
        return moment->has_stepped && step_of(schedule, moment) >= schedule->request.start_step;
    return moment->now_ns >= start_at_missed_ns(schedule);
}

static int64_t no_steps_ns(const struct schedule *schedule, const struct moment *moment)
{
    const struct sidetrace_request *request = &schedule->request;
    bool is_open = schedule->phase == WINDOW_OPEN;
    bool needs_step = is_open ? request->steps > 0 && request->duration_ns == 0
                              : schedule->is_ready && request_starts_at_a_step(&schedule->request);
    int64_t limit = request->step_timeout_ns;
    /* Whoever names a step may ask long before the job begins to step. */
    if (!needs_step || (limit == 0 && !is_open && has_start_step(schedule) && !schedule->is_agreed))
        return NEVER;
    if (limit == 0 && !moment->has_stepped && request->duration_ns > 0)
        limit = MIN(MAX(request->duration_ns, MIN_FIRST_STEP_TIMEOUT_NS), STEP_TIMEOUT_NS);
    if (limit == 0)
        limit = MAX(STEP_TIMEOUT_NS, time_for_steps(STEP_TIMEOUT_STEPS, moment));
    return MAX(schedule->quiet_since_ns, schedule->earliest_ns) + limit;
}

static int64_t duration_ends_ns(const struct schedule *schedule)
{
    return schedule->request.duration_ns > 0
               ? schedule->entered_ns[WINDOW_OPEN] + schedule->request.duration_ns
               : NEVER;
}

static void advance_to_start(struct schedule *schedule, const struct moment *moment)
{
    schedule->is_due = schedule->is_due || is_near(schedule, moment);
    bool has_fixed_start = has_start_step(schedule) || schedule->request.start_at_ns != 0;
    if (schedule->is_held || (schedule->awaits_drain && !has_fixed_start))
        return;
    if (schedule->is_ready && may_open(schedule, moment))
        enter(schedule, WINDOW_OPEN, moment->now_ns);
    else if (has_missed_start(schedule, moment))
        schedule_close(schedule, END_MISSED_START, moment->now_ns);
    else if (schedule->is_ready && schedule->phase == WINDOW_WAITING && has_warmup(schedule) &&
             may_warm_up(schedule, moment))
        enter(schedule, WINDOW_WARMING, moment->now_ns);
    schedule->is_due =
        schedule->is_due || schedule->phase == WINDOW_WARMING || schedule->phase == WINDOW_OPEN;
}

void schedule_advance(struct schedule *schedule, const struct moment *moment)
{
    if (schedule->phase == WINDOW_CLOSED)
        return;
    if (moment->at_boundary) {
        schedule->steps_in_phase++;
        schedule->unaligned_steps++;
        if (moment->step % MAX(schedule->request.align, 1) == 0)
            schedule->unaligned_steps = 0;
        schedule->quiet_since_ns = moment->now_ns;
    }
    bool has_all_steps =
        schedule->request.steps > 0 && schedule->steps_in_phase >= schedule->request.steps;
    if (schedule->phase != WINDOW_OPEN)
        advance_to_start(schedule, moment);
    else if (has_all_steps || moment->now_ns >= duration_ends_ns(schedule))
        schedule_close(schedule, END_REACHED, moment->now_ns);
    if (moment->now_ns >= no_steps_ns(schedule, moment))
        schedule_close(schedule, END_NO_STEPS, moment->now_ns);
}

int64_t schedule_deadline(const struct schedule *schedule, const struct moment *moment)
{
    if (schedule->phase == WINDOW_CLOSED)
        return NEVER;
    int64_t deadline = no_steps_ns(schedule, moment);
    if (schedule->phase == WINDOW_OPEN)
        return MIN(deadline, duration_ends_ns(schedule));
    int64_t warmup_ns = warmup_begins_ns(schedule, moment);
    int64_t times[] = {warmup_ns - LEAD_NS, warmup_ns, schedule->earliest_ns,
                       warmup_ends_ns(schedule), start_at_missed_ns(schedule)};
    for (size_t at = 0; at < COUNT_OF(times); at++)
        if (times[at] > moment->now_ns)
            deadline = MIN(deadline, times[at]);
    return deadline;
}

enum sidetrace_stage schedule_last_stage(const struct schedule *schedule)
{
    if (schedule->entered_ns[WINDOW_OPEN] != 0)
        return SIDETRACE_STAGE_COLLECT;
    return schedule->entered_ns[WINDOW_WARMING] != 0 ? SIDETRACE_STAGE_WARMUP
                                                     : SIDETRACE_STAGE_PENDING;
}
