/* The recent samples of one rank's training thread. */
#pragma once

#include "model/stack_dump.h"

enum { MAX_RECENT_SAMPLES = 200 };

struct sampled_line {
    char *names; /* the bytes of the place */
    struct code_place place;
    bool is_users;
    size_t count; /* with 0, the slot is free */
    size_t states[THREAD_STATES];
};

struct recent_sample {
    int64_t time_ns;
    size_t line; /* its position in `lines` */
    enum thread_state state;
    bool awaits_ranks;
};

/* A zeroed one is empty. */
struct recent_samples {
    struct recent_sample ring[MAX_RECENT_SAMPLES];
    size_t oldest;
    size_t count;
    size_t waiting; /* how many of them wait for other ranks */
    ARRAY(struct sampled_line) lines;
};

/* Adds nothing if the thread's stack is empty, or without memory. */
void recent_samples_add(struct recent_samples *samples, const struct dumped_process *process,
                        const char *const *mine, int64_t now_ns);
void recent_samples_drop_before(struct recent_samples *samples, int64_t time_ns);
void recent_samples_free(struct recent_samples *samples);

/* NULL if there are no samples. */
const struct sampled_line *commonest_line(const struct recent_samples *samples);
enum thread_state commonest_state(const struct sampled_line *line);
