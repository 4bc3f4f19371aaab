#include "cli/top_samples.h"

#include <stdlib.h>

#include "analysis/frame_names.h"
#include "model/thread_line.h"

/* On a GPU, backward waits for one of autograd's threads, which may be doing the rank's own work.
 */
static bool is_autograd_busy(const struct dumped_process *process)
{
    ARRAY_EACH (thread, &process->threads)
        if (text_starts(text_of(thread->name), "pt_autograd") &&
            (thread->state != THREAD_AWAITS_LOCK || thread->frames.count > 0))
            return true;
    return false;
}

/* Only frames inside the user's innermost count: a hook that backward calls is the rank's work. */
static bool awaits_ranks(const struct dumped_process *process, const struct dumped_thread *thread)
{
    const struct code_place *frames = thread->frames.items;
    for (size_t at = 0; at < thread->frames.count && !frame_is_users(frames, at); at++)
        if (text_contains(frames[at].file, "torch/distributed/distributed_c10d.py"))
            return true;
    if (thread->state != THREAD_AWAITS_LOCK)
        return false;
    /* DDP waits for gradients at the end of backward, and for buffers before forward. */
    return text_contains(frames->file, "torch/nn/parallel/distributed.py") ||
           (text_contains(frames->file, "torch/autograd/") && !is_autograd_busy(process));
}

/* The innermost frame in the user's code, or else the innermost. */
static struct sampled_line line_of(const struct dumped_thread *thread, const char *const *mine)
{
    const struct code_place *frames = thread->frames.items;
    for (size_t at = 0, count = own_frame_count(&thread->frames); at < count; at++)
        if (frame_is_users(frames, at) || file_counts_as_users(frames[at].file, false, mine))
            return (struct sampled_line){.place = frames[at], .is_users = true};
    return (struct sampled_line){.place = frames[0]};
}

static struct sampled_line *find_or_add(struct recent_samples *samples, struct sampled_line wanted)
{
    struct code_place *place = &wanted.place;
    struct sampled_line *slot = NULL;
    ARRAY_EACH (line, &samples->lines) {
        if (line->count == 0)
            slot = line;
        else if (line->place.line == place->line && text_equals(line->place.file, place->file) &&
                 text_equals(line->place.function, place->function))
            return line;
    }
    slot = slot ? slot : ARRAY_PUSH(&samples->lines);
    wanted.names = slot ? malloc(place->file.length + place->function.length + 2) : NULL;
    if (!wanted.names)
        return NULL;
    char *function = wanted.names + place->file.length + 1;
    copy_text(wanted.names, place->file.length + 1, place->file);
    copy_text(function, place->function.length + 1, place->function);
    place->file.bytes = wanted.names;
    place->function.bytes = function;
    free(slot->names);
    *slot = wanted;
    return slot;
}

static void drop_oldest(struct recent_samples *samples)
{
    const struct recent_sample *sample = &samples->ring[samples->oldest];
    samples->lines.items[sample->line].count--;
    samples->lines.items[sample->line].states[sample->state]--;
    samples->waiting -= sample->awaits_ranks;
    samples->oldest = (samples->oldest + 1) % MAX_RECENT_SAMPLES;
    samples->count--;
}

void recent_samples_add(struct recent_samples *samples, const struct dumped_process *process,
                        const char *const *mine, int64_t now_ns)
{
    const struct dumped_thread *thread = leading_thread(process);
    if (!thread || thread->frames.count == 0)
        return;
    if (samples->count == MAX_RECENT_SAMPLES)
        drop_oldest(samples);
    struct sampled_line *line = find_or_add(samples, line_of(thread, mine));
    if (!line)
        return;
    struct recent_sample sample = {now_ns, (size_t)(line - samples->lines.items), thread->state,
                                   awaits_ranks(process, thread)};
    samples->ring[(samples->oldest + samples->count++) % MAX_RECENT_SAMPLES] = sample;
    samples->waiting += sample.awaits_ranks;
    line->count++;
    line->states[sample.state]++;
}

void recent_samples_drop_before(struct recent_samples *samples, int64_t time_ns)
{
    while (samples->count > 0 && samples->ring[samples->oldest].time_ns < time_ns)
        drop_oldest(samples);
}

void recent_samples_free(struct recent_samples *samples)
{
    ARRAY_EACH (line, &samples->lines)
        free(line->names);
    free(samples->lines.items);
    *samples = (struct recent_samples){0};
}

const struct sampled_line *commonest_line(const struct recent_samples *samples)
{
    const struct sampled_line *best = NULL;
    ARRAY_EACH (line, &samples->lines)
        if (line->count > (best ? best->count : 0))
            best = line;
    return best;
}

enum thread_state commonest_state(const struct sampled_line *line)
{
    enum thread_state best = THREAD_RUNS;
    for (enum thread_state state = THREAD_RUNS; state < THREAD_STATES; state++)
        best = line->states[state] > line->states[best] ? state : best;
    return best;
}
