#include "client/start_agreement.h"

#include "capture/schedule.h"
#include "client/start_step.h"

/* For the commit to be sent and read on a busy machine. */
#define STEP_LEAD_NS (100 * MILLISECOND)
/* A rank that hears of a time late only starts a little late. */
#define TIME_LEAD_NS (10 * MILLISECOND)
#define SLOW_CALL_NS SECOND
enum { MAX_CALLS = 3 };

void start_agreement_init(struct start_agreement *start_agreement, struct command *capture,
                          struct rank_client *clients, size_t count)
{
    const struct sidetrace_request *request = &capture->request;
    /* Whoever detaches does not want to wait for a distant start. */
    bool is_distant = request->delay_ns != 0 || request->start_at_ns != 0;
    capture->hold = count > 1 && start_needs_agreement(request) && !(capture->detach && is_distant);
    *start_agreement = (struct start_agreement){
        .phase = capture->hold ? AGREEMENT_GATHERING : AGREEMENT_DONE,
        .request = request,
        .clients = clients,
        .count = count,
        .earliest_ns = request->start_at_ns != 0 ? request->start_at_ns
                                                 : clock_ns(CLOCK_REALTIME) + request->delay_ns};
}

static bool gather(struct start_agreement *start_agreement, const bool *is_followed)
{
    bool by_steps = request_starts_at_a_step(start_agreement->request);
    for (; start_agreement->next < start_agreement->count; start_agreement->next++) {
        const struct capture_progress *progress =
            &start_agreement->clients[start_agreement->next].progress;
        if (!is_followed[start_agreement->next])
            continue;
        start_agreement->awaits_pace = progress->is_ready && by_steps && progress->step_ns == 0;
        if (!progress->is_ready || start_agreement->awaits_pace)
            return false;
    }
    start_agreement->awaits_pace = false;
    return !by_steps || clock_ns(CLOCK_REALTIME) >=
                            start_agreement->earliest_ns - start_agreement->request->warmup_ns;
}

static void call(struct start_agreement *start_agreement, const bool *is_followed)
{
    struct command progress = {.operation = OP_PROGRESS};
    start_agreement->phase = AGREEMENT_POLLING;
    start_agreement->next = 0;
    start_agreement->calls++;
    start_agreement->called_ns = monotonic_ns();
    for (size_t index = 0; index < start_agreement->count; index++)
        if (is_followed[index])
            rank_client_send(&start_agreement->clients[index], &progress);
}

static int64_t first_step_of(const struct start_agreement *start_agreement,
                             const struct rank_client *client, int64_t delay_ns)
{
    return start_step_earliest(start_agreement->request, client->progress.step,
                               client->progress.step_ns, delay_ns);
}

/* The commit travels as the call did, but ranks that have heard it take processors from the rest.
 */
static void commit(struct start_agreement *start_agreement, const bool *is_followed,
                   int64_t call_ns)
{
    const struct sidetrace_request *request = start_agreement->request;
    int64_t delay_ns = STEP_LEAD_NS + 4 * call_ns;
    int64_t common_step = 0;
    int64_t common_ns = MAX(start_agreement->earliest_ns,
                            clock_ns(CLOCK_REALTIME) + TIME_LEAD_NS + call_ns + request->warmup_ns);
    for (size_t index = 0; index < start_agreement->count; index++)
        if (is_followed[index])
            common_step =
                MAX(common_step,
                    first_step_of(start_agreement, &start_agreement->clients[index], delay_ns));
    struct command command = {.operation = OP_COMMIT};
    for (size_t index = 0; index < start_agreement->count; index++) {
        struct rank_client *client = &start_agreement->clients[index];
        if (!is_followed[index])
            continue;
        sidetrace_request_init(&command.request);
        if (!request_starts_at_a_step(request))
            command.request.start_at_ns = common_ns + client->process->clock.offset_ns;
        else if (start_step_is_out_of_reach(request, common_step,
                                            first_step_of(start_agreement, client, delay_ns),
                                            client->progress.step_ns))
            client->is_out_of_step = true;
        else
            command.request.start_step = common_step;
        rank_client_send(client, &command);
    }
    start_agreement->phase = AGREEMENT_DONE;
}

void start_agreement_advance(struct start_agreement *start_agreement, const bool *is_followed)
{
    if (start_agreement->phase == AGREEMENT_GATHERING && gather(start_agreement, is_followed))
        call(start_agreement, is_followed);
    if (start_agreement->phase != AGREEMENT_POLLING)
        return;
    for (; start_agreement->next < start_agreement->count; start_agreement->next++)
        if (is_followed[start_agreement->next] &&
            start_agreement->clients[start_agreement->next].asked_ns != 0)
            return;
    int64_t call_ns = monotonic_ns() - start_agreement->called_ns;
    if (call_ns > SLOW_CALL_NS && start_agreement->calls < MAX_CALLS)
        call(start_agreement, is_followed); /* one rank was slow, and the others' steps are stale */
    else
        commit(start_agreement, is_followed, call_ns);
}
