/* Why the GPU has no work. */
#include <inttypes.h>

#include "analysis/idle.h"
#include "findings/rules.h"

#define SYNC_SHARE 0.05
#define OTHER_SHARE 0.2
/* With so much idle time, its largest cause is named however small that is. */
#define IDLE_SHARE 0.3

/* Each cause's time, with the place where the host spent most of it. */
struct idle_times {
    const struct gpu_time *gpu;
    struct view_row causes[IDLE_CAUSES];
};

static void say_site(struct finding *finding, const struct view_row *site)
{
    struct text call = site->details[DETAIL_CALL];
    struct text called = site->details[DETAIL_OPERATOR];
    finding_say_name(finding, call);
    if (site->details[DETAIL_COPY].length > 0) {
        finding_say(finding, " for a ");
        finding_say_name(finding, site->details[DETAIL_COPY]);
    }
    finding_say(finding, "%s", call.length > 0 && called.length > 0 ? " under " : "");
    finding_say_name(finding, called);
    if (!site->frame)
        return;
    bool has_span = call.length + called.length > 0;
    if (finding_may_name(finding, finding->trace->summary.model.training, site->frame, NULL)) {
        finding_say(finding, "%s", has_span ? " at " : "");
        finding_say_line(finding, site->frame);
        finding->place = site->frame->place;
    } else if (!has_span) {
        finding_say(finding, "an unknown line");
    }
}

static bool has_site(const struct view_row *site)
{
    return site->frame ||
           site->details[DETAIL_CALL].length + site->details[DETAIL_OPERATOR].length > 0;
}

static void say_largest_part(struct finding *finding, const struct view_row *cause)
{
    if (!has_site(cause))
        return;
    double share = share_of(cause->figures[FIGURE_SITE_NS], cause->time_ns);
    if (share < 0.9)
        finding_say(finding, " The largest part, %.0f%% of it, is in ", 100 * share);
    else
        finding_say(finding, " That is in ");
    say_site(finding, cause);
    finding_say(finding, ".");
}

static enum framework framework_of(const struct finding *finding)
{
    return finding->trace->summary.model.framework;
}

static const char *remedy_for_wait(const struct finding *finding, const struct view_row *site)
{
    if (framework_of(finding) != FRAMEWORK_PYTORCH)
        return "Read results less often, and put inputs on the device a step ahead.";
    struct text called = site->details[DETAIL_OPERATOR];
    struct text copy = site->details[DETAIL_COPY];
    bool is_copy = text_is(called, "aten::to") || text_is(called, "aten::copy_") ||
                   text_is(called, "aten::_to_copy") || (called.length == 0 && copy.length > 0);
    if (text_contains(copy, "HtoD") || (is_copy && !text_contains(copy, "DtoH")))
        return "Copy from pinned memory (pin_memory=True), with non_blocking=True.";
    if (is_copy)
        return "Copy to pinned memory with non_blocking=True and read it later, or copy less "
               "often.";
    if (text_is(called, "aten::item") || text_is(called, "aten::is_nonzero") ||
        text_is(called, "aten::_local_scalar_dense"))
        return "That is .item(), or a tensor used as a number or a condition. Keep the value on "
               "the "
               "GPU, and read it less often.";
    if (text_starts(called, "aten::"))
        return "That operator needs a value from the GPU, such as a size. Use one that does not.";
    return "Remove that call, or make it less often.";
}

static void begin(struct finding *finding, const struct idle_times *times, int64_t idle_ns)
{
    finding_set_cost(finding, idle_ns, times->gpu->total_ns);
    finding_say(finding, "The GPU is idle for ");
    finding_say_gpu_time(finding);
}

static void describe_sync(struct finding *finding, const struct idle_times *times)
{
    const struct view_row *cause = &times->causes[IDLE_SYNC];
    begin(finding, times, cause->time_ns);
    finding_say(
        finding, " because the host waits for it and then has nothing queued. The %s is in ",
        cause->figures[FIGURE_SITE_NS] < cause->time_ns * 9 / 10 ? "costliest wait" : "wait");
    say_site(finding, cause);
    finding_say(finding, ". %s", remedy_for_wait(finding, cause));
}

static void describe_launches(struct finding *finding, const struct idle_times *times)
{
    const struct gpu_time *gpu = times->gpu;
    const struct view_row *cause = &times->causes[IDLE_LAUNCH];
    int64_t steps = (int64_t)finding->trace->summary.spread.count;
    begin(finding, times,
          saturating_add(cause->time_ns, times->causes[IDLE_BETWEEN_KERNELS].time_ns));
    bool is_host = cause->time_ns >= finding->cost_ns / 2;
    finding_say(finding, " %s: %" PRId64 " kernels and copies%s, of %s each on average.",
                is_host ? "because launching is slower than the work" : "between queued kernels",
                gpu->pieces / MAX(steps, 1) / (int64_t)gpu->devices, steps > 0 ? " a step" : "",
                duration_text(gpu->work_ns / MAX(gpu->pieces, 1)).text);
    if (is_host)
        say_largest_part(finding, cause);
    const char *const remedies[] = {
        [FRAMEWORK_PYTORCH] =
            is_host ? "use CUDA graphs, torch.compile or" : "use torch.compile or",
        [FRAMEWORK_JAX] = "put more work in one jax.jit, or use",
        [FRAMEWORK_TORCH_XLA] = "put more work between two syncs, or use",
        [FRAMEWORK_OTHER_XLA] = "compile more work at once, or use",
    };
    finding_say(finding, " Launch fewer and larger ones: %s a larger batch.",
                remedies[framework_of(finding)]);
}

static void describe_turns(struct finding *finding, const struct idle_times *times)
{
    finding->kind = FINDING_GPU_IDLE;
    finding->matter = IDLE_CAUSES + 1;
    begin(finding, times,
          saturating_add(times->causes[IDLE_SYNC].time_ns, times->causes[IDLE_QUEUED].time_ns));
    finding_say(finding, " because the process's GPUs take turns. Give them work at the same time, "
                         "as with micro-batches or a process for each.");
}

static void describe_queued(struct finding *finding, const struct idle_times *times)
{
    const struct view_row *cause = &times->causes[IDLE_QUEUED];
    finding_set_cost(finding, cause->time_ns, times->gpu->total_ns);
    finding_say(finding, "The GPU shows no work for ");
    finding_say_gpu_time(finding);
    finding_say(finding,
                " although some is queued. It waits for another stream or device, or runs "
                "work that the trace lacks, such as a graph's or what was queued before it.");
    if (finding->kind != FINDING_HOST_SYNC) {
        finding_say(finding, " A capture with --warmup-steps 1 shows earlier work too.");
        finding->doubt = 0.5;
        return;
    }
    finding_say(finding, " Meanwhile the host is blocked in ");
    say_site(finding, cause);
    finding_say(finding, ", and cannot queue more. %s", remedy_for_wait(finding, cause));
}

static const char *remedy_for_call(const struct finding *finding, struct text call)
{
    if (framework_of(finding) == FRAMEWORK_PYTORCH &&
        (text_contains(call, "Malloc") || text_contains(call, "Free") ||
         text_contains(call, "Alloc")))
        return "After the first steps PyTorch's allocator should not need to. Capture later, or "
               "remove empty_cache() and set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
    if (text_contains(call, "GraphLaunch"))
        return "A large graph is slow to launch. Launch it while the GPU still has work: do not "
               "wait for the one before.";
    if (text_contains(call, "Launch"))
        return "A kernel's first launch loads it. Capture after the first steps.";
    return "If that is set-up, capture after the first steps.";
}

static void describe_other(struct finding *finding, const struct idle_times *times,
                           enum idle_cause cause)
{
    static const struct {
        const char *what;
        const char *remedy;
    } words[IDLE_CAUSES] = {
        [IDLE_RUNTIME_CALL] = {"is in slow calls of the GPU's runtime", ""},
        [IDLE_OPERATOR] = {"is in slow operators",
                           "Move that work to the GPU, a DataLoader's workers or out of the loop."},
        [IDLE_PYTHON] = {"is outside any operator",
                         "Do less there, or do it while the GPU has work."},
        [IDLE_DATA] = {"waits for data", "Give the DataLoader more workers."},
        [IDLE_WAITING] = {"sleeps or waits", "Wait in another thread."},
        [IDLE_GIL] = {"waits for the GIL", "Move the other threads' work to another process."},
        [IDLE_GC] = {"collects garbage", "Call gc.freeze() after set-up."},
        [IDLE_CPU] = {"waits for a CPU", "Give the job more CPUs."},
        [IDLE_COMPILE] = {"compiles", "Capture after the first steps."},
        [IDLE_COLLECTIVE] = {"waits in collectives", "Compare the ranks' traces."},
        [IDLE_UNKNOWN] = {"does what the trace does not show", "Capture with all activities."},
    };
    const struct view_row *row = &times->causes[cause];
    begin(finding, times, row->time_ns);
    finding_say(finding, " while the host %s.", words[cause].what);
    say_largest_part(finding, row);
    finding_say(finding, " %s",
                cause == IDLE_RUNTIME_CALL ? remedy_for_call(finding, row->details[DETAIL_CALL])
                                           : words[cause].remedy);
    if (cause == IDLE_PYTHON && !row->frame)
        finding_say(finding, " sidetrace's own captures name the line.");
}

/* A finding about the training thread says more of the same time. */
static bool is_explained(const struct job *job, enum idle_cause cause)
{
    static const enum finding_kind kinds[IDLE_CAUSES] = {
        [IDLE_PYTHON] = FINDING_PYTHON_TIME,   [IDLE_DATA] = FINDING_DATA_WAIT,
        [IDLE_WAITING] = FINDING_WAITING,      [IDLE_GIL] = FINDING_GIL,
        [IDLE_CPU] = FINDING_DESCHEDULED,      [IDLE_GC] = FINDING_GARBAGE_COLLECTION,
        [IDLE_COLLECTIVE] = FINDING_SLOW_RANK, [IDLE_COMPILE] = FINDING_RECOMPILATION};
    ARRAY_EACH (finding, &job->findings)
        if (kinds[cause] != FINDING_HANG && finding->kind == kinds[cause])
            return true;
    return false;
}

static int consider(struct job *job, const struct job_trace *trace, const struct idle_times *times,
                    enum idle_cause cause, bool is_due)
{
    const struct view_row *row = &times->causes[cause];
    int64_t time_ns = saturating_add(
        row->time_ns, cause == IDLE_LAUNCH ? times->causes[IDLE_BETWEEN_KERNELS].time_ns : 0);
    double min_share = cause == IDLE_SYNC ? SYNC_SHARE : OTHER_SHARE;
    /* XLA's waits have a rule of their own. */
    if ((!is_due && share_of(time_ns, times->gpu->total_ns) < min_share) ||
        is_explained(job, cause) || (cause == IDLE_SYNC && row->details[DETAIL_CALL].length == 0))
        return 0;
    bool is_blocked = cause == IDLE_QUEUED && row->details[DETAIL_CALL].length > 0 &&
                      row->figures[FIGURE_BLOCKED_NS] > row->time_ns / 2;
    struct finding finding = {cause == IDLE_SYNC || is_blocked ? FINDING_HOST_SYNC
                              : cause == IDLE_LAUNCH           ? FINDING_LAUNCH_BOUND
                                                               : FINDING_GPU_IDLE,
                              .trace = trace, .matter = cause + 1};
    /* A host that waits while this device is idle waits for another. */
    if (times->gpu->devices > 1 && (cause == IDLE_SYNC || cause == IDLE_QUEUED) &&
        row->figures[FIGURE_BLOCKED_NS] > row->time_ns / 2)
        describe_turns(&finding, times);
    else if (cause == IDLE_SYNC)
        describe_sync(&finding, times);
    else if (cause == IDLE_LAUNCH)
        describe_launches(&finding, times);
    else if (cause == IDLE_QUEUED)
        describe_queued(&finding, times);
    else
        describe_other(&finding, times, cause);
    return finding_merge(job, &finding);
}

int find_gpu_idle(struct job *job, const struct job_trace *trace)
{
    struct idle_times times = {.gpu = &trace->summary.model.gpu};
    struct view_table table = view_of(&trace->summary.model, VIEW_IDLE);
    enum idle_cause largest = IDLE_CAUSES;
    ARRAY_EACH (row, &table.rows) {
        enum idle_cause cause = 0;
        while (cause < IDLE_UNKNOWN && !text_equals(row->name, idle_cause_name(cause)))
            cause++;
        times.causes[cause] = *row;
        if (row == table.rows.items)
            largest = cause == IDLE_BETWEEN_KERNELS ? IDLE_LAUNCH : cause;
    }
    int err = table.has_failed ? -ENOMEM : 0;
    bool idles_much = share_of(times.gpu->idle_ns, times.gpu->total_ns) >= IDLE_SHARE;
    for (enum idle_cause cause = 0; err == 0 && cause < IDLE_CAUSES; cause++)
        if (cause != IDLE_BETWEEN_KERNELS)
            err = consider(job, trace, &times, cause, idles_much && cause == largest);
    view_free(&table);
    return err;
}
