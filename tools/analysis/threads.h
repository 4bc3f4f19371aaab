/* Sorts a trace's events by thread, and finds the thread that trains. */
#pragma once

#include "analysis/call.h"
#include "analysis/span_list.h"
#include "analysis/thread.h"

/* A zeroed one is empty. */
struct threads {
    struct string_table strings;
    struct frame_tree frames;
    ARRAY(struct thread) all;
    struct row_table rows;   /* in the same order */
    struct map children;     /* their pids */
    struct map merged_ranks; /* the keys of their titles, and of the threads' */
    int64_t samples;
    int64_t discarded;
    int64_t sampled_ns; /* of all threads together */

    /* Set by threads_finish. */
    enum frame_source source; /* samples, if there are any */
};

/* Of a title that `merge` has given, such as "rank 3: python"; 0 for any other. */
uint64_t merged_rank_key(struct text title);
/* Both return 0 or -ENOMEM. */
int threads_add(struct threads *threads, const struct trace_event *event, enum call_kind kind);
int threads_finish(struct threads *threads);
/* The one that steps or, without steps, does the work. NULL if there is none. */
struct thread *threads_find_training(const struct threads *threads);
/* NULL if it has no events. */
const struct thread *threads_find(const struct threads *threads, int64_t pid, int64_t tid);
void threads_free_marks(struct threads *threads);
void threads_free(struct threads *threads);
