#include <locale.h>
#include <math.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/mine_option.h"
#include "cli/stack_groups.h"
#include "cli/top_discovery.h"
#include "cli/top_slowest.h"
#include "cli/top_table.h"
#include "model/place_json.h"

#define REDRAW_NS (SECOND / 2)
/* A single table waits for that many samples of each rank, but no longer than this. */
enum { ONCE_SAMPLES = 50 };
#define ONCE_TIMEOUT_NS (5 * SECOND)

static void print_help(void)
{
    puts(
        "Usage: sidetrace top [OPTIONS] [--json]\n\n"
        "Shows a live table of the ranks: step rate, spread of step times, memory, the line where\n"
        "each rank's time goes, and the slowest rank. q quits.\n\n" TARGET_HELP MINE_HELP
        "  --once                print the table one time, as without a terminal or with --json\n\n"
        "Example:\n"
        "  sidetrace top --hosts 'node[01-16]'");
}

/* Null if it is negative. */
static void emit_ratio(struct json_emitter *json, const char *key, double ratio)
{
    if (ratio >= 0)
        json_emit_fixed(json, key, llround(ratio * 1e6), 6);
    else
        json_emit_null(json, key);
}

static void print_rank_json(const struct watched_rank *rank, struct slowest slowest)
{
    if (!rank_answers(rank)) {
        print_status_json(&rank->process);
        return;
    }
    const struct recent_samples *samples = &rank->samples;
    const struct sampled_line *top = commonest_line(samples);
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_bytes);
    emit_identity(&json, &rank->process);
    json_emit_count_or_null(&json, "step", rank->process.status.step);
    emit_ratio(&json, "steps_per_second", steps_per_second(rank));
    vitals_emit_members(&json, &rank->process.status.vitals);
    json_emit_integer(&json, "samples", (int64_t)samples->count);
    place_emit(&json, "place", top ? &top->place : NULL);
    emit_ratio(&json, "share", top ? (double)top->count / (double)samples->count : -1);
    json_emit_string_or_null(&json, "state", top ? thread_state_code(commonest_state(top)) : NULL);
    json_emit_string_or_null(&json, "waits_for", top ? awaited_code(commonest_state(top)) : NULL);
    emit_ratio(&json, "waiting_share",
               top ? (double)samples->waiting / (double)samples->count : -1);
    json_emit_bool(&json, "slowest", rank == slowest.rank);
    json_emit_string_or_null(&json, "message", top ? NULL : rank->no_stacks);
    print_json_line(&json);
}

static bool wants_samples(const struct watched_job *job)
{
    for (size_t at = 0; at < job->ranks.count; at++) {
        const struct watched_rank *rank = job->ranks.items[at];
        if (rank_answers(rank) && !rank->no_stacks[0] && rank->samples.count < ONCE_SAMPLES)
            return true;
    }
    return false;
}

static enum exit_status fail(int err)
{
    complain("cannot watch the job: %s", strerror(-err));
    return EXIT_FAILED;
}

static enum exit_status show_once(struct watched_job *job, bool wants_json)
{
    int64_t deadline_ns = monotonic_ns() + ONCE_TIMEOUT_NS;
    while (wants_samples(job) && monotonic_ns() < deadline_ns)
        if (!watched_job_poll(job, deadline_ns, NULL, 0))
            return fail(-ENOMEM);
    struct slowest slowest = find_slowest(job);
    size_t answering = 0;
    for (size_t at = 0; at < job->ranks.count; at++) {
        answering += rank_answers(job->ranks.items[at]);
        if (wants_json)
            print_rank_json(job->ranks.items[at], slowest);
    }
    if (!wants_json) {
        struct buffer text = {0};
        size_t columns = isatty(STDOUT_FILENO) ? screen_size().columns : SIZE_MAX;
        top_table_add_text(&text, job, (struct screen_size){columns, SIZE_MAX});
        print_buffer(&text);
    }
    if (answering == 0)
        return EXIT_FAILED;
    return answering == job->ranks.count ? EXIT_COMPLETE : EXIT_INCOMPLETE;
}

static bool draw(const struct watched_job *job)
{
    struct buffer text = {0};
    top_table_add_text(&text, job, screen_size());
    bool is_whole = !text.failed;
    if (is_whole)
        screen_draw(buffer_text(&text));
    buffer_free(&text);
    return is_whole;
}

/* The descriptor of rediscovery follows the screen's. 0 or -ENOMEM. */
static int keep_drawing(struct watched_job *job, struct pollfd fds[SCREEN_FDS + 1])
{
    for (int64_t redraw_ns = 0;;) {
        if (monotonic_ns() >= redraw_ns) {
            if (!draw(job))
                return -ENOMEM;
            redraw_ns = monotonic_ns() + REDRAW_NS;
        }
        process_list found;
        if (!watched_job_poll(job, redraw_ns, fds, SCREEN_FDS + 1) ||
            (fds[SCREEN_FDS].revents != 0 && rediscovery_take(&found) &&
             !watched_job_update(job, &found)))
            return -ENOMEM;
        enum screen_event event = screen_handle(fds);
        if (event == SCREEN_QUIT)
            return 0;
        redraw_ns = event == SCREEN_REDRAW ? 0 : redraw_ns;
    }
}

static enum exit_status show_live(struct watched_job *job, const struct target_options *options)
{
    struct pollfd fds[SCREEN_FDS + 1];
    int err = screen_open(fds);
    if (err != 0)
        return fail(err);
    int fd = rediscovery_start(options, &job->ranks.items[0]->process, job->ranks.count);
    fds[SCREEN_FDS] = (struct pollfd){fd, POLLIN, 0};
    err = fd < 0 ? fd : keep_drawing(job, fds);
    screen_close();
    return err != 0 ? fail(err) : EXIT_COMPLETE;
}

static int run(struct arguments *arguments)
{
    static struct target_options options;
    static struct mine_option mine;
    bool is_once = false;
    while (arguments_left(arguments)) {
        if (take_flag(arguments, "--once"))
            is_once = true;
        else if (!take_mine(arguments, &mine) && !take_target_option(arguments, &options))
            refuse_argument(arguments);
    }
    setlocale(LC_CTYPE, "C.UTF-8"); /* for the widths of characters */
    process_list found = {0};
    struct watched_job job = {.mine = mine.patterns, .random = {1, (unsigned short)getpid(), 1}};
    enum exit_status status = choose_targets(&found, &options, ONLY_JOB);
    if (status == EXIT_COMPLETE && !watched_job_update(&job, &found))
        status = fail(-ENOMEM);
    process_list_free(&found);
    is_once |= arguments->wants_json || !screen_is_available() || job.ranks.count == 0;
    if (status == EXIT_COMPLETE)
        status = is_once ? show_once(&job, arguments->wants_json) : show_live(&job, &options);
    watched_job_free(&job);
    return status;
}

const struct subcommand top_command = {"top", "show a live table of ranks", print_help, run};
