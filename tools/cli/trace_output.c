#include "cli/trace_output.h"

#include <unistd.h>

#include "base/files.h"
#include "cli/interrupts.h"
#include "model/outcome.h"
#include "readers/read.h"
#include "timeline/reader.h"
#include "writers/format.h"
#include "writers/outfile.h"

struct meter {
    const char *command;
    int64_t next_ns;
};

static int resolve_output(char path[PATH_MAX], const char *output, const char *model)
{
    char directory[PATH_MAX];
    int err = path_absolute(format_of(output) == FORMAT_DIRECTORY ? directory : path, output);
    if (err || format_of(output) != FORMAT_DIRECTORY)
        return err;
    char name[NAME_MAX + 1];
    COPY_STRING(name, strrchr(model, '/') ? strrchr(model, '/') + 1 : model);
    if (ends_with(name, PARTIAL_EXTENSION))
        name[strlen(name) - strlen(PARTIAL_EXTENSION)] = '\0';
    return path_format(path, "%s%s%.*s" DEFAULT_EXTENSION, directory,
                       ends_with(directory, "/") ? "" : "/", (int)format_stem_length(name), name);
}

void name_output(const struct arguments *arguments, char path[PATH_MAX], const char *output,
                 const char *model)
{
    struct error error = {0};
    int err = resolve_output(path, output, model);
    if (err && error_system(&error, err, "output"))
        refuse_usage(arguments, "%s", error.text);
}

int check_input(const char *path, enum format *format, struct error *error)
{
    int fd = trace_open(path, error);
    if (fd < 0)
        return fd;
    *format = trace_format(fd, path);
    bool can_reread = lseek(fd, 0, SEEK_CUR) >= 0;
    close(fd);
    return can_reread ? 0
                      : error_set(error, -ESPIPE, "%s is a pipe; save it to a file first", path);
}

static int show_progress(void *context, double fraction)
{
    struct meter *meter = context;
    if (monotonic_ns() >= meter->next_ns) {
        meter->next_ns = monotonic_ns() + 100 * MILLISECOND;
        progress_show("%s: %.0f%%", meter->command, 100 * fraction);
    }
    return interrupts_count() > 0 ? -EINTR : 0;
}

int write_source(const struct arguments *arguments, struct conversion *conversion,
                 struct event_producer *source, struct error *error)
{
    struct meter meter = {.command = arguments->command};
    conversion->progress = show_progress;
    conversion->context = &meter;
    int err = convert_source(conversion, source, error);
    conversion->context = NULL;
    return err;
}

int save_text(const char *path, struct text contents, struct error *error)
{
    struct outfile file;
    interrupts_catch();
    if (outfile_open(&file, path, false, error) != 0)
        return error->code;
    outfile_write(&file, contents);
    return outfile_close(&file, true, error);
}

bool warn_of_input(const char *path, const struct trace_info *info)
{
    complain_of_outcome(path, &info->report);
    if (info->warning[0])
        complain("%s: %s", path, info->warning);
    return report_has_code_of(&info->report, REASON_DAMAGED_JOURNAL);
}
