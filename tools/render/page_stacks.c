#include "render/page_stacks.h"

#include "analysis/frame_names.h"

enum { MAX_THREADS = 16, LONGEST_NAME = 200 };

struct totals {
    const struct frame_tree *tree;
    int64_t *times_ns; /* of each frame, with what it calls */
};

static bool add_up(struct totals *totals)
{
    struct frame *const *frames = totals->tree->frames.items;
    size_t count = totals->tree->frames.count;
    totals->times_ns = calloc(count + 1, sizeof *totals->times_ns);
    for (size_t at = count; totals->times_ns && at-- > 0;) {
        totals->times_ns[at] = saturating_add(totals->times_ns[at], frames[at]->self_ns);
        if (!frames[at]->caller)
            continue;
        int64_t *callers_ns = &totals->times_ns[frames[at]->caller->position];
        *callers_ns = saturating_add(*callers_ns, totals->times_ns[at]);
    }
    return totals->times_ns != NULL;
}

/* Without the user's directories, like the rest of the page. */
static void add_frame(struct json_emitter *json, const struct frame *frame, uint64_t caller,
                      int64_t time_ns)
{
    struct buffer line = {0};
    if (frame->place.file.length > 0)
        place_add_line(&line, &frame->place, frame->is_users);
    json_emit_array(json, NULL);
    json_emit_integer(json, NULL, (int64_t)caller - 1);
    json_emit_integer(json, NULL, time_ns);
    json_emit_text(json, NULL, utf8_start(frame->place.function, LONGEST_NAME));
    json_emit_text(json, NULL, utf8_start(buffer_text(&line), LONGEST_NAME));
    json_emit_bool(json, NULL, frame->is_users);
    json_end_array(json);
    buffer_free(&line);
}

/* The frames below the root that take that long, callers first. Without `json` it only counts. */
static size_t add_frames(struct json_emitter *json, const struct totals *totals,
                         const struct frame *root, int64_t min_ns)
{
    struct map shown = {0}; /* from a frame's address to its position among these, plus one */
    for (size_t at = root->position; at < totals->tree->frames.count; at++) {
        const struct frame *frame = totals->tree->frames.items[at];
        uint64_t caller = map_get(&shown, (uintptr_t)frame->caller);
        if (frame != root && (caller == 0 || totals->times_ns[at] < min_ns))
            continue;
        if (map_put(&shown, (uintptr_t)frame, shown.count + 1) && json)
            add_frame(json, frame, caller, totals->times_ns[at]);
    }
    size_t count = shown.count;
    map_free(&shown);
    return count;
}

static void add_thread(struct json_emitter *json, const struct totals *totals,
                       const struct thread *thread, size_t max_frames)
{
    int64_t min_ns = 1;
    while (min_ns < NEVER / 4 &&
           add_frames(NULL, totals, thread->root, min_ns) > MAX(max_frames, 1))
        min_ns *= 4;
    json_emit_object(json, NULL);
    if (thread->is_in_child)
        json_emit_integer(json, "worker", thread->pid);
    json_emit_array(json, "frames");
    add_frames(json, totals, thread->root, min_ns);
    json_end_array(json);
    json_end_object(json);
}

struct ranked_thread {
    const struct thread *thread;
    int64_t runs;
};

static int busiest_first(const void *left, const void *right)
{
    return compare_integers(((const struct ranked_thread *)right)->runs,
                            ((const struct ranked_thread *)left)->runs);
}

void page_add_stacks(struct json_emitter *json, const struct model *model, size_t max_frames)
{
    const struct threads *threads = &model->threads;
    struct totals totals = {.tree = &threads->frames};
    ARRAY(struct ranked_thread) ranked = {0};
    bool has_totals = add_up(&totals);
    json->out->failed |= !has_totals;
    for (size_t at = 0; has_totals && at < threads->all.count; at++) {
        const struct thread *thread = &threads->all.items[at];
        /* One that never moved has nothing to show. */
        bool is_still = threads->source == FRAMES_FROM_SAMPLES && thread->runs.count == 1 &&
                        !frame_shows_users_code(thread->runs.items->stack);
        if (thread->root && (thread == model->training || !is_still) && ARRAY_PUSH(&ranked))
            ranked.items[ranked.count - 1] = (struct ranked_thread){
                thread, thread == model->training ? INT64_MAX : (int64_t)thread->runs.count};
    }
    if (ranked.count > 0)
        qsort(ranked.items, ranked.count, sizeof *ranked.items, busiest_first);
    json_emit_bool(json, "sampled", threads->source == FRAMES_FROM_SAMPLES);
    json_emit_array(json, "threads");
    for (size_t at = 0; at < MIN(ranked.count, MAX_THREADS); at++)
        add_thread(json, &totals, ranked.items[at].thread,
                   max_frames / 2 / (at == 0 ? 1 : MIN(ranked.count, MAX_THREADS)));
    json_end_array(json);
    free(ranked.items);
    free(totals.times_ns);
}
