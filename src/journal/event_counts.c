#include "journal/event_counts.h"

struct step_boundary step_boundary_of(uint64_t ticks, const int64_t fields[STEP_FIELDS])
{
    return (struct step_boundary){
        .ticks = ticks,
        .ended = fields[STEP_ENDED],
        .ended_began_ticks = (uint64_t)fields[STEP_ENDED_BEGAN_TICKS],
        .begun = fields[STEP_BEGUN],
        .flags = (unsigned)fields[STEP_FLAGS],
    };
}

void tally_step(struct tally *tally, const struct step_boundary *boundary)
{
    if (tally->first.ticks == 0 || boundary->ticks < tally->first.ticks)
        tally->first = *boundary;
    if (boundary->ticks >= tally->last.ticks)
        tally->last = *boundary;
}

void tally_step_slots(struct tally *tally, const struct slot *head)
{
    int64_t fields[STEP_FIELDS];
    for (size_t field = 0; field < STEP_FIELDS; field++)
        fields[field] = (int64_t)slot_first_arg(head)[field].value;
    struct step_boundary boundary = step_boundary_of(head->value, fields);
    tally_step(tally, &boundary);
}

bool tally_shows_ended_step(const struct tally *tally, const struct step_boundary *boundary)
{
    if (boundary->flags & STEP_ENDED_CLIPPED)
        return tally->first_event_ticks != 0 && tally->first_event_ticks <= boundary->ticks;
    return boundary->flags & STEP_ENDED_INSIDE;
}

bool tally_shows_unfinished_step(const struct tally *tally)
{
    return (tally->last.flags & STEP_BEGUN_INSIDE) && tally->last_event_ticks > tally->last.ticks;
}

void tally_fill_report(const struct tally *tally, struct sidetrace_report *report)
{
    bool shows_first = tally_shows_ended_step(tally, &tally->first);
    bool shows_last = tally_shows_unfinished_step(tally);
    bool has_steps = shows_first || shows_last || tally->first.ticks != tally->last.ticks;
    report->events = tally->events;
    report->first_step = report->last_step = SIDETRACE_UNSET;
    if (has_steps) {
        report->first_step = shows_first ? tally->first.ended : tally->first.begun;
        report->last_step = shows_last ? tally->last.begun : tally->last.ended;
    }
}
