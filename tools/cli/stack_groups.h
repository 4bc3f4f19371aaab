/* Puts the threads that have equal stacks together. */
#pragma once

#include "client/fetch_stacks.h"

struct job_thread {
    const struct found_process *rank;
    const struct dumped_process *process;
    const struct dumped_thread *thread;
};

typedef ARRAY(struct job_thread) thread_list;
/* Each keeps the order of ranks, processes and threads. */
typedef ARRAY(thread_list) group_list;

/* The rarest first. Among equally rare ones, those in the user's code come first. 0 or -ENOMEM. */
int group_stacks(const struct rank_stacks *stacks, size_t count, group_list *groups);
void group_list_free(group_list *groups);

bool places_are_equal(const struct code_place *one, const struct code_place *other);
bool frames_are_equal(const frame_list *one, const frame_list *other);
/* Adds the members that say who it is and what its state is, from `pid` on, to an open object. */
void job_thread_emit(struct json_emitter *json, struct job_thread who);
/* The value of `waits_for`, or NULL. */
const char *awaited_code(enum thread_state state);
