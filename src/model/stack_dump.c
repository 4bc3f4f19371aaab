#include "model/stack_dump.h"

#include <stdlib.h>

#include "base/json_pull.h"
#include "model/place_json.h"

/* Far beyond a real job's, so that a peer cannot make a client grow for ever. */
#define MAX_DUMP_SIZE (256 * MIB)
/* With one more frame, a line is still under the protocol's limit. */
#define MAX_FRAMES_SIZE (192 * KIB)

enum line_type { LINE_PROCESS, LINE_THREAD, LINE_TYPES };

static const char *const type_names[LINE_TYPES] = {"process", "thread"};
static const char *const problem_names[DUMP_PROBLEMS] = {"none", "no_python", "dormant", "exited",
                                                         "unanswered"};

static bool has_room(struct stack_dump *dump, size_t size)
{
    dump->size += size;
    return dump->size + dump->strings.size <= MAX_DUMP_SIZE;
}

struct dumped_process *stack_dump_add_process(struct stack_dump *dump, int64_t pid, bool is_worker)
{
    struct dumped_process *process =
        has_room(dump, sizeof *process) ? ARRAY_PUSH(&dump->processes) : NULL;
    if (process)
        *process = (struct dumped_process){pid, .is_worker = is_worker};
    dump->failed |= !process;
    return process;
}

struct dumped_thread *stack_dump_add_thread(struct stack_dump *dump, struct dumped_process *process)
{
    struct dumped_thread *thread =
        has_room(dump, sizeof *thread) ? ARRAY_PUSH(&process->threads) : NULL;
    dump->failed |= !thread;
    return thread;
}

static struct text keep_text(struct stack_dump *dump, struct text text)
{
    const struct text *kept = has_room(dump, 0) ? string_table_intern(&dump->strings, text) : NULL;
    dump->failed |= !kept;
    return kept ? *kept : TEXT("");
}

void stack_dump_add_frame(struct stack_dump *dump, frame_list *frames, struct code_place place)
{
    struct code_place *frame = has_room(dump, sizeof *frame) ? ARRAY_PUSH(frames) : NULL;
    if (frame)
        *frame = (struct code_place){keep_text(dump, place.function), keep_text(dump, place.file),
                                     place.line};
    dump->failed |= !frame;
}

void stack_dump_free(struct stack_dump *dump)
{
    for (size_t at = 0; at < dump->processes.count; at++) {
        struct dumped_process *process = &dump->processes.items[at];
        for (size_t thread = 0; thread < process->threads.count; thread++) {
            free(process->threads.items[thread].frames.items);
            free(process->threads.items[thread].native.items);
        }
        free(process->threads.items);
    }
    free(dump->processes.items);
    string_table_free(&dump->strings);
    *dump = (struct stack_dump){0};
}

static struct json_emitter begin_line(struct buffer *out, enum line_type type)
{
    struct json_emitter json = json_compact(out, json_add_bytes);
    json_emit_object(&json, NULL);
    json_emit_string(&json, "type", type_names[type]);
    return json;
}

static void encode_thread(struct buffer *out, const struct dumped_thread *thread)
{
    size_t start = out->length;
    struct json_emitter json = begin_line(out, LINE_THREAD);
    json_emit_integer(&json, "tid", thread->tid);
    json_emit_string(&json, "name", thread->name);
    json_emit_string(&json, "state", thread_state_text(thread->state));
    json_emit_bool(&json, "holds_gil", thread->holds_gil);
    json_emit_bool(&json, "steps", thread->is_stepping);
    json_emit_bool(&json, "unreadable", thread->is_unreadable);
    json_emit_array(&json, "frames");
    size_t at = 0;
    for (; at < thread->frames.count && out->length - start < MAX_FRAMES_SIZE; at++)
        place_emit(&json, NULL, &thread->frames.items[at]);
    if (at < thread->frames.count)
        place_emit(&json, NULL, &(struct code_place){TEXT("(frames left out)"), TEXT(""), 0});
    json_end_array(&json);
    buffer_add_string(out, "}\n");
}

void stack_dump_encode(struct buffer *out, const struct stack_dump *dump)
{
    for (size_t at = 0; at < dump->processes.count; at++) {
        const struct dumped_process *process = &dump->processes.items[at];
        struct json_emitter json = begin_line(out, LINE_PROCESS);
        json_emit_integer(&json, "pid", process->pid);
        json_emit_bool(&json, "worker", process->is_worker);
        json_emit_string(&json, "problem", problem_names[process->problem]);
        json_emit_string_or_null(&json, "message", process->message);
        buffer_add_string(out, "}\n");
        for (size_t thread = 0; thread < process->threads.count; thread++)
            encode_thread(out, &process->threads.items[thread]);
    }
}

static void read_frames(struct json *json, struct stack_dump *dump, frame_list *frames)
{
    for (json_enter_array(json); json_next_item(json);) {
        struct code_place place = {TEXT(""), TEXT(""), 0};
        for (json_enter_object(json); json_next_key(json);) {
            if (json_key_is(json, "file"))
                place.file = keep_text(dump, json_string(json));
            else if (json_key_is(json, "function"))
                place.function = keep_text(dump, json_string(json));
            else if (json_key_is(json, "line"))
                place.line = json_integer(json);
            else
                json_skip(json);
        }
        place.line = MAX(place.line, 0);
        stack_dump_add_frame(dump, frames, place);
    }
}

/* One that a later release adds is some way of being blocked. */
static enum thread_state read_state(struct json *json)
{
    struct text text = json_string(json);
    for (enum thread_state state = THREAD_RUNS; state < THREAD_STATES; state++)
        if (text_is(text, thread_state_text(state)))
            return state;
    return THREAD_BLOCKED;
}

static enum dump_problem read_problem(struct json *json)
{
    unsigned problem = json_choice(json, problem_names, DUMP_PROBLEMS);
    return problem < DUMP_PROBLEMS ? (enum dump_problem)problem : DUMP_UNANSWERED;
}

struct line {
    unsigned type;
    struct dumped_process process;
    struct dumped_thread thread;
};

static void read_member(struct json *json, struct stack_dump *dump, struct line *line)
{
    if (json_key_is(json, "type"))
        line->type = json_choice(json, type_names, LINE_TYPES);
    else if (json_key_is(json, "pid"))
        line->process.pid = json_integer(json);
    else if (json_key_is(json, "worker"))
        line->process.is_worker = json_bool(json);
    else if (json_key_is(json, "problem"))
        line->process.problem = read_problem(json);
    else if (json_key_is(json, "message"))
        JSON_COPY_STRING(json, line->process.message);
    else if (json_key_is(json, "tid"))
        line->thread.tid = json_integer(json);
    else if (json_key_is(json, "name"))
        JSON_COPY_STRING(json, line->thread.name);
    else if (json_key_is(json, "state"))
        line->thread.state = read_state(json);
    else if (json_key_is(json, "holds_gil"))
        line->thread.holds_gil = json_bool(json);
    else if (json_key_is(json, "steps"))
        line->thread.is_stepping = json_bool(json);
    else if (json_key_is(json, "unreadable"))
        line->thread.is_unreadable = json_bool(json);
    else if (json_key_is(json, "frames"))
        read_frames(json, dump, &line->thread.frames);
    else
        json_skip(json);
}

int stack_dump_decode(struct stack_dump *dump, struct text line, struct error *error)
{
    struct line read = {.type = LINE_TYPES};
    struct json json;
    json_open_text(&json, line);
    for (json_enter_object(&json); json_next_key(&json);)
        read_member(&json, dump, &read);
    if (read.type == LINE_TYPES || (read.type == LINE_THREAD && dump->processes.count == 0))
        json_fail(&json, "neither a process nor a thread of one");
    bool is_sound = json_close(&json) == 0;
    struct dumped_process *process =
        is_sound && read.type == LINE_PROCESS ? stack_dump_add_process(dump, 0, false) : NULL;
    struct dumped_thread *thread =
        is_sound && read.type == LINE_THREAD
            ? stack_dump_add_thread(dump, &dump->processes.items[dump->processes.count - 1])
            : NULL;
    if (process)
        *process = read.process;
    if (thread)
        *thread = read.thread;
    else
        free(read.thread.frames.items);
    if (!is_sound)
        return error_set(error, -EPROTO, "its answer is malformed: %s", json.error);
    return dump->failed ? error_set(error, -ENOMEM, "its stacks do not fit in memory") : 0;
}
