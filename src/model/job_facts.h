/* What ran, and on what: a trace's `job`. */
#pragma once

#include "base/json_emit.h"
#include "base/json_pull.h"

#define JOB_KEY "job"
enum { MAX_VERSIONS = 8 };

struct job_version {
    char name[16]; /* empty past the last */
    char number[48];
};

/* A zeroed one is that of a trace which does not tell. */
struct job_facts {
    char command[1024];                        /* as for a shell, without its secrets */
    struct job_version versions[MAX_VERSIONS]; /* sidetrace's comes first */
    int64_t cpus;                              /* that the process may run on */
    char cpu_model[96];
    int64_t memory_limit; /* of its cgroup or machine, or 0 */
};

static inline bool job_facts_are_known(const struct job_facts *job)
{
    return job->versions[0].name[0] != '\0';
}

/* Replaces that of the same name. One that finds no room is left out. */
void job_facts_set_version(struct job_facts *job, const char *name, struct text number);
/* Ends it with "..." if it is longer. `length` is at least 3. */
void job_facts_cut_command(struct job_facts *job, size_t length);
void job_facts_emit(struct json_emitter *json, const char *key, const struct job_facts *job);
/* False, with `job` untouched, if the value is not what sidetrace writes. */
bool job_facts_read(struct json *json, struct job_facts *job);
