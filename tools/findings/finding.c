#include "findings/finding.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "analysis/frame_names.h"
#include "analysis/sample_support.h"
#include "base/escape.h"

enum { LONGEST_NAME = 120 };

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[] = {
        [FINDING_HANG] = "hang",
        [FINDING_COLLECTIVE_MISMATCH] = "collective_mismatch",
        [FINDING_SLOW_RANK] = "slow_rank",
        [FINDING_PYTHON_TIME] = "python_time",
        [FINDING_WAITING] = "waiting",
        [FINDING_DATA_WAIT] = "data_wait",
        [FINDING_GIL] = "gil",
        [FINDING_GARBAGE_COLLECTION] = "garbage_collection",
        [FINDING_DESCHEDULED] = "descheduled",
        [FINDING_RECOMPILATION] = "recompilation",
        [FINDING_OUTSIDE_MODEL] = "outside_model",
        [FINDING_TENSOR_CREATION] = "tensor_creation",
        [FINDING_EVALUATION] = "evaluation",
        [FINDING_ANOMALY_DETECTION] = "anomaly_detection",
        [FINDING_HOST_SYNC] = "host_sync",
        [FINDING_LAUNCH_BOUND] = "launch_bound",
        [FINDING_GPU_IDLE] = "gpu_idle",
        [FINDING_EXPOSED_COMMUNICATION] = "exposed_communication",
        [FINDING_MEMORY_COPIES] = "memory_copies",
        [FINDING_ELEMENTWISE_KERNELS] = "elementwise_kernels",
        [FINDING_MEMORY_GROWTH] = "memory_growth",
        [FINDING_OUT_OF_MEMORY] = "out_of_memory",
        [FINDING_MEMORY_HELD] = "memory_held",
        [FINDING_SLOW_STEP] = "slow_step",
    };
    return names[kind];
}

void finding_say(struct finding *finding, const char *format, ...)
{
    size_t length = strlen(finding->text);
    va_list args;
    va_start(args, format);
    vsnprintf(finding->text + length, sizeof finding->text - length, format, args);
    va_end(args);
}

void finding_say_name(struct finding *finding, struct text name)
{
    struct text start = utf8_start(name, LONGEST_NAME);
    finding_say(finding, "%.*s%s", (int)start.length, start.bytes,
                start.length < name.length ? "..." : "");
}

void finding_say_kernel(struct finding *finding, struct text name)
{
    struct buffer shortened = {0};
    kernel_add_short_name(&shortened, name);
    finding_say_name(finding, buffer_text(&shortened));
    buffer_free(&shortened);
}

void finding_say_gpu_time(struct finding *finding)
{
    const struct summary *summary = &finding->trace->summary;
    const struct gpu_time *gpu = &summary->model.gpu;
    size_t steps = summary->spread.count;
    int64_t devices = (int64_t)MAX(gpu->devices, 1);
    finding_say(finding, "%s of %s (%.0f%%)",
                duration_text(finding->cost_ns / devices / (int64_t)MAX(steps, 1)).text,
                steps > 1    ? "each step"
                : steps == 1 ? "the step"
                             : duration_text(gpu->total_ns / devices).text,
                100 * finding->share);
}

void finding_say_line(struct finding *finding, const struct frame *frame)
{
    struct buffer line = {0};
    place_add_line(&line, &frame->place, frame->is_users);
    finding_say_name(finding, buffer_text(&line));
    finding_say(finding, " in ");
    finding_say_name(finding, frame->place.function);
    buffer_free(&line);
}

void finding_say_callee(struct finding *finding, const struct frame *callee)
{
    if (!callee)
        return;
    struct buffer name = {0};
    frame_add_callee_name(&name, callee);
    finding_say(finding, ", calling ");
    finding_say_name(finding, buffer_text(&name));
    buffer_free(&name);
}

void finding_say_thread(struct finding *finding, const struct thread *thread)
{
    if (thread->pid != finding->trace->summary.model.training->pid) {
        finding_say(finding, "worker process %" PRId64, thread->pid);
        return;
    }
    finding_say(finding, "thread \"");
    finding_say_name(finding, *thread->root->name);
    finding_say(finding, "\"");
}

bool finding_may_name(struct finding *finding, const struct thread *thread,
                      const struct frame *line, const struct step_time *step)
{
    bool may = samples_support_line(&finding->trace->summary.model, thread, line->line_key, step);
    finding->lacks_samples |= !may;
    return may;
}

int finding_keep(struct job *job, const struct finding *finding)
{
    struct finding *added = ARRAY_PUSH(&job->findings);
    if (!added)
        return -ENOMEM;
    *added = *finding;
    return 0;
}

static bool is_same_matter(const struct finding *one, const struct finding *other)
{
    bool goes_by_line = one->kind == FINDING_PYTHON_TIME || one->kind == FINDING_WAITING ||
                        (one->kind >= FINDING_OUTSIDE_MODEL && one->kind <= FINDING_EVALUATION);
    return one->kind == other->kind && one->matter == other->matter &&
           (!goes_by_line || (one->place.line == other->place.line &&
                              text_equals(one->place.file, other->place.file)));
}

int finding_merge(struct job *job, const struct finding *finding)
{
    size_t at = 0;
    while (at < job->findings.count && !is_same_matter(&job->findings.items[at], finding))
        at++;
    if (at == job->findings.count && finding_keep(job, finding) != 0)
        return -ENOMEM;
    struct finding *kept = &job->findings.items[at];
    size_t traces = kept->traces + (kept->traces == 0 || kept->trace != finding->trace);
    if (finding->share + finding->urgency > kept->share + kept->urgency)
        *kept = *finding;
    kept->traces = traces;
    return 0;
}
