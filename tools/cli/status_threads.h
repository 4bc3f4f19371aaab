/* The part of `status` that says where the threads are: their Python lines and their open spans. */
#pragma once

#include "client/fetch_stacks.h"

void print_thread_lines(const struct rank_stacks *stacks);
/* The member `python_threads`. */
void emit_thread_lines(struct json_emitter *json, const struct rank_stacks *stacks);
