#include "dynolog/submit.h"

#include <unistd.h>

#include "capture/capture.h"
#include "runtime/callbacks.h"
#include "capture/window.h"
#include "request/kineto_config.h"
#include "dynolog/output_path.h"

static int choose_output(char *path, const char *log_file, const char *allowed, struct fault *fault)
{
    struct fault refusal = {0};
    if (log_file[0] && placement_find(path, log_file, allowed, getpid(), &refusal) == 0)
        return 0;
    if (placement_default(path, allowed, getpid(), fault) == 0 && refusal.code != 0)
        notify_log(SIDETRACE_LOG_WARNING, "dynolog: %s; the trace goes to %s", refusal.text, path);
    return fault->code;
}

static int submit(struct text text, const char *allowed, struct fault *fault)
{
    struct config config;
    char output[PATH_MAX];
    struct sidetrace_request request;
    sidetrace_request_init(&request);
    request.output = output;
    if (config_parse(&config, text, fault) != 0 ||
        config_apply(&config, &request, true, fault) != 0 ||
        choose_output(output, config.log_file, allowed, fault) != 0)
        return fault->code;
    if (config.idle[0])
        notify_log(SIDETRACE_LOG_WARNING, "dynolog: %s", config.idle);
    config_catch_up(&config, &request, window_step_status().moment.step);
    struct capture_options options = {.id = config.trace_id[0] ? config.trace_id : NULL,
                                      .output_is_file = true};
    sidetrace_capture *capture;
    if (capture_submit(&request, options, &capture, fault) == 0)
        sidetrace_capture_release(capture);
    return fault->code;
}

void order_carry_out(struct text text, const char *allowed)
{
    struct fault fault = {0};
    if (submit(text, allowed, &fault) != 0)
        notify_log(SIDETRACE_LOG_WARNING, "dynolog: request rejected: %s", fault.text);
}
