#include "capture/window_facts.h"

#include <inttypes.h>

#include "request/fields.h"

static void add_missed_start(const struct window *window, struct report_facts *facts)
{
    const struct schedule *schedule = &window->schedule;
    const struct moment *last = &window->last_moment;
    int64_t start = schedule->request.start_step;
    if (start == SIDETRACE_UNSET) {
        facts_add(facts, REASON_MISSED_TIME, schedule_last_stage(schedule));
        return;
    }
    facts_add_detail(facts, REASON_MISSED_STEP, schedule_last_stage(schedule),
                     "step %" PRId64 " was asked for, but the job had reached step %" PRId64 "%s",
                     schedule->is_by_index ? start - last->index + last->step : start, last->step,
                     schedule->is_ready ? "" : ", before its sources were ready");
}

static void add_early_end(const struct window *window, struct report_facts *facts)
{
    const struct schedule *schedule = &window->schedule;
    const struct sidetrace_request *request = &schedule->request;
    enum sidetrace_stage stage = schedule_last_stage(schedule);
    bool is_exit = schedule->end == END_EXIT;
    bool is_bounded = request->steps > 0 || request->duration_ns > 0;
    int64_t quiet_ns =
        schedule->entered_ns[WINDOW_CLOSED] - MAX(schedule->quiet_since_ns, schedule->earliest_ns);
    if (schedule->end == END_NO_STEPS)
        facts_add_detail(facts, REASON_STEP_TIMEOUT, stage, "%.1f", (double)quiet_ns / SECOND);
    else if (stage == SIDETRACE_STAGE_PENDING && request_starts_at_a_step(request) &&
             !window->last_moment.has_stepped)
        facts_add_detail(facts, REASON_NEVER_STEPPED, stage, "%s",
                         is_exit ? "The job exited" : "The capture was stopped");
    else if (stage != SIDETRACE_STAGE_COLLECT)
        facts_add(facts, is_exit ? REASON_EXIT_BEFORE_WINDOW : REASON_STOPPED_BEFORE_WINDOW, stage);
    else if (is_exit || (schedule->end == END_STOPPED && is_bounded))
        facts_add(facts, is_exit ? REASON_EXIT : REASON_STOPPED, stage);
}

void window_add_facts(const struct window *window, struct report_facts *facts)
{
    const struct schedule *schedule = &window->schedule;
    enum pool_dryness dryness = atomic_load(&window->pool->dryness);
    if (schedule->end == END_MISSED_START)
        add_missed_start(window, facts);
    if (dryness != POOL_NOT_DRY)
        facts_add_detail(facts, REASON_BUFFER_FULL,
                         dryness == POOL_DRY_IN_WARMUP ? SIDETRACE_STAGE_WARMUP
                                                       : schedule_last_stage(schedule),
                         "%" PRId64, schedule->request.buffer_size);
    add_early_end(window, facts);
}
