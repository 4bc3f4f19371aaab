/* What each thread is inside. */
#include "base/escape.h"
#include "record/names.h"
#include "record/recorder.h"
#include "record/thread_names.h"
#include "ring/diagnosis.h"
#include "runtime/thread.h"

enum { LONGEST_NAME = 64, SHOWN_SPANS = 4 };

/* The outermost and the innermost few. */
static void list_spans(const struct open_spans *spans, struct thread_place *place)
{
    struct buffer text = {0};
    for (size_t at = 0; at < spans->count; at++) {
        struct text name = names_text(spans->entries[at].name);
        if (spans->entries[at].is_end || (at > 0 && at + SHOWN_SPANS <= spans->count))
            continue;
        buffer_add_string(&text, text.length > 0 ? " > " : "");
        buffer_add(&text, name.bytes, utf8_start(name, LONGEST_NAME).length);
        buffer_add_string(&text, name.length > LONGEST_NAME ? "..." : "");
    }
    copy_text(place->inside, sizeof place->inside, buffer_text(&text));
    buffer_free(&text);
}

static void describe(const struct excerpt *excerpt, const struct excerpt_thread *thread,
                     struct thread_place *place)
{
    const struct open_entry *innermost = open_spans_innermost(&thread->start);
    struct text title = thread_names_get(thread->identity.tid);
    *place = (struct thread_place){.tid = thread->identity.tid,
                                   .is_stale = !recorder_is_collecting(excerpt->epoch)};
    if (title.length == 0)
        title = (struct text){thread->identity.name,
                              strnlen(thread->identity.name, sizeof thread->identity.name)};
    copy_text(place->name, sizeof place->name, title);
    copy_text(place->after, sizeof place->after, names_text(thread->start.last_ended));
    list_spans(&thread->start, place);
    place->for_ns =
        MAX(excerpt->range.now.monotonic_ns -
                range_ns_of(&excerpt->range, innermost ? innermost->ticks : thread->start.ticks),
            0);
}

void explain_places(const struct excerpt *excerpt, struct thread_places *places)
{
    places->count = 0;
    for (int is_inside = 1; is_inside >= 0; is_inside--) {
        for (size_t at = 0; at < excerpt->threads.count && places->count < MAX_PLACES; at++) {
            const struct excerpt_thread *thread = &excerpt->threads.items[at];
            if (!thread->identity.is_sink && thread->identity.epoch == excerpt->epoch &&
                (open_spans_innermost(&thread->start) != NULL) == is_inside &&
                thread_is_alive(thread->identity.tid))
                describe(excerpt, thread, &places->items[places->count++]);
        }
    }
}

void place_add_text(struct buffer *out, const struct thread_place *place)
{
    buffer_printf(out, "%s%s for ", place->inside[0] ? "inside " : "in no span", place->inside);
    buffer_add_fixed(out, place->for_ns / MILLISECOND, 3);
    buffer_add_string(out, " s");
    if (place->after[0])
        buffer_printf(out, ", last ended %s", place->after);
    if (place->is_stale)
        buffer_add_string(out, " (as last seen, before a capture interrupted the recorder)");
}
