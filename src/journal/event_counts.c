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

void event_counts_step(struct event_counts *event_counts, const struct step_boundary *boundary)
{
    if (event_counts->first.ticks == 0 || boundary->ticks < event_counts->first.ticks)
        event_counts->first = *boundary;
    if (boundary->ticks >= event_counts->last.ticks)
        event_counts->last = *boundary;
}

void event_counts_step_slots(struct event_counts *event_counts, const struct slot *head)
{
    int64_t fields[STEP_FIELDS];
    for (size_t field = 0; field < STEP_FIELDS; field++)
        fields[field] = (int64_t)slot_first_arg(head)[field].value;
    struct step_boundary boundary = step_boundary_of(head->value, fields);
    event_counts_step(event_counts, &boundary);
}

bool event_counts_shows_ended_step(const struct event_counts *event_counts,
                                   const struct step_boundary *boundary)
{
    if (boundary->flags & STEP_ENDED_CLIPPED)
        return event_counts->first_event_ticks != 0 &&
               event_counts->first_event_ticks <= boundary->ticks;
    return boundary->flags & STEP_ENDED_INSIDE;
}

bool event_counts_shows_unfinished_step(const struct event_counts *event_counts)
{
    return (event_counts->last.flags & STEP_BEGUN_INSIDE) &&
           event_counts->last_event_ticks > event_counts->last.ticks;
}

void event_counts_fill_report(const struct event_counts *event_counts,
                              struct sidetrace_report *report)
{
    bool shows_first = event_counts_shows_ended_step(event_counts, &event_counts->first);
    bool shows_last = event_counts_shows_unfinished_step(event_counts);
    bool has_steps =
        shows_first || shows_last || event_counts->first.ticks != event_counts->last.ticks;
    report->events = event_counts->events;
    report->first_step = report->last_step = SIDETRACE_UNSET;
    if (has_steps) {
        report->first_step = shows_first ? event_counts->first.ended : event_counts->first.begun;
        report->last_step = shows_last ? event_counts->last.begun : event_counts->last.ended;
    }
}
