/* Writes the history of a made-up job with the monitor's writer. Steps take 100 ms, and from
 * SLOW_STEP on, SLOW_RANK waits 20 ms more for data while the others wait for it. Prints the peak
 * of its own memory in KiB after each tenth of the steps. */
#include <stdio.h>

#include "base/files.h"
#include "history/writer.h"

/* The monitor flushes every ten such steps. Thinning rewrites all but the last of those blocks. */
enum { FLUSH_STEPS = 10, LAST_STEPS = 65536, CHECKPOINT_STEPS = 1000, MAX_RANKS = 256 };

static void check(int err)
{
    if (err == 0)
        return;
    fprintf(stderr, "%s\n", strerror(-err));
    exit(1);
}

static int64_t noise(int64_t number, int64_t salt, int64_t most_ns)
{
    return (int64_t)(hash_add(hash_add(1, number), salt) % (uint64_t)most_ns);
}

static void print_peak(void)
{
    char status[8 * KIB];
    check(read_small_file("/proc/self/status", status, sizeof status, NULL));
    const char *line = strstr(status, "VmHWM:");
    printf("%lld\n", line ? strtoll(line + strlen("VmHWM:"), NULL, 10) : 0);
}

static struct history_row row_of_rank(struct step_record step, int64_t rank, enum step_part slowed,
                                      int64_t extra_ns)
{
    step.duration_ns += noise(step.number, 4 * rank + 1, 50 * MICROSECOND);
    step.cpu_ns = 80 * MILLISECOND + noise(step.number, 4 * rank + 2, 4 * MILLISECOND);
    step.parts_ns[STEP_DATA] = MILLISECOND + noise(step.number, 4 * rank + 3, MILLISECOND);
    step.parts_ns[STEP_COLLECTIVE] =
        8 * MILLISECOND + noise(step.number, 4 * rank + 4, MILLISECOND);
    step.parts_ns[STEP_GC] = step.cpu_ns % 50 == 0 ? step.cpu_ns / 100 : 0;
    step.parts_ns[slowed] += extra_ns;
    step.cpu_wait_ns = step.cpu_ns % (200 * MICROSECOND);
    step.resident_bytes = 6 * GIB + step.cpu_ns % 256 * 4 * KIB;
    struct history_row row = row_of_step(&step);
    row.of[ROW_STARTS] = step.number == 0;
    return row;
}

int main(int count, char **words)
{
    static struct history_writer writers[MAX_RANKS];
    if (count != 7) {
        fputs("Usage: history_steps DIR HOST RANKS STEPS SLOW_STEP SLOW_RANK\n", stderr);
        return 2;
    }
    int64_t ranks = MIN(strtoll(words[3], NULL, 10), MAX_RANKS),
            steps = strtoll(words[4], NULL, 10);
    int64_t slow_step = strtoll(words[5], NULL, 10), slow_rank = strtoll(words[6], NULL, 10);
    for (int64_t rank = 0; rank < ranks; rank++)
        check(history_writer_open(&writers[rank], words[1], rank, words[2]));
    struct step_record step = {.end_unix_ns = 1767225600 * SECOND};
    for (; step.number < steps; step.number++) {
        int64_t extra_ns = step.number >= slow_step ? 20 * MILLISECOND : 0;
        step.duration_ns = 95 * MILLISECOND + noise(step.number, 0, 10 * MILLISECOND) + extra_ns;
        step.duration_ns += (step.number + 1) % CHECKPOINT_STEPS == 0 ? 2 * SECOND : 0;
        step.end_unix_ns += step.duration_ns;
        int64_t left = steps - step.number - 1;
        for (int64_t rank = 0; rank < ranks; rank++) {
            struct history_row row =
                row_of_rank(step, rank, rank == slow_rank ? STEP_DATA : STEP_COLLECTIVE, extra_ns);
            check(history_writer_add(&writers[rank], &row));
            if (left < LAST_STEPS && left % FLUSH_STEPS == 0)
                check(history_writer_flush(&writers[rank]));
        }
        if (left % MAX(steps / 10, 1) == 0)
            print_peak();
    }
    return 0;
}
