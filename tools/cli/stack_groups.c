#include "cli/stack_groups.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "model/thread_line.h"

bool places_are_equal(const struct code_place *one, const struct code_place *other)
{
    return one->line == other->line && text_equals(one->function, other->function) &&
           text_equals(one->file, other->file);
}

bool frames_are_equal(const frame_list *one, const frame_list *other)
{
    for (size_t at = 0; one->count == other->count && at < one->count; at++)
        if (!places_are_equal(&one->items[at], &other->items[at]))
            return false;
    return one->count == other->count;
}

static const char *role_of_process(const struct found_process *rank,
                                   const struct dumped_process *process)
{
    return role_name(process->is_worker ? PROCESS_WORKER : rank->status.role);
}

const char *awaited_code(enum thread_state state)
{
    static const char *const awaited[THREAD_STATES] = {[THREAD_AWAITS_CPU] = "cpu",
                                                       [THREAD_AWAITS_GIL] = "gil",
                                                       [THREAD_SLEEPS] = "sleep",
                                                       [THREAD_AWAITS_LOCK] = "lock",
                                                       [THREAD_AWAITS_FILE] = "file",
                                                       [THREAD_AWAITS_SOCKET] = "socket",
                                                       [THREAD_AWAITS_PROCESS] = "subprocess"};
    return awaited[state];
}

void job_thread_emit(struct json_emitter *json, struct job_thread who)
{
    json_emit_integer(json, "pid",
                      who.process->is_worker ? who.process->pid : who.rank->status.process.pid);
    json_emit_count_or_null(json, "rank", who.rank->status.process.rank);
    json_emit_string(json, "role", role_of_process(who.rank, who.process));
    json_emit_integer(json, "tid", who.thread->tid);
    json_emit_string(json, "thread", who.thread->name);
    json_emit_string(json, "state", thread_state_code(who.thread->state));
    json_emit_string_or_null(json, "waits_for", awaited_code(who.thread->state));
    json_emit_bool(json, "holds_gil", who.thread->holds_gil);
}

static uint64_t hash_frames(uint64_t hash, const frame_list *frames)
{
    for (size_t at = 0; at < frames->count; at++)
        hash = hash_add(hash_add(hash, (int64_t)hash_text(frames->items[at].function)),
                        frames->items[at].line);
    return hash;
}

static bool have_equal_stacks(const struct dumped_thread *one, const struct dumped_thread *other)
{
    return one->is_unreadable == other->is_unreadable &&
           one->native_callees == other->native_callees &&
           frames_are_equal(&one->frames, &other->frames) &&
           frames_are_equal(&one->native, &other->native);
}

/* `positions` leads from a hash, or the next free key after it, to a position plus one. */
static bool add_to_group(group_list *groups, struct map *positions, struct job_thread who)
{
    uint64_t key = hash_frames(hash_frames(0, &who.thread->frames), &who.thread->native);
    uint64_t position;
    while ((position = map_get(positions, key)) != 0 &&
           !have_equal_stacks(groups->items[position - 1].items->thread, who.thread))
        key++;
    thread_list *group = position != 0 ? &groups->items[position - 1] : ARRAY_PUSH(groups);
    struct job_thread *member = group ? ARRAY_PUSH(group) : NULL;
    if (member)
        *member = who;
    return member && (position != 0 || map_put(positions, key, groups->count));
}

static int interest_of(const struct job_thread *who)
{
    return 4 * (thread_line_of(who->thread).users != NULL) + 2 * (who->thread->frames.count > 0) +
           (who->thread == leading_thread(who->process));
}

static int rarest_first(const void *left, const void *right)
{
    const thread_list *groups[] = {left, right};
    const struct job_thread *one = groups[0]->items;
    const struct job_thread *other = groups[1]->items;
    int orders[] = {compare_integers((int64_t)groups[0]->count, (int64_t)groups[1]->count),
                    compare_integers(interest_of(other), interest_of(one)),
                    compare_integers(one->rank - other->rank, 0),
                    compare_integers(one->process->is_worker, other->process->is_worker)};
    for (size_t at = 0; at < COUNT_OF(orders); at++)
        if (orders[at] != 0)
            return orders[at];
    return compare_integers(one->thread->tid, other->thread->tid);
}

int group_stacks(const struct rank_stacks *stacks, size_t count, group_list *groups)
{
    struct map positions = {0};
    bool is_whole = true;
    for (const struct rank_stacks *rank = stacks; rank < stacks + count; rank++) {
        for (size_t at = 0; at < rank->dump.processes.count; at++) {
            const struct dumped_process *process = &rank->dump.processes.items[at];
            for (size_t thread = 0; is_whole && thread < process->threads.count; thread++)
                is_whole = add_to_group(
                    groups, &positions,
                    (struct job_thread){rank->rank, process, &process->threads.items[thread]});
        }
    }
    map_free(&positions);
    if (is_whole && groups->count > 1)
        qsort(groups->items, groups->count, sizeof *groups->items, rarest_first);
    return is_whole ? 0 : -ENOMEM;
}

void group_list_free(group_list *groups)
{
    for (size_t at = 0; at < groups->count; at++)
        free(groups->items[at].items);
    free(groups->items);
}
