#include "cli/capture_reduce.h"

#include <inttypes.h>

#include "model/report.h"
#include "render/output.h"
#include "render/reduction_text.h"

enum { MAX_FETCHED_STANDOUTS = 4, MAX_NAMED_PORTS = 4 };

static struct event_consumer *begin_trace(void *context, size_t target)
{
    struct reduced_capture *capture = context;
    struct job_trace *trace = capture->traces[target] = calloc(1, sizeof *trace);
    if (!trace)
        return NULL;
    trace->error.code = -ENODATA; /* until it has been written */
    summary_init_for_job(&trace->summary, capture->options);
    return &trace->summary.sink;
}

/* A trace that came whole is reduced here, so that its rank is compared with the rest. */
static void end_trace(void *context, size_t target, const struct trace_info *info)
{
    struct reduced_capture *capture = context;
    struct rank_client *client = &capture->coordinator->clients[target];
    struct job_trace *trace = capture->traces[target];
    if (!trace)
        return;
    trace->info = *info;
    trace->error.code = summary_finish(&trace->summary);
    if (trace->error.code != 0 || client->summary)
        return;
    client->summary = malloc(sizeof *client->summary);
    if (client->summary && rank_summary_make(client->summary, &trace->summary) != 0) {
        free(client->summary);
        client->summary = NULL;
    }
}

static void choose_traces(void *context)
{
    struct reduced_capture *capture = context;
    struct reduction *reduction = &capture->reduction;
    struct rank_client *clients = capture->coordinator->clients;
    for (size_t at = 0; at < reduction->count; at++) {
        reduction->ranks[at].report = &clients[at].progress.report;
        reduction->ranks[at].summary = clients[at].summary;
    }
    capture->err = reduction_compare(reduction);
    size_t worst[MAX_FETCHED_STANDOUTS];
    size_t count = reduction_worst(reduction, worst, COUNT_OF(worst));
    for (size_t at = 0; at < count; at++)
        clients[worst[at]].is_chosen = true;
    capture->typical = reduction_typical(reduction);
    if (capture->typical != SIZE_MAX)
        clients[capture->typical].is_chosen = true;
}

int reduced_capture_init(struct reduced_capture *capture, struct coordinator *coordinator,
                         struct model_options options)
{
    size_t count = coordinator->targets->count;
    *capture = (struct reduced_capture){
        .coordinator = coordinator,
        .observer = {begin_trace, end_trace, capture, choose_traces},
        .options = options,
        .traces = (struct job_trace **)calloc(count, sizeof(struct job_trace *)),
        .reduction.ranks = calloc(count, sizeof *capture->reduction.ranks)};
    if (!capture->traces || !capture->reduction.ranks)
        return -ENOMEM;
    capture->reduction.count = count;
    coordinator->observer = &capture->observer;
    return 0;
}

static bool came_whole(const struct rank_client *client)
{
    return !client->port_reduces && outcome_has_trace(client->progress.report.outcome);
}

static void complain_of_whole_traces(const struct reduced_capture *capture)
{
    const char *named[MAX_NAMED_PORTS];
    struct buffer ports = {0};
    size_t port_count = 0;
    size_t traces = 0;
    bool has_more = false;
    for (size_t at = 0; at < capture->reduction.count; at++) {
        const struct rank_client *client = &capture->coordinator->clients[at];
        if (!came_whole(client))
            continue;
        traces++;
        bool is_new = true;
        for (size_t port = 0; port < port_count; port++)
            is_new &= strcmp(named[port], client->process->address) != 0;
        has_more |= is_new && port_count == MAX_NAMED_PORTS;
        if (is_new && !has_more) {
            buffer_printf(&ports, "%s%s", port_count > 0 ? ", " : "", client->process->address);
            named[port_count++] = client->process->address;
        }
    }
    if (traces > 0 && buffer_string(&ports))
        complain("%s%s cannot reduce, so %zu whole trace%s came. A port that a job serves itself, "
                 "or release 0.1.0, cannot: use this release's 'sidetrace run --listen'",
                 ports.bytes, has_more ? " and others" : "", traces, traces == 1 ? "" : "s");
    buffer_free(&ports);
}

int reduced_capture_finish(struct reduced_capture *capture, struct job *job)
{
    complain_of_whole_traces(capture);
    for (size_t at = 0; at < capture->reduction.count; at++) {
        struct reduced_rank *rank = &capture->reduction.ranks[at];
        /* Fetching its trace may have failed since the comparison. */
        rank->stands_out[STANDOUT_FAILED] = rank->report->outcome != SIDETRACE_OUTCOME_COMPLETE;
        struct job_trace *trace = capture->traces[at] ? ARRAY_PUSH(&job->traces) : NULL;
        if (trace) {
            *trace = *capture->traces[at];
            free(capture->traces[at]);
            capture->traces[at] = NULL;
        } else if (capture->traces[at]) {
            capture->err = -ENOMEM;
        }
    }
    int err = capture->err ? capture->err : job_compare(job);
    if (err == 0)
        reduction_apply(&capture->reduction, job);
    return err;
}

void reduced_capture_print(const struct reduced_capture *capture)
{
    const struct reduction *reduction = &capture->reduction;
    struct buffer text = {0};
    size_t here = 0;
    size_t discarded = 0;
    reduction_add_text(&text, reduction);
    for (size_t at = 0; at < reduction->count; at++) {
        const struct sidetrace_report *report = reduction->ranks[at].report;
        here += outcome_has_trace(report->outcome) && report->output[0];
        discarded += outcome_has_trace(report->outcome) && !report->output[0];
    }
    buffer_printf(&text, "Traces: %zu fetched, %zu discarded on their nodes.", here, discarded);
    if (capture->typical != SIZE_MAX && reduction->ranks[capture->typical].report->output[0])
        buffer_printf(&text, " Rank %" PRId64 " is the typical one.",
                      reduction->ranks[capture->typical].report->rank);
    buffer_add_byte(&text, '\n');
    print_buffer(&text);
}

void reduced_capture_print_json(const struct reduced_capture *capture, size_t target)
{
    const struct reduced_rank *rank = &capture->reduction.ranks[target];
    struct buffer line = {0};
    struct json_emitter json = json_spaced(&line, json_add_bytes);
    report_emit_json(&json, NULL, rank->report);
    line.length -= line.length > 0; /* its closing brace, so that more keys can follow */
    json_emit_bool(&json, "reduced", capture->coordinator->clients[target].is_reduced);
    json_emit_bool(&json, "typical", target == capture->typical);
    reduction_emit_rank(&json, &capture->reduction, rank);
    print_json_line(&json);
}

void reduced_capture_free(struct reduced_capture *capture)
{
    for (size_t at = 0; at < capture->reduction.count; at++) {
        if (capture->traces[at])
            summary_free(&capture->traces[at]->summary);
        free(capture->traces[at]);
    }
    free((void *)capture->traces);
    reduction_free(&capture->reduction);
}
