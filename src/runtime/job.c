#include "runtime/job.h"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/command_line.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/memory_limit.h"
#include "sidetrace_private.h"

/* Guards both. */
static struct lock lock = LOCK_INIT(LOCK_LEAF);
static struct job_facts known = {.versions = {{"sidetrace", SIDETRACE_VERSION}}};
static bool has_read_files;

static void read_command(struct job_facts *job)
{
    char arguments[4 * sizeof job->command] = "";
    size_t length = 0;
    read_small_file("/proc/self/cmdline", arguments, sizeof arguments, &length);
    bool is_cut = length == sizeof arguments - 1 && arguments[length - 1] != '\0';
    while (length > 0 && arguments[length - 1] == '\0') /* setproctitle pads with them */
        length--;
    struct buffer line = {0};
    command_line_format(&line, (struct text){arguments, length});
    buffer_add_string(&line, is_cut ? "..." : "");
    copy_text(job->command, sizeof job->command, buffer_text(&line));
    if (line.length >= sizeof job->command)
        job_facts_cut_command(job, sizeof job->command - 2);
    buffer_free(&line);
}

/* Arm's kernels name no model, so the architecture stands for it. */
static void read_cpu_model(struct job_facts *job)
{
    char facts[KIB] = "";
    struct utsname system;
    read_small_file("/proc/cpuinfo", facts, sizeof facts, NULL);
    const char *line = strstr(facts, "model name");
    const char *colon = line ? strstr(line, ": ") : NULL;
    if (colon)
        copy_text(job->cpu_model, sizeof job->cpu_model,
                  (struct text){colon + 2, strcspn(colon + 2, "\n")});
    else if (uname(&system) == 0)
        COPY_STRING(job->cpu_model, system.machine);
}

static int64_t count_cpus(void)
{
    cpu_set_t allowed; /* of the main thread, since ours may be older than its choice */
    return sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0
               ? CPU_COUNT(&allowed)
               : sysconf(_SC_NPROCESSORS_ONLN);
}

void job_describe(struct job_facts *job)
{
    lock_take(&lock);
    *job = known;
    bool is_whole = has_read_files;
    lock_give(&lock);
    job->cpus = count_cpus();
    if (is_whole)
        return;
    read_command(job);
    read_cpu_model(job);
    job->memory_limit = memory_limit_read().limit;
    HOLD(&lock);
    known.memory_limit = job->memory_limit;
    COPY_STRING(known.command, job->command);
    COPY_STRING(known.cpu_model, job->cpu_model);
    has_read_files = true;
}

void sidetrace_private_set_version(const char *name, const char *number)
{
    HOLD(&lock);
    job_facts_set_version(&known, name, text_of(number));
}

static void forget_parent(void)
{
    lock_reset(&lock);
}

ON_FORK(FORK_JOB, forget_parent)
