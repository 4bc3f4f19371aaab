#include "cli/unreached.h"

#include <dirent.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "render/output.h"
#include "runtime/identity.h"
#include "runtime/role.h"

enum { MAX_LISTED = 5, MAX_GENERATIONS = 64 };

static void read_entries(struct process_survey *survey, const char *file, int separator,
                         void (*take)(struct process_survey *survey, const char *entry))
{
    char path[PATH_MAX];
    path_format(path, "/proc/%" PRId64 "/%s", survey->pid, file);
    FILE *stream = fopen(path, "re");
    char *entry = NULL;
    for (size_t size = 0; stream && getdelim(&entry, &size, separator, stream) > 0;)
        take(survey, entry);
    free(entry);
    if (stream)
        fclose(stream);
}

static void take_word(struct process_survey *survey, const char *word)
{
    if (!survey->program[0])
        COPY_STRING(survey->program, word);
}

static void take_variable(struct process_survey *survey, const char *entry)
{
    survey->is_under_run |= text_starts(text_of(entry), JOB_VARIABLE "=");
    if (text_starts(text_of(entry), "SIDETRACE_DIR="))
        COPY_STRING(survey->directory, strchr(entry, '=') + 1);
}

/* The interpreter comes first, as "python3.12" or "libpython3.12.so". */
static void take_mapping(struct process_survey *survey, const char *line)
{
    const char *name = strrchr(line, '/');
    const char *python = name ? strstr(name, "python3.") : NULL;
    if (python && survey->python == 0)
        survey->python = (int)strtol(python + strlen("python3."), NULL, 10);
    survey->has_sidetrace |= name && strstr(name, "libsidetrace.so");
    survey->has_framework |= name && (strstr(name, "libtorch_python") || strstr(line, "/jaxlib/"));
}

static void survey_quickly(struct process_survey *survey, int64_t pid)
{
    char path[PATH_MAX];
    struct stat status = {0};
    path_format(path, "/proc/%" PRId64, pid);
    bool exists = stat(path, &status) == 0;
    *survey = (struct process_survey){pid, exists, .user = status.st_uid};
    read_entries(survey, "cmdline", '\0', take_word);
}

void process_survey(struct process_survey *survey, int64_t pid)
{
    survey_quickly(survey, pid);
    read_entries(survey, "environ", '\0', take_variable);
    read_entries(survey, "maps", '\n', take_mapping);
}

bool process_uses_other_directory(const struct process_survey *survey)
{
    const char *own = getenv("SIDETRACE_DIR");
    return strcmp(survey->directory, own ? own : "") != 0;
}

static void explain_user(struct buffer *out, uid_t user)
{
    const struct passwd *entry = getpwuid(user);
    char name[64];
    snprintf(name, sizeof name, "'#%u'", user);
    if (entry)
        COPY_STRING(name, entry->pw_name);
    buffer_printf(out, "is another user's. Run sidetrace as that user: sudo -u %s sidetrace ...",
                  name);
}

void unreached_explain(struct buffer *out, const struct process_survey *survey)
{
    buffer_printf(out, "pid %" PRId64 " ", survey->pid);
    if (!survey->exists)
        buffer_add_string(out, "does not exist.");
    else if (survey->user != geteuid())
        explain_user(out, survey->user);
    else if (survey->has_sidetrace && process_uses_other_directory(survey))
        buffer_printf(out, "has its socket elsewhere. %s SIDETRACE_DIR%s%s here too.",
                      survey->directory[0] ? "Set" : "Unset", survey->directory[0] ? "=" : "",
                      survey->directory);
    else if (survey->is_under_run && !survey->has_sidetrace && survey->python > 0)
        buffer_printf(out,
                      "is of another environment, which lacks the package. Install sidetrace "
                      "with the pip of %s, and start the job again.",
                      survey->program);
    else if (survey->python >= PYTHON_FOR_ATTACH)
        buffer_printf(out, "was not started with sidetrace. Run 'sidetrace attach %" PRId64 "'.",
                      survey->pid);
    else
        buffer_printf(out,
                      "was not started with sidetrace. Start it with 'sidetrace run -- "
                      "PROGRAM'%s.",
                      survey->python > 0 ? ", or after 'sidetrace enable'" : "");
}

static bool is_at_or_below(int64_t pid, const int64_t *pids, size_t count)
{
    for (int generation = 0; pid > 0 && generation < MAX_GENERATIONS; generation++) {
        for (size_t at = 0; at < count; at++)
            if (pids[at] == pid)
                return true;
        pid = parent_of(pid);
    }
    return false;
}

/* Of another user's only the command can be read, and the system's own Pythons are root's. */
static bool seems_to_train(struct process_survey *survey, int64_t pid)
{
    survey_quickly(survey, pid);
    if (!strstr(basename(survey->program), "python") && !strstr(survey->program, "ray::"))
        return false;
    process_survey(survey, pid);
    return survey->has_framework ||
           (survey->user != geteuid() && survey->user != 0 && survey->python == 0);
}

void unreached_list(const process_list *reached, void (*tell)(void *context, const char *text),
                    void *context)
{
    int64_t *known = calloc(reached->count + MAX_LISTED, sizeof *known);
    DIR *processes = known ? opendir("/proc") : NULL;
    size_t count = 0;
    for (; known && count < reached->count; count++)
        known[count] = reached->items[count].status.process.pid;
    for (const struct dirent *entry;
         processes && count < reached->count + MAX_LISTED && (entry = readdir(processes));) {
        struct process_survey survey;
        struct buffer text = {0};
        int64_t pid = strtoll(entry->d_name, NULL, 10);
        if (pid <= 0 || !seems_to_train(&survey, pid) || is_at_or_below(pid, known, count))
            continue;
        known[count++] = pid;
        unreached_explain(&text, &survey);
        if (buffer_string(&text))
            tell(context, text.bytes);
        buffer_free(&text);
    }
    if (processes)
        closedir(processes);
    free(known);
}

static void complain_of(void *unused, const char *text)
{
    (void)unused;
    complain("%s", text);
}

void complain_of_unreached(const process_list *reached)
{
    unreached_list(reached, complain_of, NULL);
}
