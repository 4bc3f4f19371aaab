#include "cli/stacks_text.h"

#include <inttypes.h>

#include "cli/targets.h"
#include "model/thread_line.h"

enum { MAX_NAMES = 3, MIN_FOLDED_REPEATS = 3, LONGEST_C_NAME = 110 };

static int64_t rank_of(const struct job_thread *who)
{
    return who->rank->status.process.rank;
}

/* Such as "ranks 0,2-7", of the workers or of the others. */
static void add_ranks(struct buffer *out, const thread_list *group, bool of_workers)
{
    struct buffer list = {0};
    int64_t first = -1;
    int64_t last = -1;
    bool are_several = false;
    for (size_t at = 0; at <= group->count; at++) {
        bool is_end = at == group->count;
        if (!is_end && group->items[at].process->is_worker != of_workers)
            continue;
        int64_t rank = is_end ? -1 : MAX(rank_of(&group->items[at]), 0);
        are_several |= !is_end && first >= 0 && rank != last;
        if (first >= 0 && (is_end || rank < last || rank - last > 1)) {
            buffer_printf(&list, "%s%" PRId64, list.length > 0 ? "," : "", first);
            if (last > first)
                buffer_printf(&list, "-%" PRId64, last);
            first = -1;
        }
        first = first < 0 ? rank : first;
        last = rank;
    }
    buffer_printf(out, "rank%s %s", are_several ? "s" : "", buffer_string(&list) ? list.bytes : "");
    buffer_free(&list);
}

static void add_processes(struct buffer *out, const thread_list *group)
{
    const struct job_thread *first = group->items;
    size_t counts[2] = {0}; /* of ranks, and of workers */
    for (const struct job_thread *who = first; who < first + group->count; who++)
        counts[who->process->is_worker] += who == first || who->process != who[-1].process;
    if (counts[0] + counts[1] == 1) {
        if (first->process->is_worker)
            buffer_printf(out, "worker %" PRId64 " of ", first->process->pid);
        buffer_add_string(out, process_label(first->rank).text);
        return;
    }
    if (counts[0] > 0)
        add_ranks(out, group, false);
    if (counts[1] > 0) {
        buffer_printf(out, "%s%zu worker%s of ", counts[0] > 0 ? " and " : "", counts[1],
                      counts[1] > 1 ? "s" : "");
        add_ranks(out, group, true);
    }
}

static void add_names(struct buffer *out, const thread_list *group)
{
    const char *names[MAX_NAMES];
    size_t count = 0;
    for (const struct job_thread *who = group->items; who < group->items + group->count; who++) {
        size_t at = 0;
        while (at < count && strcmp(names[at], who->thread->name) != 0)
            at++;
        if (at < count)
            continue;
        buffer_printf(out, "%s%s", count > 0 ? ", " : "",
                      count < MAX_NAMES ? who->thread->name : "...");
        if (count == MAX_NAMES)
            return;
        names[count++] = who->thread->name;
    }
}

static void add_states(struct buffer *out, const thread_list *group)
{
    size_t counts[THREAD_STATES] = {0};
    size_t holders = 0;
    for (size_t at = 0; at < group->count; at++) {
        counts[group->items[at].thread->state]++;
        holders += group->items[at].thread->holds_gil;
    }
    const char *separator = "";
    for (enum thread_state state = THREAD_RUNS; state < THREAD_STATES; state++) {
        if (counts[state] == group->count)
            buffer_add_string(out, thread_state_text(state));
        else if (counts[state] > 0)
            buffer_printf(out, "%s%zu %s", separator, counts[state], thread_state_text(state));
        separator = counts[state] > 0 ? ", " : separator;
    }
    if (holders == group->count)
        buffer_add_string(out, ", holding the GIL");
    else if (holders > 0)
        buffer_printf(out, "; %zu holding the GIL", holders);
}

static void add_heading(struct buffer *out, const thread_list *group)
{
    struct buffer line = {0};
    add_processes(&line, group);
    if (group->count == 1)
        buffer_printf(&line, ", thread %" PRId64 " (", group->items->thread->tid);
    else
        buffer_printf(&line, ", %zu threads (", group->count);
    add_names(&line, group);
    buffer_add_string(&line, "): ");
    add_states(&line, group);
    terminal_add_text(out, buffer_text(&line));
    buffer_add_byte(out, '\n');
    buffer_free(&line);
}

static struct text after(struct text text, const char *part)
{
    const char *found = memmem(text.bytes, text.length, part, strlen(part));
    size_t skipped = found ? (size_t)(found - text.bytes) + strlen(part) : 0;
    return (struct text){text.bytes + skipped, text.length - skipped};
}

/* From the package or the module on. */
static struct text shorten(struct text file)
{
    struct text rest = after(file, "-packages/");
    if (rest.length == file.length && text_contains(file, "/python3."))
        rest = after(after(file, "/python3."), "/");
    return rest;
}

static void add_python_frame(struct buffer *out, const struct code_place *frame, bool is_users,
                             bool uses_bold)
{
    buffer_add_string(out, !is_users ? "    " : uses_bold ? "  > \033[1m" : "  > ");
    if (frame->file.length > 0) {
        terminal_add_text(out, is_users ? frame->file : shorten(frame->file));
        buffer_printf(out, ":%" PRId64 " in ", frame->line);
    }
    terminal_add_text(out, frame->function);
    buffer_add_string(out, is_users && uses_bold ? "\033[0m\n" : "\n");
}

static void add_c_frame(struct buffer *out, const struct code_place *frame)
{
    struct text file = frame->file;
    while (text_contains(file, "/"))
        file = after(file, "/");
    buffer_add_string(out, "  C ");
    terminal_add_text(out, file);
    if (frame->line > 0)
        buffer_printf(out, ":%" PRId64, frame->line);
    buffer_add_string(out, file.length > 0 ? " in " : "");
    terminal_add_text(
        out, (struct text){frame->function.bytes, MIN(frame->function.length, LONGEST_C_NAME)});
    buffer_add_string(out, frame->function.length > LONGEST_C_NAME ? "...\n" : "\n");
}

enum frame_style { STYLE_C, STYLE_PYTHON, STYLE_BOLD_PYTHON };

static void add_frames(struct buffer *out, const struct code_place *frames, size_t count,
                       enum frame_style style)
{
    for (size_t at = 0; at < count; at++) {
        /* As in a traceback. */
        if (at > 0 && text_starts(frames[at].file, "<frozen importlib._bootstrap"))
            continue;
        size_t repeats = 0;
        while (at + repeats + 1 < count && places_are_equal(&frames[at], &frames[at + repeats + 1]))
            repeats++;
        if (style == STYLE_C)
            add_c_frame(out, &frames[at]);
        else
            add_python_frame(out, &frames[at], frame_is_users(frames, at),
                             style == STYLE_BOLD_PYTHON);
        if (repeats >= MIN_FOLDED_REPEATS) {
            buffer_printf(out, "    (the same %zu more times)\n", repeats);
            at += repeats;
        }
    }
}

static void add_inherited(struct buffer *out, const struct code_place *frames, size_t count)
{
    size_t at = 0;
    while (at < count && !frame_is_users(frames, at))
        at++;
    buffer_printf(out, "    (%zu frames of its parent at the fork", count);
    if (at < count) {
        buffer_add_string(out, ", from ");
        terminal_add_text(out, frames[at].file);
        buffer_printf(out, ":%" PRId64, frames[at].line);
    }
    buffer_add_string(out, ")\n");
}

void stack_group_add_text(struct buffer *out, const thread_list *group, bool uses_bold)
{
    const struct dumped_thread *thread = group->items->thread;
    const frame_list *frames = &thread->frames;
    size_t own = own_frame_count(frames);
    add_heading(out, group);
    add_frames(out, thread->native.items, thread->native_callees, STYLE_C);
    add_frames(out, frames->items, own, uses_bold ? STYLE_BOLD_PYTHON : STYLE_PYTHON);
    if (own < frames->count)
        add_inherited(out, frames->items + own, frames->count - own);
    if (thread->is_unreadable)
        buffer_add_string(out, "    (its stack changed too fast to be read)\n");
    if (thread->native.count > 0 && thread->native_callees == 0) {
        buffer_add_string(out, "    (its C frames, which cannot be placed among these:)\n");
        add_frames(out, thread->native.items, thread->native.count, STYLE_C);
    }
}
