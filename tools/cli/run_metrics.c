#include "cli/run_metrics.h"

#include <stdlib.h>

#include "monitor/metrics.h"
#include "render/output.h"

/* A host alone would get the port of --listen. */
static bool names_port(const char *value, const struct address *address)
{
    char ending[16];
    snprintf(ending, sizeof ending, ":%d", DEFAULT_PORT);
    return address->port != DEFAULT_PORT || ends_with(value, ending) ||
           strcmp(value, ending + 1) == 0;
}

bool take_metrics_option(struct arguments *arguments, struct monitor_options *options)
{
    const char *value;
    struct address address;
    struct error error = {0};
    if (!take_value(arguments, "--metrics", &value))
        return false;
    if (options->kept_fd >= 0)
        refuse_usage(arguments, "--metrics can be given only once");
    if (address_parse(text_of(value), &address, &error) != 0 || !names_port(value, &address))
        refuse_usage(arguments, "--metrics: '%s' is not an address such as 9013 or 0.0.0.0:9013",
                     value);
    bool is_any_port = address.port == 0;
    if (metrics_open(options, &address, &error) != 0) {
        complain("--metrics: %s", error.text);
        exit(EXIT_FAILED);
    }
    if (is_any_port)
        complain("the metrics are at http://%s/metrics", address_text(&address).text);
    return true;
}
