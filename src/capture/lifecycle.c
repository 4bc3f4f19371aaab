#include "capture/lifecycle.h"

static enum source_state state_after(enum source_call call, bool has_failed)
{
    switch (call) {
    case CALL_PREPARE:
        return has_failed ? SOURCE_FINISHED : SOURCE_PREPARED;
    case CALL_START:
        return has_failed ? SOURCE_SPENT : SOURCE_STARTED;
    case CALL_TOGGLE:
        return SOURCE_STARTED;
    case CALL_STOP:
        return SOURCE_STOPPED;
    case CALL_FLUSH:
        return SOURCE_SPENT;
    default:
        return SOURCE_FINISHED;
    }
}

static void record_fact(struct lifecycle *lifecycle, const struct lifecycle_event *event)
{
    struct lifecycle_source *source = &lifecycle->sources[event->source];
    switch (event->kind) {
    case LIFECYCLE_TICK:
        break;
    case LIFECYCLE_SOURCE_ADDED:
        if (source->state != SOURCE_ABSENT || lifecycle->is_closed)
            break;
        *source = (struct lifecycle_source){.state = SOURCE_WANTED,
                                            .prepare_timeout_ns = event->prepare_timeout_ns,
                                            .call_timeout_ns = event->call_timeout_ns};
        lifecycle->is_armed = false;
        break;
    case LIFECYCLE_CALL_RETURNED:
        if (source->call == CALL_NONE)
            break;
        source->state = state_after(source->call, event->has_failed);
        source->has_failed |= event->has_failed;
        source->call = CALL_NONE;
        break;
    case LIFECYCLE_DUE:
        lifecycle->is_due = true;
        break;
    case LIFECYCLE_TOGGLED:
        for (size_t at = 0; at < COUNT_OF(lifecycle->sources); at++)
            lifecycle->sources[at].needs_toggle = lifecycle->sources[at].state != SOURCE_ABSENT;
        break;
    case LIFECYCLE_CLOSED:
        lifecycle->is_closed = true;
        break;
    case LIFECYCLE_WRITTEN:
        lifecycle->is_written = lifecycle->is_sealed;
        break;
    }
}

static enum source_call next_call(const struct lifecycle *lifecycle,
                                  const struct lifecycle_source *source)
{
    /* The guard against a second stop: while a call is in flight, no event can cause another. */
    if (source->call != CALL_NONE)
        return CALL_NONE;
    bool is_leaving = lifecycle->is_closed || source->is_set_aside || source->has_failed;
    switch (source->state) {
    case SOURCE_WANTED:
        return CALL_PREPARE;
    case SOURCE_PREPARED:
        return is_leaving ? CALL_RELEASE : lifecycle->is_due ? CALL_START : CALL_NONE;
    case SOURCE_STARTED:
        return is_leaving ? CALL_STOP : source->needs_toggle ? CALL_TOGGLE : CALL_NONE;
    case SOURCE_STOPPED:
        return CALL_FLUSH;
    case SOURCE_SPENT:
        return CALL_RELEASE;
    default:
        return CALL_NONE;
    }
}

static void act(struct lifecycle_actions *actions, enum lifecycle_action_kind kind, unsigned source,
                enum source_call call)
{
    actions->items[actions->count++] = (struct lifecycle_action){kind, source, call};
}

static void advance_source(struct lifecycle *lifecycle, unsigned index, int64_t now_ns,
                           struct lifecycle_actions *actions)
{
    struct lifecycle_source *source = &lifecycle->sources[index];
    enum source_call call = next_call(lifecycle, source);
    if (call != CALL_NONE) {
        source->call = call;
        source->deadline_ns =
            now_ns + (call == CALL_PREPARE ? source->prepare_timeout_ns : source->call_timeout_ns);
        source->needs_toggle = false; /* every call carries the present activities */
        act(actions, ACTION_CALL, index, call);
    } else if (source->call != CALL_NONE && !source->is_set_aside &&
               now_ns >= source->deadline_ns) {
        source->is_set_aside = true;
        act(actions, ACTION_SET_ASIDE, index, source->call);
    }
}

/* Makes a change that must happen once. */
static void once(bool *is_done, bool condition, enum lifecycle_action_kind kind,
                 struct lifecycle_actions *actions)
{
    if (*is_done || !condition)
        return;
    *is_done = true;
    act(actions, kind, 0, CALL_NONE);
}

struct lifecycle_actions lifecycle_step(struct lifecycle *lifecycle,
                                        const struct lifecycle_event *event)
{
    struct lifecycle_actions actions = {0};
    record_fact(lifecycle, event);

    bool all_running = true;
    bool all_delivered = true;
    bool all_finished = true;
    for (unsigned index = 0; index < COUNT_OF(lifecycle->sources); index++) {
        advance_source(lifecycle, index, event->now_ns, &actions);
        const struct lifecycle_source *source = &lifecycle->sources[index];
        bool is_finished = source->state == SOURCE_ABSENT || source->state == SOURCE_FINISHED;
        all_running &= is_finished || source->is_set_aside || source->state >= SOURCE_STARTED;
        /* A source that is still preparing has nothing to deliver, and may take minutes. */
        all_delivered &= is_finished || source->is_set_aside || source->call == CALL_PREPARE;
        all_finished &= is_finished;
    }
    once(&lifecycle->is_armed, lifecycle->is_due && !lifecycle->is_closed && all_running,
         ACTION_ARM, &actions);
    once(&lifecycle->is_sealed, lifecycle->is_closed && all_delivered, ACTION_SEAL, &actions);
    once(&lifecycle->is_reported, lifecycle->is_written, ACTION_REPORT, &actions);
    once(&lifecycle->is_retired, lifecycle->is_reported && all_finished, ACTION_RETIRE, &actions);
    return actions;
}

bool lifecycle_is_ready(const struct lifecycle *lifecycle)
{
    for (size_t at = 0; at < COUNT_OF(lifecycle->sources); at++)
        if (lifecycle->sources[at].state == SOURCE_WANTED && !lifecycle->sources[at].is_set_aside)
            return false;
    return lifecycle->is_armed || (!lifecycle->is_due && !lifecycle->is_closed);
}

int64_t lifecycle_deadline(const struct lifecycle *lifecycle)
{
    int64_t deadline_ns = NEVER;
    for (size_t at = 0; at < COUNT_OF(lifecycle->sources); at++)
        if (lifecycle->sources[at].call != CALL_NONE && !lifecycle->sources[at].is_set_aside)
            deadline_ns = MIN(deadline_ns, lifecycle->sources[at].deadline_ns);
    return deadline_ns;
}
