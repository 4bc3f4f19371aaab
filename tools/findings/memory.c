/* What grows, and what held the memory when it ran out. */
#include <inttypes.h>

#include "findings/rules.h"

/* Less, such as a list of losses, takes days to matter. */
#define MIN_GROWTH (16 * KIB)
/* A job that will die within so many steps has that to mend before its speed. */
enum { SOON = 1000000 };

static struct duration_text bytes_text(int64_t bytes)
{
    return amount_text((double)bytes, "B");
}

static const struct memory *memory_of(const struct job_trace *trace)
{
    return &trace->summary.model.memory;
}

static bool is_about_memory(const struct sidetrace_report *report)
{
    return ends_with(report->trigger, "memory") ||
           (strcmp(report->trigger, "crash") == 0 && strstr(report->trigger_message, "SIGKILL"));
}

/* 0 if it is not known. */
static int64_t limit_of(const struct job_trace *trace, const struct memory_device *device)
{
    const struct summary *summary = &trace->summary;
    if (!device || device->type == DEVICE_TYPE_CPU)
        return trace->info.job.memory_limit;
    return device->limit == 0 && (uint64_t)device->index < summary->devices.count
               ? summary->devices.items[device->index].memory
               : device->limit;
}

/* `device` is NULL for the process. */
static void say_steps_left(struct finding *finding, const struct memory_device *device,
                           int64_t growth)
{
    const memory_series *resident = &memory_of(finding->trace)->resident;
    int64_t limit = limit_of(finding->trace, device);
    int64_t used = device ? device->peak.bytes : 0;
    if ((!device || device->type == DEVICE_TYPE_CPU) && resident->count > 0)
        used = MAX(used, resident->items[resident->count - 1].bytes);
    if (limit <= 0)
        return;
    int64_t steps = MAX(limit - used, 0) / growth;
    finding->urgency = steps > SOON ? MIN(finding->urgency, 0.01) : finding->urgency;
    finding_say(finding, " At that rate the limit of %s is reached within %" PRId64 " steps.",
                bytes_text(limit).text, steps + 1);
}

static void say_maker(struct finding *finding, const struct frame *stack, const struct frame *line,
                      struct text called, struct text module)
{
    if (line)
        finding_say_line(finding, line);
    else
        finding_say(finding, "an unknown line");
    const char *separator = " (";
    if (stack && stack != line) {
        finding_say(finding, "%s", separator);
        finding_say_line(finding, stack);
        separator = ", ";
    }
    const struct text parts[] = {module, called};
    for (size_t at = 0; at < COUNT_OF(parts); at++) {
        if (parts[at].length == 0)
            continue;
        finding_say(finding, "%s", separator);
        finding_say_name(finding, parts[at]);
        separator = ", ";
    }
    finding_say(finding, "%s", *separator == ',' ? ")" : "");
}

static void say_row(struct finding *finding, const struct view_row *row)
{
    say_maker(finding, row->stack, row->frame, row->details[DETAIL_OPERATOR],
              row->details[DETAIL_MODULE]);
}

static int note_growth(struct job *job, const struct job_trace *trace,
                       const struct memory_device *device, const struct view_row *line)
{
    int64_t growth = line->figures[FIGURE_GROWTH];
    bool has_ended_job = is_about_memory(&trace->info.report) || device->request.has_failed;
    struct finding finding = {FINDING_MEMORY_GROWTH, trace, .matter = (unsigned)line->key,
                              .urgency = 0.9 + 0.09 * share_of(growth, device->growth)};
    finding.place = line->frame ? line->frame->place : finding.place;
    finding_say(&finding, "Memory on %.*s grows by %s a step: what is made at ",
                (int)device->name->length, device->name->bytes, bytes_text(growth).text);
    say_row(&finding, line);
    finding_say(&finding, " is kept.");
    if (growth < device->growth - device->growth / 5)
        finding_say(&finding, " All lines together grow by %s.", bytes_text(device->growth).text);
    if (has_ended_job)
        finding_say(&finding, " It has come to %s.", bytes_text(line->time_ns).text);
    else
        say_steps_left(&finding, device, device->growth);
    finding.urgency += has_ended_job && line->time_ns >= device->peak.bytes / 10 ? 2 : 0;
    finding_say(&finding, "%s",
                text_is(line->details[DETAIL_PHASE], "forward")
                    ? " Look for where its result or its graph is stored, as by a loss that is "
                      "added up without .item() or .detach()."
                : line->frame ? " Let go of it, or keep less."
                              : " sidetrace's own captures name the line.");
    if (device->may_be_queue)
        finding_say(&finding, " A full queue of recent results would look the same here; a capture "
                              "that is longer than the queue tells.");
    return finding_merge(job, &finding);
}

/* The one that grows most, and any other that has a large part. */
static int note_growing_lines(struct job *job, const struct job_trace *trace,
                              const struct memory_device *device, const struct view_table *lines)
{
    const struct view_row *fastest = lines->rows.items;
    int err = 0;
    ARRAY_EACH (line, &lines->rows)
        fastest = line->figures[FIGURE_GROWTH] > fastest->figures[FIGURE_GROWTH] ? line : fastest;
    ARRAY_EACH (line, &lines->rows)
        if (line == fastest ? device->growth >= MIN_GROWTH
                            : line->figures[FIGURE_GROWTH] >= MAX(device->growth / 4, MIN_GROWTH))
            err = err || note_growth(job, trace, device, line);
    return err;
}

static const char *remedy_for(struct text kind)
{
    return text_is(kind, "activations") ? "Use a smaller batch, activation checkpointing or lower "
                                          "precision; or, if these are results, keep fewer."
           : text_is(kind, "kept")      ? "Let go of what is no longer needed."
           : text_is(kind, "temporaries") ? "Do that work in smaller pieces, or in place."
           : text_is(kind, "before_capture") || text_is(kind, "unlisted")
               ? "--by memory lists the rest."
               : "Shard the model or its optimizer, or use lower precision.";
}

static void say_request(struct finding *finding, const struct memory_device *device)
{
    const struct memory_owner *owner =
        &memory_of(finding->trace)->owners.items[device->request.owner];
    const struct frame *line = owner->stack ? owner->stack->shown : NULL;
    finding_say(finding, "%s for %s %sat ",
                device->request.has_failed ? "A request" : " The last request was",
                bytes_text(device->request.bytes).text,
                device->request.has_failed ? "failed " : "");
    say_maker(finding, owner->stack, line, owner->operator_name ? *owner->operator_name : TEXT(""),
              owner->module ? *owner->module : TEXT(""));
    finding_say(finding, ".%s", device->request.has_failed ? " " : "");
    finding->place = line && device->request.has_failed ? line->place : finding->place;
}

/* A scheduler kills for other reasons too. */
static bool is_little_of_all(const struct job_trace *trace, const struct memory_device *device)
{
    bool is_killed = strcmp(trace->info.report.trigger, "crash") == 0;
    return is_killed && device->peak.bytes < limit_of(trace, device) / 100;
}

static int note_holders(struct job *job, const struct job_trace *trace,
                        const struct memory_device *device, const struct view_table *lines)
{
    bool has_failed = device->request.has_failed;
    bool is_request_itself = has_failed && device->request.bytes > device->peak.bytes;
    struct finding finding = {has_failed ? FINDING_OUT_OF_MEMORY : FINDING_MEMORY_HELD, trace,
                              .matter = (unsigned)device->type, .urgency = 2 + 0.5 * has_failed};
    const struct view_row *top = lines->rows.count > 0 ? lines->rows.items : NULL;
    if (has_failed)
        say_request(&finding, device);
    finding_say(&finding, "PyTorch held %s on %.*s", bytes_text(device->peak.bytes).text,
                (int)device->name->length, device->name->bytes);
    if (limit_of(trace, device) > 0)
        finding_say(&finding, ", where the limit is %s", bytes_text(limit_of(trace, device)).text);
    finding_say(&finding, ".");
    if (top) {
        finding_say(&finding, " The largest part, %s, is %s%s", bytes_text(top->time_ns).text,
                    top->details[DETAIL_KIND].bytes, top->frame ? " from " : "");
        if (top->frame)
            say_row(&finding, top);
        finding_say(&finding, ".");
        finding.place = top->frame && !is_request_itself ? top->frame->place : finding.place;
    }
    if (!has_failed && device->request.bytes > 0)
        say_request(&finding, device);
    bool is_little = !has_failed && is_little_of_all(trace, device);
    finding.urgency = is_little ? 0.02 : finding.urgency;
    finding_say(&finding, " %s",
                is_little ? "That is too little to be why the job was killed."
                : is_request_itself || !top
                    ? "That request alone is more than all of it: check its size."
                    : remedy_for(top->details[DETAIL_KIND]));
    return finding_merge(job, &finding);
}

static int note_resident_growth(struct job *job, const struct job_trace *trace)
{
    const struct memory *memory = memory_of(trace);
    int64_t growth = memory->resident_growth;
    int64_t explained = 0;
    ARRAY_EACH (device, &memory->devices)
        add_to(&explained, device->type == DEVICE_TYPE_CPU ? device->growth : 0);
    int64_t unnamed = 0; /* as of one block that is replaced by a larger one */
    ARRAY_EACH (device, &memory->devices)
        add_to(&unnamed, device->type == DEVICE_TYPE_CPU ? device->recent_growth : 0);
    if (growth < MIN_GROWTH || explained >= growth / 4)
        return 0;
    struct finding finding = {FINDING_MEMORY_GROWTH, trace,
                              .urgency = is_about_memory(&trace->info.report) ? 3 : 0.04};
    finding_say(&finding, "The process's resident memory grows by %s a step.",
                bytes_text(growth).text);
    say_steps_left(&finding, NULL, growth);
    finding_say(&finding, "%s",
                unnamed >= growth / 4
                    ? " PyTorch's tensors grow too; --by memory lists the largest."
                : memory->devices.count > 0
                    ? " None of PyTorch's tensors here explains it: look for Python's objects, "
                      "NumPy's arrays or workers' batches that are kept. With tensors of ever-new "
                      "sizes, malloc's heap may be fragmenting."
                    : " If that is PyTorch's tensors, a capture with --memory names the line.");
    return finding_merge(job, &finding);
}

/* On the host and on the fullest GPU. */
static bool is_fullest(const struct memory *memory, const struct memory_device *device)
{
    ARRAY_EACH (other, &memory->devices)
        if (other->request.has_failed ||
            (other->type == device->type && other->peak.bytes > device->peak.bytes))
            return false;
    return device->peak.bytes > 0;
}

int find_memory(struct job *job, const struct job_trace *trace)
{
    const struct memory *memory = memory_of(trace);
    int err = note_resident_growth(job, trace);
    ARRAY_EACH (device, &memory->devices) {
        struct view_table lines = memory_lines(&trace->summary.model.views[VIEW_MEMORY], device);
        err = err || note_growing_lines(job, trace, device, &lines);
        if (device->request.has_failed ||
            (is_about_memory(&trace->info.report) && is_fullest(memory, device)))
            err = err || note_holders(job, trace, device, &lines);
        err = err || lines.has_failed;
        view_free(&lines);
    }
    return err ? -ENOMEM : 0;
}
