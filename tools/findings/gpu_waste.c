/* Time in which the GPU does not compute. */
#include "findings/rules.h"

#define IDLE_SHARE 0.3
#define COMMUNICATION_SHARE 0.2
#define MEMORY_SHARE 0.1

static bool leaves_gpu_idle(const struct summary *summary, struct finding *finding)
{
    finding_set_cost(finding, summary->gpu.idle_ns, summary->gpu.total_ns);
    if (finding->share < IDLE_SHARE)
        return false;
    finding_say(finding,
                "The GPU is idle for %s of %s (%.0f%%). Look at what the host does in the gaps.",
                duration_text(finding->cost_ns).text, duration_text(summary->gpu.total_ns).text,
                100 * finding->share);
    return true;
}

static bool exposes_communication(const struct summary *summary, struct finding *finding)
{
    const struct gpu_time *gpu = &summary->gpu;
    finding_set_cost(finding, gpu->communication_ns, gpu->total_ns);
    if (finding->share < COMMUNICATION_SHARE)
        return false;
    finding_say(finding,
                "The GPU communicates without computing for %s of %s (%.0f%%). Compute overlaps "
                "%.0f%% of the communication.",
                duration_text(finding->cost_ns).text, duration_text(gpu->total_ns).text,
                100 * finding->share, 100 * gpu_overlap_share(gpu));
    return true;
}

static bool copies_much(const struct summary *summary, struct finding *finding)
{
    finding_set_cost(finding, summary->gpu.memory_ns, summary->gpu.total_ns);
    if (finding->share < MEMORY_SHARE)
        return false;
    finding_say(finding, "The GPU only copies or fills memory for %s of %s (%.0f%%).",
                duration_text(finding->cost_ns).text, duration_text(summary->gpu.total_ns).text,
                100 * finding->share);
    return true;
}

int find_gpu_waste(struct job *job, const struct job_trace *trace)
{
    static const struct {
        enum finding_kind kind;
        bool (*holds)(const struct summary *summary, struct finding *finding);
    } rules[] = {{FINDING_GPU_IDLE, leaves_gpu_idle},
                 {FINDING_EXPOSED_COMMUNICATION, exposes_communication},
                 {FINDING_MEMORY_COPIES, copies_much}};
    int err = 0;
    for (size_t at = 0; err == 0 && at < COUNT_OF(rules); at++) {
        struct finding finding = {rules[at].kind, .trace = trace};
        if (rules[at].holds(&trace->summary, &finding))
            err = finding_merge(job, &finding);
    }
    return err;
}
