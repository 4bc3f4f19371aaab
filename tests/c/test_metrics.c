/* What small jobs cannot show of the metrics. The tests stand in for one monitor, in their order.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/files.h"
#include "monitor/metrics.h"
#include "monitor/metrics_table.h"
#include "protocol/tcp.h"
#include "support.h"

static struct address address = {"127.0.0.1", 0};
static struct step_consumer history;
static struct monitor_options options = {{&history}, 1, .kept_fd = -1};
static struct step_consumer *metrics;

static int start(void **state)
{
    (void)state;
    if (metrics_open(&options, &address, &(struct error){0}) != 0)
        return -1;
    /* Connections inherit it, so that the kernel cannot take a whole answer. */
    setsockopt(options.kept_fd, SOL_SOCKET, SO_SNDBUF, &(int){128 * KIB}, sizeof(int));
    metrics = options.consumers[1];
    metrics->begin(metrics);
    return 0;
}

static int ask(void)
{
    struct text request = TEXT("GET /metrics HTTP/1.1\r\n\r\n");
    int fd = tcp_connect(&address, &(struct error){0});
    assert_int_equal(fcntl(fd, F_SETFL, 0), 0);
    assert_int_equal(write_all(fd, request.bytes, request.length), 0);
    return fd;
}

static bool is_served(const char *part)
{
    struct buffer answer = {0};
    char piece[16 * KIB];
    int fd = ask();
    for (ssize_t got; (got = read(fd, piece, sizeof piece)) > 0;)
        buffer_add(&answer, piece, (size_t)got);
    close(fd);
    assert_true(text_contains(buffer_text(&answer), "\nsidetrace_history_failed "));
    bool is_there = text_contains(buffer_text(&answer), part);
    buffer_free(&answer);
    return is_there;
}

static void step(const struct monitored_rank *rank, int64_t duration_ns)
{
    static int64_t now_ns;
    metrics->add_steps(metrics, rank,
                       &(struct step_record){1, ++now_ns, .duration_ns = duration_ns}, 1);
}

static void a_failed_history_shows(void **state)
{
    (void)state;
    metrics->tick(metrics);
    assert_true(is_served("\nsidetrace_history_failed 0\n"));
    history.has_failed = true;
    metrics->tick(metrics);
    assert_true(is_served("\nsidetrace_history_failed 1\n"));
}

static void a_bound_is_in_its_bucket_and_sums_do_not_wrap(void **state)
{
    (void)state;
    struct monitored_rank rank = {.pid = 1, .rank = 5000};
    step(&rank, SECOND);
    step(&rank, SECOND + 1);
    assert_true(is_served("{rank=\"5000\",le=\"1\"} 1\n"));
    assert_true(is_served("_sum{rank=\"5000\"} 2.000000001\n"));
    step(&rank, INT64_MAX);
    assert_true(is_served("_sum{rank=\"5000\"} 9223372036.854775807\n"));
    metrics->end_rank(metrics, &rank);
}

static void losses_count_once_when_a_process_gets_another_rank(void **state)
{
    (void)state;
    struct monitored_rank rank = {.pid = 2, .rank = 5001, .lost = 7};
    step(&rank, SECOND);
    metrics->end_rank(metrics, &rank);
    rank.rank = 5002;
    step(&rank, SECOND);
    metrics->end_rank(metrics, &rank);
    assert_true(is_served("lost_steps_total{rank=\"5001\"} 7\n"));
    assert_true(is_served("lost_steps_total{rank=\"5002\"} 0\n"));
}

static void only_ended_ranks_make_room(void **state)
{
    (void)state;
    static struct monitored_rank ranks[MAX_METRIC_RANKS + 1];
    for (int64_t at = 0; at <= MAX_METRIC_RANKS; at++) {
        ranks[at] = (struct monitored_rank){.pid = 10 + at, .rank = at};
        step(&ranks[at], SECOND);
    }
    assert_true(is_served("rank=\"0\"") && is_served("rank=\"1023\""));
    assert_false(is_served("rank=\"5000\"") || is_served("rank=\"1024\""));
    metrics->end_rank(metrics, &ranks[3]);
    step(&ranks[MAX_METRIC_RANKS], SECOND);
    assert_true(is_served("_count{rank=\"1024\"} 1\n"));
    assert_false(is_served("rank=\"3\""));
}

/* The ranks of the test before make the answer a long one. */
static void a_scraper_that_does_not_read_holds_up_nobody_and_is_cut_off(void **state)
{
    (void)state;
    int stalled = ask();
    assert_int_equal(poll(&(struct pollfd){stalled, POLLIN, 0}, 1, TIMEOUT_MS), 1);
    metrics->add_trace(metrics, &(struct sidetrace_report){.trigger = "hang"});
    assert_true(is_served("{trigger=\"hang\"} 1\n"));
    struct pollfd reset = {stalled, 0, 0};
    assert_int_equal(poll(&reset, 1, TIMEOUT_MS), 1);
    assert_true(reset.revents & POLLHUP);
    close(stalled);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_history_shows),
        cmocka_unit_test(a_bound_is_in_its_bucket_and_sums_do_not_wrap),
        cmocka_unit_test(losses_count_once_when_a_process_gets_another_rank),
        cmocka_unit_test(only_ended_ranks_make_room),
        cmocka_unit_test(a_scraper_that_does_not_read_holds_up_nobody_and_is_cut_off),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
