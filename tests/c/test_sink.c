/* The public sink, from a source's calls through to the JSON trace. */
#include "support.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "readers/read.h"

static sidetrace_sink *_Atomic sink;

static int take_sink(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    sink = call->sink;
    return 0;
}

static int set_up(void **state)
{
    struct sidetrace_source source = {.size = sizeof source,
                                      .version = SIDETRACE_SOURCE_VERSION,
                                      .name = "device",
                                      .activities = SIDETRACE_ALL,
                                      .start = take_sink};
    return sidetrace_source_register(&source) != 0 ? -1 : enter_scratch_directory(state);
}

static sidetrace_capture *begin(void)
{
    sink = NULL;
    sidetrace_capture *capture = start_collecting(&SIDETRACE_REQUEST(.output = "t.json"));
    WAIT_UNTIL(sink != NULL);
    return capture;
}

static void end_complete(sidetrace_capture *capture, int64_t events)
{
    struct sidetrace_report report = stop_and_report(capture);
    assert_verdict(&report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
    assert_int_equal(report.events, events);
}

static struct sidetrace_arg arg_of(const char *key, enum sidetrace_arg_type type, int64_t value)
{
    return (struct sidetrace_arg){sidetrace_intern(key), type, {value}, 0};
}

static struct sidetrace_device_work kernel_named(const char *name)
{
    int64_t now_ns = monotonic_ns();
    return (struct sidetrace_device_work){.size = sizeof(struct sidetrace_device_work),
                                          .activity = SIDETRACE_KERNEL,
                                          .name = name,
                                          .start_ns = now_ns + MILLISECOND,
                                          .end_ns = now_ns + MILLISECOND + 500,
                                          .device = 3,
                                          .stream = 7};
}

static void add_span(const char *name, int64_t start_ns, struct sidetrace_arg arg)
{
    struct sidetrace_timed_span span = {sizeof span, SIDETRACE_USER_ANNOTATION,
                                        name,        sidetrace_intern(name),
                                        start_ns,    start_ns + 100,
                                        &arg,        1};
    assert_int_equal(sidetrace_sink_span(sink, &span), 0);
}

static void add_ordinary_span(const char *name, struct sidetrace_arg arg)
{
    sidetrace_end(sidetrace_begin_text(SIDETRACE_USER_ANNOTATION, name, strlen(name), &arg, 1));
}

/* How often t.json holds these very bytes. */
static int count_in_json(const char *wanted)
{
    static char json[MIB];
    FILE *file = fopen("t.json", "r");
    if (!file)
        abort();
    json[fread(json, 1, sizeof json - 1, file)] = '\0';
    fclose(file);
    int count = 0;
    for (const char *at = json; (at = strstr(at, wanted)); at++)
        count++;
    return count;
}

struct search {
    struct event_consumer consumer; /* first, so that the consumer is the search */
    enum trace_event_kind kind;
    const char *name;
    int count;
    struct trace_event found; /* without its strings */
};

static int match(struct event_consumer *consumer, const struct trace_event *event)
{
    struct search *search = (struct search *)consumer;
    if (event->kind == search->kind && text_is(event->name, search->name)) {
        search->found = *event;
        search->count++;
    }
    return 0;
}

static struct trace_event only(enum trace_event_kind kind, const char *name)
{
    struct search search = {.consumer.event = match, .kind = kind, .name = name};
    struct trace_info info;
    assert_int_equal(trace_read("t.json", &search.consumer, &info, &(struct error){0}), 0);
    assert_int_equal(search.count, 1);
    return search.found;
}

static void assert_at_start_of(struct trace_event point, const char *name)
{
    struct trace_event span = only(EVENT_SPAN, name);
    assert_int_equal(point.pid, span.pid);
    assert_int_equal(point.tid, span.tid);
    assert_int_equal(point.start_ns, span.start_ns);
}

static void assert_flow(const char *flow, const char *from, const char *to)
{
    assert_int_equal(only(EVENT_FLOW_START, flow).id, only(EVENT_FLOW_END, flow).id);
    assert_at_start_of(only(EVENT_FLOW_START, flow), from);
    assert_at_start_of(only(EVENT_FLOW_END, flow), to);
}

static void a_counter_has_the_time_that_its_source_gives(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    struct sidetrace_arg series[] = {
        arg_of("watts", SIDETRACE_ARG_INT, 300),
        {sidetrace_intern("load"), SIDETRACE_ARG_DOUBLE, {.real = 0.5}, 0}};
    struct sidetrace_timed_counter counter = {sizeof counter, SIDETRACE_USER_ANNOTATION,
                                              "power",        monotonic_ns(),
                                              series,         COUNT_OF(series)};
    add_span("reference", counter.time_ns + 250, series[0]);
    assert_int_equal(sidetrace_sink_counter(sink, &counter), 0);
    counter.time_ns = 1;
    assert_int_equal(sidetrace_sink_counter(sink, &counter), -ERANGE);
    end_complete(capture, 2);
    assert_int_equal(only(EVENT_COUNTER, "power").start_ns + 250,
                     only(EVENT_SPAN, "reference").start_ns);
    assert_int_equal(count_in_json("\"watts\":300,\"load\":0.5"), 1);
}

static void work_is_on_its_devices_row_and_linked_to_its_launch(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    struct sidetrace_arg cores = arg_of("cores", SIDETRACE_ARG_INT, 12);
    struct sidetrace_device device = {sizeof device, 3, "Accelerator", &cores, 1};
    assert_int_equal(sidetrace_sink_device(sink, &device), 0);
    assert_int_equal(sidetrace_sink_device(sink, &device), 0);
    add_ordinary_span("launch", arg_of(SIDETRACE_LAUNCH_FLOW, SIDETRACE_ARG_FLOW_FROM, 41));
    struct sidetrace_device_work work = kernel_named("gemm");
    work.correlation = 41;
    work.flags = SIDETRACE_WORK_ANNOTATED;
    assert_int_equal(sidetrace_sink_work(sink, &work, 1), 0);
    end_complete(capture, 2);
    struct trace_event gemm = only(EVENT_SPAN, "gemm");
    assert_int_equal(gemm.pid, 3);
    assert_int_equal(gemm.tid, 7);
    assert_int_equal(gemm.duration_ns, 500);
    assert_at_start_of(only(EVENT_FLOW_END, SIDETRACE_LAUNCH_FLOW), "gemm");
    assert_int_equal(count_in_json("\"gpu_user_annotation\""), 1);
    assert_int_equal(count_in_json("{\"id\":3,\"cores\":12,\"name\":\"Accelerator\"}"), 1);
}

static void a_timed_span_can_be_a_launch(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    add_span("launch", monotonic_ns(), arg_of(SIDETRACE_LAUNCH_FLOW, SIDETRACE_ARG_FLOW_FROM, 5));
    struct sidetrace_device_work work = kernel_named("gemm");
    work.correlation = 5;
    assert_int_equal(sidetrace_sink_work(sink, &work, 1), 0);
    end_complete(capture, 2);
    assert_flow(SIDETRACE_LAUNCH_FLOW, "launch", "gemm");
}

static void packed_arguments_come_first_however_the_work_is_named(void **state)
{
    (void)state;
    char grid[] = "[1,2,3]";
    struct sidetrace_arg common[] = {
        {sidetrace_intern("grid"), SIDETRACE_ARG_JSON, {.text = grid}, strlen(grid)},
        arg_of("registers", SIDETRACE_ARG_INT, 32)};
    sidetrace_packed_args *packed;
    assert_int_equal(sidetrace_pack_args(common, COUNT_OF(common), &packed), 0);
    grid[1] = '9';
    struct sidetrace_arg own = arg_of("node", SIDETRACE_ARG_INT, 4);
    sidetrace_capture *capture = begin();
    static struct sidetrace_device_work work[1000]; /* more than a chunk holds */
    for (size_t at = 0; at < COUNT_OF(work); at++) {
        work[at] = kernel_named("gemm");
        work[at].interned_name = at % 2 ? sidetrace_intern("gemm") : 0;
        work[at].packed_args = packed;
        work[at].args = &own;
        work[at].arg_count = 1;
    }
    assert_int_equal(sidetrace_sink_work(sink, work, COUNT_OF(work)), 0);
    sidetrace_packed_args_release(packed);
    end_complete(capture, COUNT_OF(work));
    assert_int_equal(count_in_json("\"grid\":[1,2,3],\"registers\":32,\"node\":4"), COUNT_OF(work));
}

static int64_t events_so_far(sidetrace_capture *capture)
{
    struct sidetrace_report report = {.size = sizeof report};
    sidetrace_capture_report(capture, &report);
    return report.events;
}

static void flows_join_spans_of_every_kind_in_either_order(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    int64_t early_ns = monotonic_ns();
    yield_briefly();
    add_ordinary_span("reply", arg_of("late", SIDETRACE_ARG_FLOW_TO, 1));
    add_ordinary_span("request", arg_of("out", SIDETRACE_ARG_FLOW_FROM, 1));
    int64_t events = 2;
    for (; events < 6; events++) { /* the journal goes on for several rounds */
        WAIT_UNTIL(events_so_far(capture) == events);
        sidetrace_instant(sidetrace_intern("round"));
    }
    add_span("receive", early_ns, arg_of("late", SIDETRACE_ARG_FLOW_FROM, 1));
    add_span("send", monotonic_ns(), arg_of("out", SIDETRACE_ARG_FLOW_TO, 1));
    struct sidetrace_arg ends[] = {arg_of("down", SIDETRACE_ARG_FLOW_TO, 1),
                                   arg_of("up", SIDETRACE_ARG_FLOW_FROM, 1)};
    add_ordinary_span("submit", arg_of("down", SIDETRACE_ARG_FLOW_FROM, 1));
    struct sidetrace_device_work work = kernel_named("gemm");
    work.args = ends;
    work.arg_count = COUNT_OF(ends);
    WAIT_UNTIL(monotonic_ns() > work.end_ns + MILLISECOND);
    add_ordinary_span("consume", arg_of("up", SIDETRACE_ARG_FLOW_TO, 1));
    assert_int_equal(sidetrace_sink_work(sink, &work, 1), 0);
    end_complete(capture, events + 5);
    assert_flow("late", "receive", "reply");
    assert_flow("out", "request", "send");
    assert_flow("down", "submit", "gemm");
    assert_flow("up", "gemm", "consume");
}

static void lost_events_make_the_capture_partial(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    assert_int_equal(sidetrace_sink_lost(sink, 40), 0);
    assert_int_equal(sidetrace_sink_lost(sink, 2), 0);
    assert_int_equal(sidetrace_sink_lost(sink, -1), -EINVAL);
    struct sidetrace_report report = stop_and_report(capture);
    assert_int_equal(report.outcome, SIDETRACE_OUTCOME_PARTIAL);
    assert_int_equal(report.dropped, 42);
    assert_int_equal(take_census("t.json", NULL).info.report.dropped, 42);

    capture = begin();
    for (int times = 0; times < 2; times++)
        assert_int_equal(sidetrace_sink_lost(sink, INT64_MAX), 0);
    assert_true(stop_and_report(capture).dropped > 0);
}

static void malformed_work_is_refused_and_the_rest_of_its_batch_is_kept(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    struct sidetrace_arg unknown = arg_of("key", SIDETRACE_ARG_INT, 0);
    memset(&unknown.type, 0x7f, 1);
    struct sidetrace_device_work work[14];
    for (size_t at = 0; at < COUNT_OF(work); at++) {
        work[at] = kernel_named(NULL);
        work[at].interned_name = sidetrace_intern("gemm");
    }
    work[0].activity = SIDETRACE_CPU_OP;
    work[1].activity = SIDETRACE_KERNEL | SIDETRACE_GPU_MEMCPY;
    work[2].interned_name = 0;
    work[3].flags = 2;
    work[4].start_ns = INT64_MIN;
    work[5].end_ns = work[5].start_ns - 1;
    work[6].end_ns = INT64_MAX;
    work[7].device = SIDETRACE_MAX_DEVICES;
    work[8].stream = -2;
    work[9].stream = INT64_C(1) << 32;
    work[10].arg_count = 1;
    work[11].args = work[12].args = &unknown;
    work[11].arg_count = 1;
    work[12].arg_count = SIZE_MAX;
    for (size_t at = 0; at < COUNT_OF(work) - 1; at++)
        assert_int_equal(sidetrace_sink_work(sink, &work[at], 1), -EINVAL);
    assert_int_equal(sidetrace_sink_work(sink, work, COUNT_OF(work)), -EINVAL);
    assert_int_equal(sidetrace_sink_work(sink, NULL, 0), 0);
    assert_int_equal(sidetrace_sink_work(sink, NULL, 1), -EINVAL);
    sidetrace_packed_args *packed;
    assert_int_equal(sidetrace_pack_args(&unknown, 1, &packed), -EINVAL);
    assert_null(packed);
    end_complete(capture, 1);
}

static void malformed_counters_and_devices_are_refused(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    struct sidetrace_arg name = {sidetrace_intern("name"), SIDETRACE_ARG_TEXT, {.text = "x"}, 1};
    struct sidetrace_timed_counter counter = {
        sizeof counter, SIDETRACE_USER_ANNOTATION, "power", monotonic_ns(), &name, 1};
    assert_int_equal(sidetrace_sink_counter(sink, &counter), -EINVAL);
    counter.arg_count = 0;
    assert_int_equal(sidetrace_sink_counter(sink, &counter), -EINVAL);
    assert_int_equal(sidetrace_sink_counter(NULL, &counter), -EINVAL);
    struct sidetrace_device devices[] = {{sizeof *devices, 0, "taken key", &name, 1},
                                         {sizeof *devices, SIDETRACE_MAX_DEVICES, "high", NULL, 0},
                                         {sizeof *devices, 0, "no properties", NULL, 1},
                                         {sizeof *devices, 0, NULL, NULL, 0}};
    for (size_t at = 0; at < COUNT_OF(devices); at++)
        assert_int_equal(sidetrace_sink_device(sink, &devices[at]), -EINVAL);
    add_ordinary_span("span", name);
    end_complete(capture, 1);
}

static void a_later_releases_work_is_taken_unless_it_sets_new_members(void **state)
{
    (void)state;
    sidetrace_capture *capture = begin();
    struct {
        struct sidetrace_device_work known;
        int64_t added;
    } work[] = {
        {kernel_named("first"), 0}, {kernel_named("second"), 1}, {kernel_named("third"), 0}};
    for (size_t at = 0; at < COUNT_OF(work); at++)
        work[at].known.size = sizeof *work;
    assert_int_equal(sidetrace_sink_work(sink, &work->known, COUNT_OF(work)), -EINVAL);
    work->known.size = 0;
    assert_int_equal(sidetrace_sink_work(sink, &work->known, 1), -EINVAL);
    end_complete(capture, 2);
    only(EVENT_SPAN, "third");
}

static void the_flight_recorder_keeps_timed_records_by_their_own_times(void **state)
{
    (void)state;
    sink = NULL;
    struct sidetrace_flight flight = {.size = sizeof flight, .activities = SIDETRACE_ALL};
    assert_int_equal(sidetrace_start_flight(&flight, NULL, 0), 0);
    WAIT_UNTIL(sink != NULL && sidetrace_is_recording(SIDETRACE_USER_ANNOTATION));
    struct sidetrace_arg watts = arg_of("watts", SIDETRACE_ARG_INT, 300);
    struct sidetrace_timed_counter counter = {
        sizeof counter, SIDETRACE_USER_ANNOTATION, "old", 0, &watts, 1};
    WAIT_UNTIL((counter.time_ns = monotonic_ns(), sidetrace_sink_counter(sink, &counter) == 0));
    for (int step = 0; step < 2; step++) {
        yield_briefly();
        sidetrace_step();
    }
    yield_briefly();
    assert_int_equal(sidetrace_sink_counter(sink, &counter), 0);
    counter.name = "recent";
    counter.time_ns = monotonic_ns();
    assert_int_equal(sidetrace_sink_counter(sink, &counter), 0);
    struct sidetrace_device_work work = kernel_named("gemm");
    assert_int_equal(sidetrace_sink_work(sink, &work, 1), 0);
    WAIT_UNTIL(monotonic_ns() > work.end_ns + MILLISECOND);
    sidetrace_step();
    final_report(start_capture(&SIDETRACE_REQUEST(.last_steps = 1, .output = "t.json")));
    sidetrace_stop_flight();
    only(EVENT_COUNTER, "recent");
    only(EVENT_SPAN, "gemm");
    assert_int_equal(take_census("t.json", "old").events, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_counter_has_the_time_that_its_source_gives),
        cmocka_unit_test(work_is_on_its_devices_row_and_linked_to_its_launch),
        cmocka_unit_test(a_timed_span_can_be_a_launch),
        cmocka_unit_test(packed_arguments_come_first_however_the_work_is_named),
        cmocka_unit_test(flows_join_spans_of_every_kind_in_either_order),
        cmocka_unit_test(lost_events_make_the_capture_partial),
        cmocka_unit_test(malformed_work_is_refused_and_the_rest_of_its_batch_is_kept),
        cmocka_unit_test(malformed_counters_and_devices_are_refused),
        cmocka_unit_test(a_later_releases_work_is_taken_unless_it_sets_new_members),
        cmocka_unit_test(the_flight_recorder_keeps_timed_records_by_their_own_times),
    };
    return cmocka_run_group_tests(tests, set_up, remove_scratch_directory);
}
