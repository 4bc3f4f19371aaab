#include "cli/run_monitor.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "base/number.h"
#include "cli/run_metrics.h"
#include "flight/options.h"
#include "monitor/history_recorder.h"
#include "request/units.h"
#include "writers/format.h"

void monitor_options_init(struct monitor_options *options)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **copy = (char **)calloc(count + 1, sizeof *copy);
    if (copy)
        memcpy((void *)copy, (void *)environ, count * sizeof *copy);
    *options = (struct monitor_options){.kept_fd = -1, .environment = copy ? copy : environ};
    if (!getcwd(options->directory, sizeof options->directory))
        COPY_STRING(options->directory, "/");
    COPY_STRING(options->output, options->directory);
}

static bool take_share(struct arguments *arguments, const char *flag, double *share)
{
    enum { SCALE = 1000 };
    const char *value;
    int64_t number = 0;
    if (!take_value(arguments, flag, &value))
        return false;
    if (!ends_with(value, "%") ||
        number_scaled((struct text){value, strlen(value) - 1}, SCALE, &number) != 0 || number <= 0)
        refuse_usage(arguments, "%s: '%s' is not a part of a step, such as 10%%", flag, value);
    *share = (double)number / SCALE / 100;
    return true;
}

static void set_keep(struct arguments *arguments, struct monitor_options *options,
                     const char *value)
{
    if (parse_count(value, &options->keep) != 0 || options->keep < 1)
        refuse_usage(arguments, "--keep: '%s' is not a number from 1", value);
    /* Snapshots now rotate, so they need not stop. Limits that the user gives still hold. */
    setenv(FLIGHT_VARIABLE "_MAX_FILES", "1000000000", 0);
    setenv(FLIGHT_VARIABLE "_MAX_BYTES", "1000000GiB", 0);
}

static void add_history(struct arguments *arguments, struct monitor_options *options,
                        const char *directory)
{
    static struct step_consumer *history;
    struct error error = {0};
    if (history)
        refuse_usage(arguments, "--history can be given once");
    if (!(history = history_as_consumer(directory, &error)))
        refuse_usage(arguments, "--history: %s", error.text);
    options->consumers[options->consumer_count++] = history;
}

bool take_monitor_option(struct arguments *arguments, struct monitor_options *options)
{
    const char *value;
    if (take_value(arguments, "--capture-every", &value)) {
        if (parse_duration(value, &options->capture_every_ns) != 0 ||
            options->capture_every_ns <= 0 || options->capture_every_ns > NEVER / 2)
            refuse_usage(arguments, "--capture-every: '%s' is not a time such as 1h", value);
    } else if (take_value(arguments, "--history", &value)) {
        add_history(arguments, options, value);
    } else if (take_value(arguments, "--keep", &value)) {
        set_keep(arguments, options, value);
    } else if (take_value(arguments, "--capture-output", &value)) {
        if (format_of(value) != FORMAT_DIRECTORY || path_absolute(options->output, value) != 0)
            refuse_usage(arguments, "--capture-output: '%s' cannot be a directory for traces",
                         value);
    } else {
        return take_value(arguments, "--on-trigger", &options->on_trigger) ||
               take_metrics_option(arguments, options) ||
               take_share(arguments, "--on-slowdown", &options->slowdown) ||
               take_share(arguments, "--on-late-rank", &options->lateness);
    }
    return true;
}
