#include "analysis/collective_skew.h"

struct match {
    int64_t ranks;
    int64_t shortest_ns;
    int64_t longest_ns;
};

struct matches {
    ARRAY(struct match) all;
    struct map positions; /* from a call's key to a position plus one */
};

static uint64_t series_of(const struct model *model, const struct collective_call *call)
{
    struct text name = model->views[VIEW_COLLECTIVE].rows.items[call->row].name;
    return hash_add(hash_add(call->group, (int64_t)hash_text(name)), call->step);
}

/* A call is known by its place among those of its name, group and step, and by their number. Ranks
 * that disagree on that number are not matched. NULL without memory. */
static uint64_t *keys_of(const struct model *model)
{
    const collective_calls *calls = &model->collectives;
    uint64_t *keys = calloc(calls->count + 1, sizeof *keys);
    struct map counts = {0};
    bool is_ok = keys != NULL;
    for (size_t at = 0; is_ok && at < calls->count; at++) {
        uint64_t series = series_of(model, &calls->items[at]);
        keys[at] = map_get(&counts, series) + 1;
        is_ok = map_put(&counts, series, keys[at]);
    }
    for (size_t at = 0; is_ok && at < calls->count; at++) {
        uint64_t series = series_of(model, &calls->items[at]);
        keys[at] = hash_add(hash_add(series, (int64_t)keys[at]), (int64_t)map_get(&counts, series));
    }
    map_free(&counts);
    if (!is_ok)
        free(keys);
    return is_ok ? keys : NULL;
}

static bool note_call(struct matches *matches, uint64_t key, int64_t time_ns)
{
    uint64_t position = map_get(&matches->positions, key);
    struct match *match = position ? &matches->all.items[position - 1] : ARRAY_PUSH(&matches->all);
    if (!match)
        return false;
    match->shortest_ns = match->ranks++ > 0 ? MIN(match->shortest_ns, time_ns) : time_ns;
    match->longest_ns = MAX(match->longest_ns, time_ns);
    return position != 0 || map_put(&matches->positions, key, matches->all.count);
}

static void credit_call(const struct match *match, int64_t time_ns, struct view_row *row)
{
    if (match->ranks < 2)
        return;
    row->figures[FIGURE_MATCHED]++;
    add_to(&row->figures[FIGURE_SKEW_NS], match->longest_ns - match->shortest_ns);
    add_to(&row->figures[FIGURE_RATED_NS], match->shortest_ns - time_ns);
}

static bool visit_calls(struct matches *matches, struct model *model, bool are_all_noted)
{
    uint64_t *keys = keys_of(model);
    bool is_ok = keys != NULL;
    for (size_t at = 0; is_ok && at < model->collectives.count; at++) {
        const struct collective_call *call = &model->collectives.items[at];
        if (call->is_paired)
            continue;
        if (!are_all_noted)
            is_ok = note_call(matches, keys[at], interval_length(call->time));
        else if (matches->all.items)
            credit_call(&matches->all.items[map_get(&matches->positions, keys[at]) - 1],
                        interval_length(call->time),
                        &model->views[VIEW_COLLECTIVE].rows.items[call->row]);
    }
    free(keys);
    return is_ok;
}

static void assume_whole_world(struct job_trace *trace)
{
    ARRAY_EACH (row, &trace->summary.model.views[VIEW_COLLECTIVE].rows)
        if (row->group_size <= 0 && trace->info.process.world_size > 1 &&
            (row->details[DETAIL_GROUP].length == 0 ||
             text_is(row->details[DETAIL_DESCRIPTION], "default_pg")))
            row->group_size = trace->info.process.world_size;
}

int collectives_match(struct job_trace *traces, size_t count, bool are_ranks)
{
    struct matches matches = {0};
    bool is_ok = true;
    for (size_t at = 0; at < count; at++)
        assume_whole_world(&traces[at]);
    for (int pass = 0; are_ranks && pass < 2; pass++)
        for (size_t at = 0; is_ok && at < count; at++)
            is_ok = visit_calls(&matches, &traces[at].summary.model, pass > 0);
    free(matches.all.items);
    map_free(&matches.positions);
    return is_ok ? 0 : -ENOMEM;
}
