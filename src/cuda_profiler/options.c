#include "cuda_profiler/options.h"

#include <stdlib.h>

#include "request/fields.h"
#include "writers/format.h"

#define OPTION(field, flag, variable) \
    {field, "--cuda-profiler-" flag, "SIDETRACE_CUDA_PROFILER_" variable}

const struct cuda_profiler_option cuda_profiler_options[] = {
    OPTION("output", "output", "OUTPUT"),
    OPTION("activities", "activities", "ACTIVITIES"),
    OPTION("shapes", "shapes", "SHAPES"),
    OPTION("stacks", "stacks", "STACKS"),
    OPTION("memory", "memory", "MEMORY"),
    OPTION("flops", "flops", "FLOPS"),
    OPTION("sample_rate", "sample-rate", "SAMPLE_RATE"),
    OPTION("buffer_size", "buffer-size", "BUFFER_SIZE"),
    OPTION("max_size", "max-size", "MAX_SIZE"),
    {0},
};

int cuda_profiler_request(struct sidetrace_request *request, struct error *error)
{
    *request = SIDETRACE_REQUEST(.output = ".");
    for (const struct cuda_profiler_option *option = cuda_profiler_options; option->field;
         option++) {
        const char *value = getenv(option->variable);
        if (value && request_set(request, option->field, value, error) != 0)
            return error->code;
    }
    if (format_of(request->output) != FORMAT_DIRECTORY)
        return error_set(error, -EINVAL,
                         "output: must be a directory, since each rank and range has a trace");
    return request_accept(&(struct sidetrace_request){0}, request, error);
}
