#include "client/start_agreement.h"

#include "client/start_step.h"
#include "request/fields.h"

/* For the commit to be sent and read on a busy machine. */
#define STEP_LEAD_NS (100 * MILLISECOND)
/* A rank that hears of a time late only starts a little late. */
#define TIME_LEAD_NS (10 * MILLISECOND)
#define SLOW_CALL_NS SECOND
enum { MAX_CALLS = 3 };

void start_agreement_init(struct start_agreement *agreement, struct command *capture,
                          struct rank_client *clients, size_t count)
{
    const struct sidetrace_request *request = &capture->request;
    /* Whoever detaches does not want to wait for a distant start. */
    bool is_distant = request->delay_ns != 0 || request->start_at_ns != 0;
    capture->hold = count > 1 && start_needs_agreement(request) && !(capture->detach && is_distant);
    *agreement = (struct start_agreement){
        .phase = capture->hold ? AGREEMENT_GATHERING : AGREEMENT_DONE,
        .request = request,
        .clients = clients,
        .count = count,
        .earliest_ns = request->start_at_ns != 0 ? request->start_at_ns
                                                 : clock_ns(CLOCK_REALTIME) + request->delay_ns};
}

static bool takes_part(const struct start_agreement *agreement, const bool *is_followed,
                       size_t index)
{
    return is_followed[index] && !agreement->clients[index].goes_by_time;
}

static bool gather(struct start_agreement *agreement, const bool *is_followed)
{
    bool by_steps = request_starts_at_a_step(agreement->request);
    for (; agreement->next < agreement->count; agreement->next++) {
        const struct capture_progress *progress = &agreement->clients[agreement->next].progress;
        if (!takes_part(agreement, is_followed, agreement->next))
            continue;
        agreement->awaits_pace = progress->is_ready && by_steps && progress->step_ns == 0;
        if (!progress->is_ready || agreement->awaits_pace)
            return false;
    }
    agreement->awaits_pace = false;
    return !by_steps ||
           clock_ns(CLOCK_REALTIME) >= agreement->earliest_ns - agreement->request->warmup_ns;
}

static void poll_ranks(struct start_agreement *agreement, const bool *is_followed)
{
    struct command progress = {.operation = OP_PROGRESS};
    agreement->phase = AGREEMENT_POLLING;
    agreement->next = 0;
    agreement->calls++;
    agreement->called_ns = monotonic_ns();
    for (size_t index = 0; index < agreement->count; index++)
        if (takes_part(agreement, is_followed, index))
            rank_client_send(&agreement->clients[index], &progress);
}

/* On the scale that all ranks share: see step_offset. */
static int64_t first_step_of(const struct start_agreement *agreement,
                             const struct rank_client *client, bool by_number, int64_t delay_ns)
{
    struct step_position position = client->progress.step;
    return start_step_earliest(agreement->request,
                               position.index + step_offset(position, by_number),
                               client->progress.step_ns, delay_ns);
}

/* The commit travels as the poll did, but ranks that have heard it take processors from the rest.
 */
static void commit(struct start_agreement *agreement, const bool *is_followed, int64_t call_ns)
{
    const struct sidetrace_request *request = agreement->request;
    int64_t delay_ns = STEP_LEAD_NS + 4 * call_ns;
    int64_t common_step = 0;
    int64_t common_ns = MAX(agreement->earliest_ns,
                            clock_ns(CLOCK_REALTIME) + TIME_LEAD_NS + call_ns + request->warmup_ns);
    bool by_number = true;
    for (size_t index = 0; index < agreement->count; index++)
        by_number &= !takes_part(agreement, is_followed, index) ||
                     agreement->clients[index].progress.step.is_consecutive;
    for (size_t index = 0; index < agreement->count; index++)
        if (takes_part(agreement, is_followed, index))
            common_step = MAX(common_step, first_step_of(agreement, &agreement->clients[index],
                                                         by_number, delay_ns));
    struct command command = {.operation = OP_COMMIT, .reason.is_by_index = !by_number};
    for (size_t index = 0; index < agreement->count; index++) {
        struct rank_client *client = &agreement->clients[index];
        if (!takes_part(agreement, is_followed, index))
            continue;
        sidetrace_request_init(&command.request);
        if (!request_starts_at_a_step(request))
            command.request.start_at_ns = common_ns + client->process->clock.offset_ns;
        else if (start_step_is_out_of_reach(request, common_step,
                                            first_step_of(agreement, client, by_number, delay_ns),
                                            client->progress.step_ns))
            client->is_out_of_step = true;
        else
            command.request.start_step = common_step;
        command.is_out_of_step = client->is_out_of_step;
        rank_client_send(client, &command);
    }
    agreement->phase = AGREEMENT_DONE;
}

void start_agreement_advance(struct start_agreement *agreement, const bool *is_followed)
{
    if (agreement->phase == AGREEMENT_GATHERING && gather(agreement, is_followed))
        poll_ranks(agreement, is_followed);
    if (agreement->phase != AGREEMENT_POLLING)
        return;
    for (; agreement->next < agreement->count; agreement->next++)
        if (takes_part(agreement, is_followed, agreement->next) &&
            agreement->clients[agreement->next].asked_ns != 0)
            return;
    int64_t call_ns = monotonic_ns() - agreement->called_ns;
    if (call_ns > SLOW_CALL_NS && agreement->calls < MAX_CALLS)
        poll_ranks(agreement, is_followed); /* one rank was slow, and the others' steps are stale */
    else
        commit(agreement, is_followed, call_ns);
}
