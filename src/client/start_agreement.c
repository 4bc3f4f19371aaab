#include "client/start_agreement.h"

#include "capture/schedule.h"
#include "client/start_step.h"

/* For the commit to be sent and read on a busy machine. */
#define STEP_LEAD_NS (100 * MILLISECOND)
/* A rank that hears of a time late only starts a little late. */
#define TIME_LEAD_NS (10 * MILLISECOND)
#define SLOW_CALL_NS SECOND
enum { MOST_CALLS = 3 };

void roll_call_init(struct roll_call *roll_call, struct command *capture, struct member *members,
                    size_t count)
{
    const struct sidetrace_request *request = &capture->request;
    /* Whoever detaches does not want to wait for a distant start. */
    bool is_distant = request->delay_ns != 0 || request->start_at_ns != 0;
    capture->hold = count > 1 && agreement_is_needed(request) && !(capture->detach && is_distant);
    *roll_call = (struct roll_call){
        .phase = capture->hold ? ROLL_GATHERING : ROLL_DONE,
        .request = request,
        .members = members,
        .count = count,
        .earliest_ns = request->start_at_ns != 0 ? request->start_at_ns
                                                 : clock_ns(CLOCK_REALTIME) + request->delay_ns};
}

static bool gather(struct roll_call *roll_call, const bool *is_followed)
{
    bool by_steps = request_starts_at_a_step(roll_call->request);
    for (; roll_call->next < roll_call->count; roll_call->next++) {
        const struct capture_news *news = &roll_call->members[roll_call->next].news;
        if (!is_followed[roll_call->next])
            continue;
        roll_call->awaits_pace = news->is_ready && by_steps && news->step_ns == 0;
        if (!news->is_ready || roll_call->awaits_pace)
            return false;
    }
    roll_call->awaits_pace = false;
    return !by_steps ||
           clock_ns(CLOCK_REALTIME) >= roll_call->earliest_ns - roll_call->request->warmup_ns;
}

static void call(struct roll_call *roll_call, const bool *is_followed)
{
    struct command news = {.operation = OP_NEWS};
    roll_call->phase = ROLL_CALLING;
    roll_call->next = 0;
    roll_call->calls++;
    roll_call->called_ns = monotonic_ns();
    for (size_t index = 0; index < roll_call->count; index++)
        if (is_followed[index])
            member_send(&roll_call->members[index], &news);
}

static int64_t first_step_of(const struct roll_call *roll_call, const struct member *member,
                             int64_t delay_ns)
{
    return agreement_first_step(roll_call->request, member->news.step, member->news.step_ns,
                                delay_ns);
}

/* The commit travels as the call did, but ranks that have heard it take processors from the rest.
 */
static void commit(struct roll_call *roll_call, const bool *is_followed, int64_t call_ns)
{
    const struct sidetrace_request *request = roll_call->request;
    int64_t delay_ns = STEP_LEAD_NS + 4 * call_ns;
    int64_t common_step = 0;
    int64_t common_ns = MAX(roll_call->earliest_ns,
                            clock_ns(CLOCK_REALTIME) + TIME_LEAD_NS + call_ns + request->warmup_ns);
    for (size_t index = 0; index < roll_call->count; index++)
        if (is_followed[index])
            common_step =
                MAX(common_step, first_step_of(roll_call, &roll_call->members[index], delay_ns));
    struct command command = {.operation = OP_COMMIT};
    for (size_t index = 0; index < roll_call->count; index++) {
        struct member *member = &roll_call->members[index];
        if (!is_followed[index])
            continue;
        sidetrace_request_init(&command.request);
        if (!request_starts_at_a_step(request))
            command.request.start_at_ns = common_ns + member->process->clock.offset_ns;
        else if (agreement_is_out_of_reach(request, common_step,
                                           first_step_of(roll_call, member, delay_ns),
                                           member->news.step_ns))
            member->is_out_of_step = true;
        else
            command.request.start_step = common_step;
        member_send(member, &command);
    }
    roll_call->phase = ROLL_DONE;
}

void roll_call_advance(struct roll_call *roll_call, const bool *is_followed)
{
    if (roll_call->phase == ROLL_GATHERING && gather(roll_call, is_followed))
        call(roll_call, is_followed);
    if (roll_call->phase != ROLL_CALLING)
        return;
    for (; roll_call->next < roll_call->count; roll_call->next++)
        if (is_followed[roll_call->next] && roll_call->members[roll_call->next].asked_ns != 0)
            return;
    int64_t call_ns = monotonic_ns() - roll_call->called_ns;
    if (call_ns > SLOW_CALL_NS && roll_call->calls < MOST_CALLS)
        call(roll_call, is_followed); /* one rank was slow, and the others' steps are stale */
    else
        commit(roll_call, is_followed, call_ns);
}
