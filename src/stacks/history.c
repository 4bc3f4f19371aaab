#include "stacks/history.h"

#include "capture/capture.h"
#include "journal/writer.h"
#include "model/outcome.h"
#include "record/clock.h"
#include "runtime/identity.h"
#include "stacks/interpreter.h"
#include "stacks/sample_log.h"
#include "stacks/sampler.h"
#include "stacks/sampling_thread.h"

/* Guarded by sampling_lock. */
static struct history {
    int64_t wanted_rate;
    int64_t rate; /* 0 while it does not sample */
    struct sampler sampler;
    struct sample_log log;
} history;

static void take_round(int64_t before_ns, int64_t now_ns)
{
    sampler_take_round(&history.sampler, before_ns, now_ns);
}

static void follow_wish(void)
{
    int64_t rate = interpreter_layout() ? history.wanted_rate : 0;
    if (rate == history.rate)
        return;
    history.sampler.walker.layout = interpreter_layout();
    history.sampler.consume = sample_log_add;
    history.sampler.context = &history.log;
    if (rate > 0 && sampling_start(SAMPLING_FOR_HISTORY, rate, take_round) == 0) {
        history.rate = rate;
        return;
    }
    sampling_stop(SAMPLING_FOR_HISTORY);
    sampler_flush(&history.sampler, monotonic_ns());
    sampler_free(&history.sampler);
    sample_log_free(&history.log);
    history = (struct history){.wanted_rate = history.wanted_rate};
}

void history_set_rate(int64_t rate)
{
    HOLD(&sampling_lock);
    history.wanted_rate = rate;
    follow_wish();
}

void history_note_interpreter(void)
{
    HOLD(&sampling_lock);
    follow_wish();
}

static void read_samples(int64_t from_ns, int64_t until_ns, struct buffer *slots)
{
    struct sample_log present = {0};
    HOLD(&sampling_lock);
    sampler_peek(&history.sampler, monotonic_ns(), sample_log_add, &present);
    sample_log_read(&history.log, from_ns, until_ns, slots);
    sample_log_read(&present, from_ns, until_ns, slots);
    sample_log_free(&present);
}

/* Its ticks are nanoseconds. */
static int write_journal(struct own_fd file, const struct buffer *slots, int64_t from_ns,
                         int64_t until_ns)
{
    struct clock_pair now = clock_pair_now();
    int64_t unix_offset_ns = now.unix_ns - now.monotonic_ns;
    struct trace_info info = {.process = process_identify().facts};
    capture_name_report(&info.report);
    report_settle(&info.report, &(struct report_facts){0});
    struct journal_writer journal;
    journal_writer_init(&journal, file, GIB, JOURNAL_VERSION);
    journal_add_info(&journal, &info);
    struct checkpoint checkpoint = {(uint64_t)from_ns, from_ns, from_ns + unix_offset_ns,
                                    .opened_ticks = (uint64_t)from_ns};
    journal_add_checkpoint(&journal, &checkpoint);
    journal_add_records(
        &journal,
        &(struct thread_identity){.serial = 1, .tid = (int32_t)info.report.pid, .is_sink = true},
        (const struct slot *)slots->bytes, slots->length / sizeof(struct slot));
    checkpoint.ticks = checkpoint.closed_ticks = (uint64_t)until_ns;
    checkpoint.monotonic_ns = until_ns;
    checkpoint.unix_ns = until_ns + unix_offset_ns;
    journal_add_checkpoint(&journal, &checkpoint);
    journal_flush(&journal);
    journal_writer_free(&journal);
    return journal.error;
}

int history_write(struct own_fd file, int64_t from_ns, int64_t until_ns)
{
    struct buffer slots = {0};
    read_samples(from_ns, until_ns, &slots);
    int err = slots.failed       ? -ENOMEM
              : slots.length > 0 ? write_journal(file, &slots, from_ns, until_ns)
                                 : 0;
    buffer_free(&slots);
    return err;
}

/* The parent's sampler may be in the midst of a round, so its memory is left alone. */
void history_forget_parent(void)
{
    history = (struct history){0};
}
