#include "render/findings_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "analysis/sample_support.h"
#include "analysis/stuck.h"
#include "base/escape.h"
#include "findings/findings.h"
#include "render/view_text.h"

enum { MAX_STUCK_LINES = 32, FEW_STEPS = 8 };

void summary_add_phase_line(struct buffer *out, const struct summary *summary, const char *who)
{
    if (summary->measured_ns <= 0)
        return;
    bool has_steps = summary->spread.count > 0;
    buffer_printf(out, "%s: %s%s.", has_steps ? "Step" : "Whole trace",
                  duration_text(has_steps ? summary->spread.mean_ns : summary->measured_ns).text,
                  who);
    /* Where a GPU does the work, the host's phases say little. */
    const struct gpu_time *gpu = &summary->model.gpu;
    int64_t work_ns = 0;
    for (enum phase phase = 0; phase < PHASES; phase++)
        add_to(&work_ns, gpu->phases_ns[phase]);
    bool is_on_gpu = work_ns > 0 && summary->model.xla_work_ns == 0;
    double busy = 1 - share_of(gpu->idle_ns, gpu->total_ns);
    const char *separator = is_on_gpu ? " GPU:" : "";
    for (enum phase phase = 0; phase <= PHASES; phase++) {
        double share = phase == PHASES ? (is_on_gpu ? 1 - busy : 0)
                       : is_on_gpu
                           ? busy * share_of(gpu->phases_ns[phase], work_ns)
                           : share_of(summary->model.phases_ns[phase], summary->measured_ns);
        if (share >= 0.005) {
            buffer_printf(out, "%s %s %.0f%%", separator,
                          phase < PHASES ? phase_name(phase) : "idle", 100 * share);
            separator = ",";
        }
    }
    buffer_add_byte(out, '\n');
}

const struct job_trace *job_leading_trace(const struct job *job)
{
    if (job->findings.count > 0)
        return job->findings.items[0].trace;
    /* Not a server in front of the model. */
    ARRAY_EACH (trace, &job->traces)
        if (trace->summary.spread.count > 0)
            return trace;
    ARRAY_EACH (trace, &job->traces)
        if (trace->summary.model.has_operators)
            return trace;
    return job->traces.items;
}

static void add_stuck_line(struct buffer *out, const struct job_trace *trace,
                           const struct thread *thread, const struct view_row *line)
{
    const struct thread *training = trace->summary.model.training;
    buffer_printf(out, "  rank %" PRId64, trace->info.report.rank);
    if (thread->pid != training->pid)
        buffer_printf(out, ", worker %" PRId64, thread->pid);
    if (thread != training && thread->tid != thread->pid) {
        buffer_add_string(out, ", thread ");
        table_add_name(out, *thread->root->name);
    }
    buffer_add_string(out, ": ");
    table_add_line(out, line->frame);
    buffer_printf(out, ", %s\n", thread_state_text(view_row_state(line)));
}

/* Of the threads beside a process's first, only those in the user's code. */
static void add_stuck_lines(struct buffer *out, const struct job *job)
{
    size_t count = 0;
    ARRAY_EACH (trace, &job->traces) {
        const struct model *model = &trace->summary.model;
        for (int is_training = 1; is_training >= 0 && trace_has_hung(trace); is_training--) {
            for (size_t at = 0; at < model->threads.all.count; at++) {
                const struct thread *thread = &model->threads.all.items[at];
                if ((thread == model->training) != is_training)
                    continue;
                struct view_row line = thread_stuck_line(trace, thread);
                if (!line.frame ||
                    !(is_training || line.frame->is_users || thread->tid == thread->pid))
                    continue;
                buffer_add_string(out, count == 0 ? "Where each is:\n" : "");
                if (count++ < MAX_STUCK_LINES)
                    add_stuck_line(out, trace, thread, &line);
            }
        }
    }
    if (count > MAX_STUCK_LINES)
        buffer_printf(out, "  and %zu more\n", count - MAX_STUCK_LINES);
}

static void add_trigger(struct buffer *out, const struct sidetrace_report *report)
{
    if (!report->trigger[0] || strcmp(report->trigger, "request") == 0)
        return;
    buffer_add_string(out, "Trigger: ");
    terminal_add_text(out, text_of(report->trigger));
    buffer_add_string(out, ". ");
    terminal_add_text(out, text_of(report->trigger_message));
    buffer_add_byte(out, '\n');
}

/* What happens every few steps is easily missed by a short capture. */
static void suggest_more_steps(struct buffer *out, const struct job *job, int64_t slow_step_ns)
{
    const struct summary *summary = &job_leading_trace(job)->summary;
    const struct step_spread *spread = &summary->spread;
    if (spread->count == 0 || spread->count >= FEW_STEPS)
        return;
    bool has_none = job->findings.count == 0;
    if (has_none && spread->longest_ns / 2 > spread->shortest_ns)
        buffer_add_string(out,
                          "These few steps differ much. To learn why, capture with --steps 20.\n");
    else if (spread->longest_ns < slow_step_ns / 3 * 2)
        buffer_printf(out,
                      "One in ten of the job's recent steps took %s or more, but none of these. "
                      "To learn why, capture with --steps 20.\n",
                      duration_text(slow_step_ns).text);
}

void warn_of_scarce_samples(struct buffer *out, const struct summary *summary)
{
    if (samples_are_scarce(&summary->model))
        buffer_add_string(
            out, "There are too few samples to be sure of any line. " MORE_SAMPLES_REMEDY "\n");
}

static bool has_finding_without_samples(const struct job *job)
{
    ARRAY_EACH (finding, &job->findings)
        if (finding->lacks_samples)
            return true;
    return false;
}

void job_add_headlines(struct buffer *out, const struct job *job, int64_t slow_step_ns)
{
    const struct job_trace *leading = job_leading_trace(job);
    char who[48] = "";
    if (job->traces.count > 1)
        snprintf(who, sizeof who, job->has_ranks ? " on rank %" PRId64 : " in trace %" PRId64,
                 job->has_ranks ? leading->info.report.rank : leading - job->traces.items + 1);
    summary_add_phase_line(out, &leading->summary, who);
    for (size_t at = 0; at < job->findings.count; at++) {
        buffer_printf(out, "%zu. ", at + 1);
        terminal_add_text(out, text_of(job->findings.items[at].text));
        buffer_add_byte(out, '\n');
    }
    if (job->findings.count == 0)
        buffer_add_string(out, trace_is_merged(leading) ? "Findings need the ranks' own files.\n"
                                                        : "Findings: none.\n");
    suggest_more_steps(out, job, slow_step_ns);
    if (!has_finding_without_samples(job) && !trace_has_hung(leading))
        warn_of_scarce_samples(out, &leading->summary);
    add_stuck_lines(out, job);
    add_trigger(out, &leading->info.report);
    buffer_add_byte(out, '\n');
}
