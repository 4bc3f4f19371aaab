#include "cli/status_threads.h"

#include <inttypes.h>

#include "cli/stack_groups.h"
#include "model/place_json.h"
#include "model/thread_line.h"
#include "render/output.h"

/* For each rank: of its own threads, and of its workers'. */
enum { MAX_LINES = 12 };

static void say_buffer(struct buffer *line)
{
    if (buffer_string(line))
        say("%s", line->bytes);
    buffer_free(line);
}

static void print_spans(const struct thread_place *place, bool is_continued)
{
    struct buffer line = {0};
    if (is_continued)
        buffer_add_string(&line, "    ");
    else
        buffer_printf(&line, "  thread %" PRId64 " (%s): ", place->tid, place->name);
    place_add_text(&line, place);
    say_buffer(&line);
}

static void print_line(const struct dumped_process *process, const struct dumped_thread *thread)
{
    struct buffer line = {0};
    if (process->is_worker)
        buffer_printf(&line, "  worker %" PRId64 " (%s): ", process->pid, thread->name);
    else
        buffer_printf(&line, "  thread %" PRId64 " (%s): ", thread->tid, thread->name);
    thread_line_add_text(&line, thread);
    say_buffer(&line);
}

/* The leading thread, those in the user's code, and the rest. */
enum importance { LEADS, IN_USERS_CODE, ELSEWHERE, IMPORTANCES };

static enum importance importance_of(const struct dumped_process *process,
                                     const struct dumped_thread *thread)
{
    if (!process->is_worker && thread == leading_thread(process))
        return LEADS;
    return thread_line_of(thread).users ? IN_USERS_CODE : ELSEWHERE;
}

/* Returns how many it leaves out. */
static size_t print_rank(const struct dumped_process *rank, const struct thread_places *places)
{
    bool is_shown[MAX_PLACES] = {0};
    size_t count = 0;
    for (enum importance wanted = LEADS; rank && wanted < IMPORTANCES; wanted++) {
        for (size_t at = 0; at < rank->threads.count; at++) {
            const struct dumped_thread *thread = &rank->threads.items[at];
            if (importance_of(rank, thread) != wanted || count++ >= MAX_LINES)
                continue;
            print_line(rank, thread);
            for (size_t place = 0; place < places->count; place++) {
                is_shown[place] |= places->items[place].tid == thread->tid;
                if (places->items[place].tid == thread->tid)
                    print_spans(&places->items[place], true);
            }
        }
    }
    for (size_t place = 0; place < places->count; place++)
        if (!is_shown[place])
            print_spans(&places->items[place], false);
    return count - MIN(count, MAX_LINES);
}

/* A worker's threads outside the user's code only wait for work or pass it on. */
static size_t print_workers(const struct stack_dump *dump)
{
    size_t count = 0;
    size_t idle = 0;
    for (size_t at = 1; at < dump->processes.count; at++) {
        const struct dumped_process *worker = &dump->processes.items[at];
        size_t before = count;
        if (worker->problem == DUMP_UNANSWERED || worker->problem == DUMP_EXITED)
            say("  worker %" PRId64 ": %s", worker->pid, worker->message);
        for (size_t thread = 0; thread < worker->threads.count; thread++)
            if (thread_line_of(&worker->threads.items[thread]).users && count++ < MAX_LINES)
                print_line(worker, &worker->threads.items[thread]);
        idle += worker->threads.count > 0 && count == before;
    }
    if (idle > 0)
        say("  %zu worker%s outside your code", idle, idle > 1 ? "s are" : " is");
    return count - MIN(count, MAX_LINES);
}

void print_thread_lines(const struct rank_stacks *stacks)
{
    size_t left_out = print_rank(stacks->dump.processes.items, &stacks->rank->status.threads);
    left_out += print_workers(&stacks->dump);
    if (left_out > 0)
        say("  and %zu more; 'sidetrace stacks' shows every thread", left_out);
}

void emit_thread_lines(struct json_emitter *json, const struct rank_stacks *stacks)
{
    const struct stack_dump *dump = &stacks->dump;
    if (dump->processes.count == 0 || dump->processes.items->problem != DUMP_IS_WHOLE) {
        json_emit_null(json, "python_threads");
        return;
    }
    json_emit_array(json, "python_threads");
    for (const struct dumped_process *process = dump->processes.items;
         process < dump->processes.items + dump->processes.count; process++) {
        for (size_t at = 0; at < process->threads.count; at++) {
            const struct dumped_thread *thread = &process->threads.items[at];
            struct thread_line line = thread_line_of(thread);
            json_emit_object(json, NULL);
            job_thread_emit(json, (struct job_thread){stacks->rank, process, thread});
            place_emit(json, "place", line.users);
            place_emit(json, "calls", line.calls);
            json_end_object(json);
        }
    }
    json_end_array(json);
}
