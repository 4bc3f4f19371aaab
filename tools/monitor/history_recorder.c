#include "monitor/history_recorder.h"

#include <unistd.h>

#include "base/files.h"
#include "history/writer.h"
#include "render/output.h"

#define FLUSH_EVERY_NS SECOND

struct recorded {
    const struct monitored_rank *rank;
    struct history_writer writer;
    int64_t lost; /* that the history has counted */
    bool has_stepped;
};

static struct {
    char directory[PATH_MAX];
    ARRAY(struct recorded) ranks;
    int64_t next_flush_ns;
} recorder;

/* Ends the whole history on an error, so that the log has one line and not one for each rank. */
static void check(struct step_consumer *self, int err)
{
    if (err == 0)
        return;
    complain("the history in %s ends here, and the job goes on: %s", recorder.directory,
             err == -ENOENT ? "the directory or a file in it was removed" : strerror(-err));
    self->has_failed = true;
    ARRAY_EACH (recorded, &recorder.ranks)
        history_writer_close(&recorded->writer);
    recorder.ranks.count = 0;
}

static struct recorded *find(const struct monitored_rank *rank)
{
    ARRAY_EACH (recorded, &recorder.ranks)
        if (recorded->rank == rank)
            return recorded;
    return NULL;
}

static void add_steps(struct step_consumer *self, const struct monitored_rank *rank,
                      const struct step_record *records, size_t count)
{
    if (self->has_failed)
        return;
    struct recorded *recorded = find(rank);
    int err = 0;
    if (!recorded && (recorded = ARRAY_PUSH(&recorder.ranks))) {
        recorded->rank = rank;
        err = history_writer_open(&recorded->writer, recorder.directory, rank->rank, rank->host);
    }
    if (!recorded)
        err = -ENOMEM;
    bool is_first = recorded && !recorded->has_stepped;
    for (size_t at = 0; err == 0 && at < count; at++) {
        struct history_row row = row_of_step(&records[at]);
        row.of[ROW_STARTS] = !recorded->has_stepped;
        row.of[ROW_LOST] = rank->lost - recorded->lost;
        recorded->has_stepped = true;
        recorded->lost = rank->lost;
        err = history_writer_add(&recorded->writer, &row);
    }
    /* So that a reader that finds the file finds steps in it. */
    check(self, err == 0 && is_first ? history_writer_flush(&recorded->writer) : err);
}

static void end_rank(struct step_consumer *self, const struct monitored_rank *rank)
{
    struct recorded *recorded = find(rank);
    if (!recorded)
        return;
    int err = history_writer_flush(&recorded->writer);
    history_writer_close(&recorded->writer);
    *recorded = recorder.ranks.items[--recorder.ranks.count];
    check(self, err);
}

static void add_trace(struct step_consumer *self, const struct sidetrace_report *report)
{
    if (self->has_failed || report->rank < 0 || !report->output[0])
        return;
    struct history_capture capture = {.unix_ns = clock_ns(CLOCK_REALTIME),
                                      .first_step = report->first_step,
                                      .last_step = report->last_step,
                                      .path = (char *)report->output};
    COPY_STRING(capture.trigger, report->trigger);
    ARRAY_EACH (recorded, &recorder.ranks) {
        if (recorded->writer.rank == report->rank) {
            check(self, history_writer_add_capture(&recorded->writer, &capture));
            return;
        }
    }
    /* Its rank has ended, as after a crash. */
    struct history_writer writer;
    int err = history_writer_open(&writer, recorder.directory, report->rank, report->host);
    check(self, err ? err : history_writer_add_capture(&writer, &capture));
    history_writer_close(&writer);
}

static void tick(struct step_consumer *self)
{
    if (monotonic_ns() < recorder.next_flush_ns)
        return;
    recorder.next_flush_ns = monotonic_ns() + FLUSH_EVERY_NS;
    for (size_t at = 0; at < recorder.ranks.count; at++)
        check(self, history_writer_flush(&recorder.ranks.items[at].writer));
}

struct step_consumer *history_as_consumer(const char *directory, struct error *error)
{
    static struct step_consumer consumer = {
        .add_steps = add_steps, .end_rank = end_rank, .add_trace = add_trace, .tick = tick};
    char inside[PATH_MAX];
    int err = directory[0] ? path_absolute(recorder.directory, directory) : -ENOENT;
    if (err == 0)
        err = path_format(inside, "%s/", recorder.directory);
    if (err)
        error_system(error, err, "cannot make the directory '%s'", directory);
    else if (make_parent_directories(inside, 0777, error) == 0 &&
             access(inside, R_OK | W_OK | X_OK) != 0)
        error_system(error, -errno, "cannot write to %s", recorder.directory);
    return error->code == 0 ? &consumer : NULL;
}
