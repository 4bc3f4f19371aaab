/* Time in which the GPU works, but does not compute much. */
#include "findings/rules.h"

#define COMMUNICATION_SHARE 0.2
#define MEMORY_SHARE 0.1
#define ELEMENTWISE_SHARE 0.4

static void say_costliest_collective(struct finding *finding, const struct model *model)
{
    struct view_table all = {0};
    view_add(&all, VIEW_COLLECTIVE, model, &(struct selection){0});
    struct view_row top = view_take_top(&all);
    if (top.time_ns == 0)
        return;
    finding_say(finding, " The costliest is ");
    finding_say_kernel(finding, top.name);
    if (top.message_bytes > 0)
        finding_say(finding, " of %s", amount_text((double)top.message_bytes, "B").text);
    double bus_bytes = collective_bus_bytes(&top) * (double)top.figures[FIGURE_CALLS];
    if (bus_bytes > 0 && top.figures[FIGURE_RATED_NS] > 0)
        finding_say(
            finding, ", at a bus bandwidth of %s",
            amount_text(bus_bytes / (double)top.figures[FIGURE_RATED_NS] * SECOND, "B/s").text);
    finding_say(finding, ".");
}

static bool exposes_communication(const struct summary *summary, struct finding *finding)
{
    const struct gpu_time *gpu = &summary->model.gpu;
    finding_set_cost(finding, gpu->communication_ns, gpu->total_ns);
    if (finding->share < COMMUNICATION_SHARE)
        return false;
    finding_say(finding, "The GPU communicates without computing for ");
    finding_say_gpu_time(finding);
    finding_say(finding, ". Compute overlaps %.0f%% of the communication.",
                100 * gpu_overlap_share(gpu));
    say_costliest_collective(finding, &summary->model);
    finding_say(finding, " Unless the others wait for one rank, send less or compute more for each "
                         "collective, as with a larger batch or gradient accumulation.");
    return true;
}

static bool copies_much(const struct summary *summary, struct finding *finding)
{
    finding_set_cost(finding, summary->model.gpu.memory_ns, summary->model.gpu.total_ns);
    if (finding->share < MEMORY_SHARE)
        return false;
    finding_say(finding, "The GPU only copies or fills memory for ");
    finding_say_gpu_time(finding);
    const struct operator_total *most = NULL;
    ARRAY_EACH (total, &summary->kernels)
        if (total->work_class == WORK_MEMORY && (!most || total->self.time_ns > most->self.time_ns))
            most = total;
    if (most) {
        finding_say(finding, ", most in ");
        finding_say_name(finding, *most->name);
    }
    finding_say(finding, summary->model.framework == FRAMEWORK_PYTORCH
                             ? ". Copy less, or from pinned memory on a stream of its own."
                             : ". Copy less, or put inputs on the device a step ahead.");
    return true;
}

static bool runs_elementwise(const struct summary *summary, struct finding *finding)
{
    finding_set_cost(finding, summary->model.gpu.elementwise_ns, summary->model.gpu.total_ns);
    if (finding->share < ELEMENTWISE_SHARE)
        return false;
    finding->share = MIN(finding->share, 1);
    finding_say(finding, "The GPU runs separate elementwise kernels for ");
    finding_say_gpu_time(finding);
    finding_say(finding, ". torch.compile would fuse many of them. --by operator and --by module "
                         "show where they come from.");
    return true;
}

int find_gpu_waste(struct job *job, const struct job_trace *trace)
{
    static const struct {
        enum finding_kind kind;
        bool (*holds)(const struct summary *summary, struct finding *finding);
    } rules[] = {{FINDING_EXPOSED_COMMUNICATION, exposes_communication},
                 {FINDING_MEMORY_COPIES, copies_much},
                 {FINDING_ELEMENTWISE_KERNELS, runs_elementwise}};
    int err = 0;
    for (size_t at = 0; err == 0 && at < COUNT_OF(rules); at++) {
        struct finding finding = {rules[at].kind, .trace = trace};
        if (rules[at].holds(&trace->summary, &finding))
            err = finding_merge(job, &finding);
    }
    return err;
}
