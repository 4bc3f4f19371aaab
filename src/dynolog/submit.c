#include "dynolog/submit.h"

#include <unistd.h>

#include "capture/window.h"
#include "dispatch/dispatch.h"
#include "dynolog/output_path.h"
#include "request/kineto_config.h"
#include "runtime/callbacks.h"

static int choose_output(char *path, const char *log_file, const char *allowed, struct error *error)
{
    struct error refusal = {0};
    if (log_file[0] && output_path_find(path, log_file, allowed, getpid(), &refusal) == 0)
        return 0;
    if (output_path_default(path, allowed, getpid(), error) == 0 && refusal.code != 0)
        notify_log(SIDETRACE_LOG_WARNING, "dynolog: %s; the trace goes to %s", refusal.text, path);
    return error->code;
}

static int submit(struct text text, const char *allowed, struct error *error)
{
    struct config config;
    char output[PATH_MAX];
    struct sidetrace_request request;
    sidetrace_request_init(&request);
    request.output = output;
    if (config_parse(&config, text, error) != 0 ||
        config_apply(&config, &request, true, error) != 0 ||
        choose_output(output, config.log_file, allowed, error) != 0)
        return error->code;
    if (config.idle[0])
        notify_log(SIDETRACE_LOG_WARNING, "dynolog: %s", config.idle);
    config_catch_up(&config, &request, window_step_status().moment.step);
    struct capture_options options = {.id = config.trace_id[0] ? config.trace_id : NULL,
                                      .output_is_file = true};
    sidetrace_capture *capture;
    if (dispatch_request(&request, options, NULL, &capture, error) == 0)
        sidetrace_capture_release(capture);
    return error->code;
}

void dynolog_submit(struct text text, const char *allowed)
{
    struct error error = {0};
    if (submit(text, allowed, &error) != 0)
        notify_log(SIDETRACE_LOG_WARNING, "dynolog: request rejected: %s", error.text);
}
