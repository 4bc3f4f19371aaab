/* Binary segmentation of the logarithm of the step time, over blocks of steps. All blocks are as
 * wide as the widest row and count by their means, so that thinning makes no shift by itself. */
#include "history/shifts.h"

#include <math.h>

enum { MIN_BLOCK_STEPS = 25, MIN_BLOCKS = 4, FILTER_BLOCKS = 5 };
#define MIN_RATIO 1.05
#define MIN_STANDARD_ERRORS 6
#define MIN_SHARE_OF_PART 0.4

const enum row_field shift_fields[SHIFT_OTHER] = {ROW_DATA_NS, ROW_GC_NS, ROW_CPU_WAIT_NS,
                                                  ROW_COLLECTIVE_NS, ROW_CPU_NS};

struct block {
    struct history_row sum;
    size_t first_row;
};

struct search {
    const struct history_rows *rows;
    ARRAY(struct block) blocks;
    double *sums;     /* of the filtered logarithms of the blocks before each */
    int64_t *scratch; /* one for each block */
    double noise;     /* the standard deviation of a block's logarithm */
    size_t edges[MAX_SHIFTS + 2];
    size_t edge_count; /* with both ends */
};

static bool make_blocks(struct search *search)
{
    int64_t width = MIN_BLOCK_STEPS;
    ARRAY_EACH (row, search->rows)
        width = MAX(width, row->of[ROW_STEPS]);
    struct block *block = NULL;
    for (size_t at = 0; at < search->rows->count; at++) {
        if (!block || block->sum.of[ROW_STEPS] >= width) {
            if (!(block = ARRAY_PUSH(&search->blocks)))
                return false;
            block->first_row = at;
        }
        row_absorb(&block->sum, &search->rows->items[at]);
    }
    return true;
}

static int64_t median_of(int64_t *values, size_t count)
{
    sort_integers(values, count);
    return values[count / 2];
}

static int64_t step_ns_of(const struct search *search, size_t block)
{
    return row_step_ns(&search->blocks.items[block].sum);
}

/* A running median removes a checkpoint or a capture, and leaves an edge where it is. */
static void filter(struct search *search)
{
    enum { SCALE = 1000000 };
    size_t count = search->blocks.count;
    for (size_t at = 0; at < count; at++) {
        int64_t near[FILTER_BLOCKS];
        size_t first = MIN(at - MIN(at, FILTER_BLOCKS / 2), count - FILTER_BLOCKS);
        for (size_t each = 0; each < FILTER_BLOCKS; each++)
            near[each] = step_ns_of(search, first + each);
        search->sums[at + 1] = search->sums[at] + log((double)median_of(near, FILTER_BLOCKS));
        double ratio = (double)step_ns_of(search, at) / (double)step_ns_of(search, at - (at > 0));
        search->scratch[at] = (int64_t)(SCALE * fabs(log(ratio)));
    }
    /* For normal noise, the median difference of neighbours is 0.95 deviations. */
    search->noise = (double)median_of(search->scratch, count) / SCALE / 0.95;
}

static double difference_at(const struct search *search, size_t from, size_t edge, size_t to)
{
    const double *sums = search->sums;
    return fabs((sums[to] - sums[edge]) / (double)(to - edge) -
                (sums[edge] - sums[from]) / (double)(edge - from));
}

/* The difference in standard errors, if the noise were 1. */
static double strength_at(const struct search *search, size_t from, size_t edge, size_t to)
{
    return difference_at(search, from, edge, to) *
           sqrt((double)(edge - from) * (double)(to - edge) / (double)(to - from));
}

static bool add_strongest_edge(struct search *search)
{
    size_t *edges = search->edges, best = 0, place = 0;
    double most = 0;
    for (size_t at = 1; at < search->edge_count; at++) {
        for (size_t edge = edges[at - 1] + MIN_BLOCKS; edge + MIN_BLOCKS <= edges[at]; edge++) {
            double strength = strength_at(search, edges[at - 1], edge, edges[at]);
            if (strength > most) {
                most = strength;
                best = edge;
                place = at;
            }
        }
    }
    if (best == 0)
        return false;
    memmove(edges + place + 1, edges + place, (search->edge_count++ - place) * sizeof *edges);
    edges[place] = best;
    return true;
}

static int64_t median_step_ns(const struct search *search, size_t from, size_t to)
{
    for (size_t at = from; at < to; at++)
        search->scratch[at - from] = step_ns_of(search, at);
    return median_of(search->scratch, to - from);
}

/* Edges are judged only once all are there: each end of a short slow spell is weak without the
 * other. */
static bool remove_weakest_edge(struct search *search)
{
    size_t *edges = search->edges, weakest = 0;
    double least = INFINITY;
    for (size_t at = 1; at + 1 < search->edge_count; at++) {
        double strength = strength_at(search, edges[at - 1], edges[at], edges[at + 1]);
        if (strength < least &&
            (strength < MIN_STANDARD_ERRORS * search->noise ||
             difference_at(search, edges[at - 1], edges[at], edges[at + 1]) < log(MIN_RATIO))) {
            least = strength;
            weakest = at;
        }
    }
    /* The medians are what is shown, so they must differ too. */
    for (size_t at = 1; weakest == 0 && at + 1 < search->edge_count; at++) {
        double before = (double)median_step_ns(search, edges[at - 1], edges[at]);
        double after = (double)median_step_ns(search, edges[at], edges[at + 1]);
        if (MAX(before, after) < MIN_RATIO * MIN(before, after))
            weakest = at;
    }
    if (weakest > 0)
        memmove(edges + weakest, edges + weakest + 1,
                (--search->edge_count - weakest) * sizeof *edges);
    return weakest > 0;
}

static struct step_level level_of(const struct search *search, size_t from, size_t to)
{
    struct step_level level = {.step_ns = median_step_ns(search, from, to)};
    for (size_t part = 0; part < SHIFT_OTHER; part++) {
        for (size_t at = from; at < to; at++)
            search->scratch[at - from] =
                row_mean(&search->blocks.items[at].sum, shift_fields[part]);
        level.parts_ns[part] = median_of(search->scratch, to - from);
    }
    for (size_t at = from; at < to; at++)
        search->scratch[at - from] = search->blocks.items[at].sum.of[ROW_RESIDENT_BYTES];
    level.resident_bytes = median_of(search->scratch, to - from);
    return level;
}

static double share_of_part(const struct shift *shift, enum shift_part part)
{
    return (double)(shift->after.parts_ns[part] - shift->before.parts_ns[part]) /
           (double)(shift->after.step_ns - shift->before.step_ns);
}

/* The specific parts come first, since CPU time includes garbage collection and much loading. */
static enum shift_part part_that_changed(const struct shift *shift)
{
    enum shift_part best = SHIFT_DATA;
    for (enum shift_part part = SHIFT_GC; part < SHIFT_OTHER; part++) {
        double share = share_of_part(shift, best);
        if (share_of_part(shift, part) > share && (part < SHIFT_CPU || share < MIN_SHARE_OF_PART))
            best = part;
    }
    return share_of_part(shift, best) >= MIN_SHARE_OF_PART ? best : SHIFT_OTHER;
}

/* Without the longest, or one checkpoint would put a whole aggregate at a slower level. */
static int64_t usual_step_ns(const struct history_row *row)
{
    const int64_t *of = row->of;
    if (of[ROW_STEPS] == 1)
        return row_step_ns(row);
    int64_t left_out_ns = MAX(of[ROW_LONGEST_NS], of[ROW_EXCUSED_NS]);
    return MAX(of[ROW_DURATION_NS] - left_out_ns, 0) / (of[ROW_STEPS] - 1);
}

/* The row near the edge that best parts the steps at the old level from those at the new. */
static void locate(const struct search *search, size_t edge, struct shift *shift)
{
    const struct history_row *rows = search->rows->items;
    size_t from = search->blocks.items[edge - 2].first_row;
    size_t to = search->blocks.items[edge + 2].first_row, best = from + 1;
    double rise = (double)(shift->after.step_ns - shift->before.step_ns);
    double sum = 0, least = INFINITY;
    for (size_t at = from + 1; at < to; at++) {
        double progress = (double)(usual_step_ns(&rows[at - 1]) - shift->before.step_ns) / rise;
        sum += (double)rows[at - 1].of[ROW_STEPS] * (MIN(MAX(progress, 0), 1) - 0.5);
        if (sum < least) {
            least = sum;
            best = at;
        }
    }
    /* A process's first steps are unlike the rest, which may move the edge off a restart. */
    for (size_t at = MAX(best - MIN(best, 2), 1); at <= best; at++) {
        if (rows[at].of[ROW_STARTS] > 0 && (at == best || rows[at].of[ROW_STEPS] == 1)) {
            shift->is_at_restart = true;
            best = at;
        }
    }
    int64_t width = MAX(rows[best].of[ROW_STEPS], rows[best - 1].of[ROW_STEPS]);
    shift->step = rows[best].of[ROW_FIRST_STEP];
    shift->unix_ns = row_start_unix_ns(&rows[best]);
    shift->within_steps = width > 1 ? width : 0;
    shift->tolerance_ns = saturating_add(search->blocks.items[edge - 1].sum.of[ROW_DURATION_NS],
                                         search->blocks.items[edge].sum.of[ROW_DURATION_NS]);
}

static int search_blocks(struct search *search, struct shift *shifts)
{
    const size_t *edges = search->edges;
    filter(search);
    search->edges[1] = search->blocks.count;
    search->edge_count = 2;
    while (search->edge_count < COUNT_OF(search->edges) && add_strongest_edge(search))
        continue;
    while (remove_weakest_edge(search))
        continue;
    for (size_t at = 1; at + 1 < search->edge_count; at++) {
        struct shift *shift = &shifts[at - 1];
        *shift = (struct shift){.before = level_of(search, edges[at - 1], edges[at]),
                                .after = level_of(search, edges[at], edges[at + 1])};
        shift->part = part_that_changed(shift);
        locate(search, edges[at], shift);
    }
    return (int)search->edge_count - 2;
}

int shifts_find(const struct history_rows *rows, struct shift shifts[MAX_SHIFTS])
{
    struct search search = {.rows = rows};
    int result = make_blocks(&search) ? 0 : -ENOMEM;
    if (result == 0 && search.blocks.count >= (size_t)2 * MIN_BLOCKS) {
        search.sums = calloc(search.blocks.count + 1, sizeof *search.sums);
        search.scratch = calloc(search.blocks.count, sizeof *search.scratch);
        result = search.sums && search.scratch ? search_blocks(&search, shifts) : -ENOMEM;
    }
    free(search.sums);
    free(search.scratch);
    free(search.blocks.items);
    return result;
}
