/* Each rule adds what it finds to the job's findings, and returns 0 or -ENOMEM. */
#pragma once

#include "findings/finding.h"

/* A norm needs this many steps. */
enum { STEPS_FOR_A_NORM = 3 };

int find_hang(struct job *job);
int find_slow_ranks(struct job *job);
int find_slow_step(struct job *job);
/* These are asked of each trace. */
int find_lost_time(struct job *job, const struct job_trace *trace);
int find_host_sync(struct job *job, const struct job_trace *trace);
int find_gpu_idle(struct job *job, const struct job_trace *trace); /* after find_lost_time */
int find_gpu_waste(struct job *job, const struct job_trace *trace);
int find_memory(struct job *job, const struct job_trace *trace);
