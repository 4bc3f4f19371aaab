#include "model/job_facts.h"

void job_facts_set_version(struct job_facts *job, const char *name, struct text number)
{
    for (size_t at = 0; at < MAX_VERSIONS && name[0]; at++) {
        struct job_version *version = &job->versions[at];
        if (!version->name[0] || strcmp(version->name, name) == 0) {
            COPY_STRING(version->name, name);
            copy_text(version->number, sizeof version->number, number);
            return;
        }
    }
}

void job_facts_cut_command(struct job_facts *job, size_t length)
{
    if (strlen(job->command) > length)
        memcpy(job->command + length - strlen("..."), "...", sizeof "...");
}

void job_facts_emit(struct json_emitter *json, const char *key, const struct job_facts *job)
{
    json_emit_object(json, key);
    json_emit_string(json, "command", job->command);
    json_emit_object(json, "versions");
    for (size_t at = 0; at < MAX_VERSIONS && job->versions[at].name[0]; at++) {
        json_emit_key(json, text_of(job->versions[at].name));
        json_emit_string(json, NULL, job->versions[at].number);
    }
    json_end_object(json);
    json_emit_integer(json, "cpus", job->cpus);
    json_emit_string(json, "cpu_model", job->cpu_model);
    json_emit_integer(json, "memory_limit", job->memory_limit);
    json_end_object(json);
}

static void read_versions(struct json *json, struct job_facts *job)
{
    for (json_enter_object(json); json_next_key(json);) {
        char name[sizeof job->versions->name];
        copy_text(name, sizeof name, json_key(json));
        job_facts_set_version(job, name, json_string(json));
    }
}

bool job_facts_read(struct json *json, struct job_facts *job)
{
    struct job_facts read = {0};
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "command"))
            JSON_COPY_STRING(json, read.command);
        else if (json_key_is(json, "versions"))
            read_versions(json, &read);
        else if (json_key_is(json, "cpus"))
            read.cpus = json_integer(json);
        else if (json_key_is(json, "cpu_model"))
            JSON_COPY_STRING(json, read.cpu_model);
        else if (json_key_is(json, "memory_limit"))
            read.memory_limit = json_integer(json);
        else
            json_skip(json);
    }
    bool is_ours = false;
    for (size_t at = 0; at < MAX_VERSIONS; at++)
        is_ours |= strcmp(read.versions[at].name, "sidetrace") == 0;
    if (json->error || !is_ours)
        return false;
    *job = read;
    return true;
}
