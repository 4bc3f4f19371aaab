/* What a vendor's code may ask of the capture, apart from recording. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "capture/sink_private.h"
#include "sources/gpu.h"

__attribute__((format(printf, 3, 0))) static void add_sentence(struct sidetrace_source_call *call,
                                                               const char *reason,
                                                               const char *format, va_list args)
{
    size_t length = strlen(call->message);
    if (length > 0 && length + 1 < sizeof call->message)
        call->message[length++] = ' ';
    vsnprintf(call->message + length, sizeof call->message - length, format, args);
    COPY_STRING(call->reason, reason);
}

int gpu_explain(struct sidetrace_source_call *call, const char *reason, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    call->message[0] = '\0';
    add_sentence(call, reason, format, args);
    va_end(args);
    return -EIO;
}

void gpu_remark(struct sidetrace_source_call *call, const char *reason, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_sentence(call, reason, format, args);
    va_end(args);
}

void gpu_count_dropped(struct gpu *gpu, int64_t records)
{
    atomic_fetch_add(&gpu->vendor_dropped, records);
}

bool gpu_report_buffer_full(struct gpu *gpu)
{
    int64_t opened_ns, closed_ns;
    if (sidetrace_sink_window(gpu->sink, &opened_ns, &closed_ns) == 0)
        return false;
    sink_report_buffer_full(gpu->sink);
    return true;
}

struct gpu_memory gpu_take_memory(struct gpu *gpu)
{
    return gpu->memory;
}

void gpu_abandon_memory(struct gpu *gpu)
{
    sink_abandon_memory(gpu->sink);
}
