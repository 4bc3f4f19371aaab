#include "client/trace_options.h"

#include <stdlib.h>

#include "base/files.h"
#include "request/fields.h"

#define YEAR_S INT64_C(31622400)

#define NUMBER(member, least, most)                                          \
    {#member, FIELD_COUNT, offsetof(struct sidetrace_trace_options, member), \
     least,   most,        .unset = INT64_MIN}

static const struct field fields[] = {
    NUMBER(duration_ms, 1, 1000 * YEAR_S), NUMBER(num_tracing_attempts, 1, INT32_MAX),
    NUMBER(host_tracer_level, 0, 3),       NUMBER(device_tracer_level, 0, 1),
    NUMBER(delay_ms, 0, 1000 * YEAR_S),    {0},
};

static int accept_options(struct sidetrace_trace_options *options,
                          const struct sidetrace_trace_options *given, struct error *error)
{
    struct sidetrace_trace_options defaults;
    sidetrace_trace_options_init(&defaults);
    const struct field_table table = {fields,
                                      "the options",
                                      sizeof defaults,
                                      SIZE_THROUGH(struct sidetrace_trace_options, token_file),
                                      "use sidetrace_trace_options_init",
                                      &defaults};
    if (fields_accept(&table, options, given ? given : &defaults, error) != 0)
        return error->code;
    if (!(options->timeout_s >= 0 && options->timeout_s <= (double)YEAR_S))
        return error_set(error, -EINVAL, "timeout_s: must be from 0 to a year");
    if (!(options->interval_s >= 1e-3 && options->interval_s <= (double)YEAR_S))
        return error_set(error, -EINVAL, "interval_s: must be from 0.001 to a year");
    return 0;
}

static int make_request(struct command *command, const char *logdir,
                        const struct sidetrace_trace_options *options, struct error *error)
{
    int64_t level = options->host_tracer_level;
    uint64_t of_host = level == 0 ? 0 : level == 1 ? SIDETRACE_USER_ANNOTATION : SIDETRACE_CPU;
    struct sidetrace_request *request = &command->request;
    sidetrace_request_init(request);
    if (options->request &&
        request_accept(&(struct sidetrace_request){0}, options->request, error) != 0)
        return error->code;
    if (options->request)
        fields_import(&request_table, request, options->request, error);
    if (request->output)
        return error_set(error, -EINVAL, "output: give it as logdir");
    if (request->steps == 0 && request->duration_ns == 0 && !request_looks_back(request))
        request->duration_ns = options->duration_ms * MILLISECOND;
    if (options->delay_ms != 0)
        request->delay_ns = options->delay_ms * MILLISECOND;
    if (request->activities == 0 && !request_looks_back(request))
        request->activities = of_host | (options->device_tracer_level ? SIDETRACE_GPU : 0);
    if (request->activities == 0 && !request_looks_back(request))
        return error_set(error, -EINVAL, "host_tracer_level and device_tracer_level: both are 0");
    if (!logdir || !*logdir || path_absolute(command->output, logdir) != 0)
        return error_set(error, -EINVAL,
                         "logdir: the path is empty or too long, or the working directory is gone");
    request->output = command->output;
    return request_accept(&(struct sidetrace_request){0}, request, error);
}

int trace_plan_make(struct trace_plan *plan, const char *service_addr, const char *logdir,
                    const struct sidetrace_trace_options *given, struct error *error)
{
    struct sidetrace_trace_options options;
    if (accept_options(&options, given, error) != 0 ||
        make_request(&plan->command, logdir, &options, error) != 0 ||
        address_list_parse(service_addr ? service_addr : "", &plan->hosts, error) != 0 ||
        (options.ranks && rank_list_parse(options.ranks, &plan->ranks, error) != 0) ||
        token_source_init(&plan->token, options.token_file, error) != 0)
        return error->code;
    plan->attempts = options.num_tracing_attempts;
    plan->rounds = (int64_t)(options.timeout_s / options.interval_s) + 1;
    plan->interval_ns = (int64_t)(options.interval_s * (double)SECOND);
    return 0;
}

void trace_plan_free(struct trace_plan *plan)
{
    free(plan->hosts.items);
    free(plan->ranks.items);
}
