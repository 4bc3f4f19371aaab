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

static void record_fact(struct machine *machine, const struct machine_event *event)
{
    struct machine_source *source = &machine->sources[event->source];
    switch (event->kind) {
    case MACHINE_TICK:
        break;
    case MACHINE_SOURCE_ADDED:
        if (source->state != SOURCE_ABSENT || machine->is_closed)
            break;
        *source = (struct machine_source){.state = SOURCE_WANTED,
                                          .prepare_timeout_ns = event->prepare_timeout_ns,
                                          .call_timeout_ns = event->call_timeout_ns};
        machine->is_armed = false;
        break;
    case MACHINE_CALL_RETURNED:
        if (source->call == CALL_NONE)
            break;
        source->state = state_after(source->call, event->has_failed);
        source->has_failed |= event->has_failed;
        source->call = CALL_NONE;
        break;
    case MACHINE_DUE:
        machine->is_due = true;
        break;
    case MACHINE_TOGGLED:
        for (size_t at = 0; at < COUNT_OF(machine->sources); at++)
            machine->sources[at].needs_toggle = machine->sources[at].state != SOURCE_ABSENT;
        break;
    case MACHINE_CLOSED:
        machine->is_closed = true;
        break;
    case MACHINE_WRITTEN:
        machine->is_written = machine->is_sealed;
        break;
    }
}

static enum source_call next_call(const struct machine *machine,
                                  const struct machine_source *source)
{
    /* The guard against a second stop: while a call is in flight, no event can cause another. */
    if (source->call != CALL_NONE)
        return CALL_NONE;
    bool is_leaving = machine->is_closed || source->is_set_aside || source->has_failed;
    switch (source->state) {
    case SOURCE_WANTED:
        return CALL_PREPARE;
    case SOURCE_PREPARED:
        return is_leaving ? CALL_RELEASE : machine->is_due ? CALL_START : CALL_NONE;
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

static void act(struct machine_actions *actions, enum machine_action_kind kind, unsigned source,
                enum source_call call)
{
    actions->items[actions->count++] = (struct machine_action){kind, source, call};
}

static void advance_source(struct machine *machine, unsigned index, int64_t now_ns,
                           struct machine_actions *actions)
{
    struct machine_source *source = &machine->sources[index];
    enum source_call call = next_call(machine, source);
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
static void once(bool *is_done, bool condition, enum machine_action_kind kind,
                 struct machine_actions *actions)
{
    if (*is_done || !condition)
        return;
    *is_done = true;
    act(actions, kind, 0, CALL_NONE);
}

struct machine_actions machine_step(struct machine *machine, const struct machine_event *event)
{
    struct machine_actions actions = {0};
    record_fact(machine, event);

    bool all_running = true;
    bool all_delivered = true;
    bool all_finished = true;
    for (unsigned index = 0; index < COUNT_OF(machine->sources); index++) {
        advance_source(machine, index, event->now_ns, &actions);
        const struct machine_source *source = &machine->sources[index];
        bool is_finished = source->state == SOURCE_ABSENT || source->state == SOURCE_FINISHED;
        all_running &= is_finished || source->is_set_aside || source->state >= SOURCE_STARTED;
        /* A source that is still preparing has nothing to deliver, and may take minutes. */
        all_delivered &= is_finished || source->is_set_aside || source->call == CALL_PREPARE;
        all_finished &= is_finished;
    }
    once(&machine->is_armed, machine->is_due && !machine->is_closed && all_running, ACTION_ARM,
         &actions);
    once(&machine->is_sealed, machine->is_closed && all_delivered, ACTION_SEAL, &actions);
    once(&machine->is_reported, machine->is_written, ACTION_REPORT, &actions);
    once(&machine->is_retired, machine->is_reported && all_finished, ACTION_RETIRE, &actions);
    return actions;
}

bool machine_is_ready(const struct machine *machine)
{
    for (size_t at = 0; at < COUNT_OF(machine->sources); at++)
        if (machine->sources[at].state == SOURCE_WANTED && !machine->sources[at].is_set_aside)
            return false;
    return machine->is_armed || (!machine->is_due && !machine->is_closed);
}

int64_t machine_deadline(const struct machine *machine)
{
    int64_t deadline_ns = NEVER;
    for (size_t at = 0; at < COUNT_OF(machine->sources); at++)
        if (machine->sources[at].call != CALL_NONE && !machine->sources[at].is_set_aside)
            deadline_ns = MIN(deadline_ns, machine->sources[at].deadline_ns);
    return deadline_ns;
}
