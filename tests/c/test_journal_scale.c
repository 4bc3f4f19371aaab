/* The time and memory that reading takes follow a journal's size, whatever its records say. */
#include "support.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "journal/writer.h"
#include "model/report.h"
#include "readers/read.h"
#include "record/names.h"
#include "writers/json_writer.h"

enum { SPANS = 50000, SERIAL = 1, TICK_NS = 10 };

struct records {
    ARRAY(struct slot) slots;
    size_t head; /* of the last record */
    uint64_t ticks;
};

static void add_slot(struct records *records, struct slot slot)
{
    struct slot *added = ARRAY_PUSH(&records->slots);
    if (!added)
        abort();
    *added = slot;
    records->slots.items[records->head].following =
        (uint16_t)(records->slots.count - records->head - 1);
}

static void add_record(struct records *records, enum record_kind kind, uint32_t id)
{
    records->head = records->slots.count;
    add_slot(records, (struct slot){.value = records->ticks += TICK_NS, .id = id, .kind = kind});
}

static void add_field(struct records *records, int64_t value)
{
    add_slot(records, (struct slot){.value = (uint64_t)value, .kind = SIDETRACE_ARG_INT});
}

static void add_text(struct records *records, sidetrace_name text)
{
    add_slot(records, (struct slot){.value = text, .kind = SIDETRACE_ARG_TEXT | SLOT_INTERNED});
}

static void begin(struct records *records)
{
    add_record(records, RECORD_BEGIN, sidetrace_intern("span"));
}

static void end_from_afar(struct records *records, int64_t index)
{
    add_record(records, RECORD_END_OTHER, sidetrace_intern("end"));
    add_field(records, SERIAL);
    add_field(records, index);
}

static void add_timed(struct records *records, int64_t start, int64_t length, const char *row)
{
    add_record(records, RECORD_TIMED, sidetrace_intern("span"));
    add_field(records, start * TICK_NS);
    add_field(records, (start + length) * TICK_NS);
    add_text(records, sidetrace_intern(row));
}

/* Also frees the records. */
static void write_journal(struct records *records)
{
    struct journal_writer writer;
    struct trace_info info = {0};
    struct own_fd file = own_fd_adopt(open("journal", O_WRONLY | O_CREAT | O_TRUNC, 0600));
    report_init(&info.report);
    journal_writer_init(&writer, file, GIB, JOURNAL_VERSION);
    journal_add_info(&writer, &info);
    journal_add_records(&writer, &(struct thread_identity){.serial = SERIAL, .tid = 1},
                        records->slots.items, records->slots.count);
    journal_flush(&writer);
    assert_int_equal(writer.error, 0);
    journal_writer_free(&writer);
    own_fd_close(&file);
    free(records->slots.items);
}

static void read_journal(struct event_consumer *sink)
{
    struct trace_info info;
    struct error error = {0};
    assert_int_equal(trace_read("journal", sink, &info, &error), 0);
}

struct layout {
    struct event_consumer sink; /* first, so that the sink is the layout */
    int64_t rows;
    int64_t spans;
    int64_t first_self_ns; /* of the span that began first */
    int64_t cpu_ns;
};

static int note_event(struct event_consumer *sink, const struct trace_event *event)
{
    struct layout *layout = (struct layout *)sink;
    layout->rows += event->kind == EVENT_ROW_NAME;
    layout->spans += event->kind == EVENT_SPAN && !event->is_unfinished;
    if (event->id == 1)
        layout->first_self_ns = event->self_ns;
    return 0;
}

static struct layout lay_out(struct records *records)
{
    struct layout layout = {.sink.event = note_event};
    write_journal(records);
    int64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    read_journal(&layout.sink);
    layout.cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    return layout;
}

/* Work for each pair of spans would take hundreds of times as long as spans in a line do. */
static struct layout lay_out_quickly(struct records *records)
{
    struct records line = {0};
    for (int64_t at = 0; at < SPANS; at++)
        add_timed(&line, 2 * at, 1, "row");
    int64_t usual_ns = lay_out(&line).cpu_ns;
    struct layout layout = lay_out(records);
    assert_int_equal(layout.spans, SPANS);
    assert_in_range(layout.cpu_ns, 0, 50 * usual_ns);
    return layout;
}

static void spans_that_all_overlap(void **state)
{
    (void)state;
    struct records records = {0};
    for (int64_t at = 0; at < SPANS; at++)
        add_timed(&records, at, SPANS, "row");
    assert_int_equal(lay_out_quickly(&records).rows, SPANS);
}

static void rows_are_reused_however_many_there_are(void **state)
{
    (void)state;
    enum { AT_ONCE = 1000 };
    struct records records = {0};
    for (int64_t at = 0; at < SPANS; at++)
        add_timed(&records, at, AT_ONCE - 1, "row");
    assert_in_range(lay_out_quickly(&records).rows, AT_ONCE, AT_ONCE + AT_ONCE / 10);
}

static void tasks_keep_their_rows_while_many_others_come_and_go(void **state)
{
    (void)state;
    enum { OWN_ROWS = 256, LASTING = OWN_ROWS + 1 };
    struct records records = {0};
    for (int64_t task = 0; task < SPANS; task++) {
        add_record(&records, RECORD_BEGIN, sidetrace_intern("span"));
        records.slots.items[records.head].activity = __builtin_ctzll(SIDETRACE_USER_ANNOTATION);
        add_slot(&records, (struct slot){.value = sidetrace_intern("task"),
                                         .id = sidetrace_intern(TASK_NAME_KEY),
                                         .kind = SIDETRACE_ARG_TEXT | SLOT_INTERNED});
        /* Every other span is one of the first tasks', which never end. */
        add_slot(&records, (struct slot){.value = (uint64_t)(task % 2 ? task % LASTING : task),
                                         .id = sidetrace_intern(TASK_ID_KEY),
                                         .kind = SIDETRACE_ARG_INT});
        if (task >= LASTING)
            add_record(&records, RECORD_END, 1);
    }
    struct layout layout = lay_out(&records);
    assert_int_equal(layout.spans, SPANS - LASTING);
    assert_int_equal(layout.rows, LASTING + 1);
}

static void a_title_for_each_span(void **state)
{
    (void)state;
    struct records records = {0};
    for (int at = 0; at < SPANS; at++) {
        char title[32];
        snprintf(title, sizeof title, "row %d", at);
        add_timed(&records, 0, 1, title);
    }
    assert_int_equal(lay_out_quickly(&records).rows, SPANS);
}

static void a_queue_of_spans_that_another_thread_ends(void **state)
{
    (void)state;
    struct records records = {0};
    for (int64_t at = 0; at < SPANS; at++)
        begin(&records);
    for (int64_t at = 0; at < SPANS; at++)
        end_from_afar(&records, at);
    lay_out_quickly(&records);
}

static void what_ran_inside_a_span_that_left_counts_for_its_parent(void **state)
{
    (void)state;
    for (uint32_t leavers = 1; leavers < 8; leavers++) {
        struct records records = {0};
        begin(&records);
        for (uint32_t at = 0; at < leavers; at++) {
            begin(&records);
            begin(&records);
            add_record(&records, RECORD_END, 1);
        }
        begin(&records);
        for (uint32_t at = 0; at < leavers; at++) {
            end_from_afar(&records, 1 + 2 * at);
            end_from_afar(&records, 1 + 2 * at);
        }
        add_record(&records, RECORD_END, 1);
        add_record(&records, RECORD_END, 2 + 2 * leavers);
        struct layout layout = lay_out(&records);
        assert_int_equal(layout.spans, 2 + 2 * leavers);
        /* It lasts 5 * leavers + 3 ticks, the last child 2 * leavers + 1, and each other child 1.
         */
        assert_int_equal(layout.first_self_ns, (2 * leavers + 2) * TICK_NS);
    }
}

static int write_event(struct event_consumer *sink, const struct trace_event *event)
{
    (void)sink;
    if (event->kind != EVENT_SPAN)
        return 0;
    assert_int_equal(event->arg_count, RECORD_MAX_ARGS);
    assert_ptr_equal(event->args[0].text.bytes, event->args[RECORD_MAX_ARGS - 1].text.bytes);
    struct outfile file;
    struct error error = {0};
    struct json_writer writer = {.file = &file};
    assert_int_equal(outfile_open(&file, "./t.json", false, &error), 0);
    assert_int_equal(json_writer_event(&writer, event), 0);
    assert_in_range(writer.pending.capacity, 1, 2 * MIB);
    json_writer_free(&writer);
    return outfile_close(&file, false, &error);
}

static void a_text_is_not_held_once_for_each_mention(void **state)
{
    (void)state;
    static char text[32 * KIB];
    memset(text, 'x', sizeof text);
    struct records records = {0};
    begin(&records);
    for (int at = 0; at < RECORD_MAX_ARGS; at++)
        add_text(&records, sidetrace_intern_bytes(text, sizeof text));
    write_journal(&records);
    assert_int_equal(take_census("journal", "span").events, 1);
    read_journal(&(struct event_consumer){.event = write_event});
}

static void a_record_may_define_most_of_the_table_of_names(void **state)
{
    (void)state;
    static char text[NAME_MAX_LENGTH];
    struct records records = {0};
    begin(&records);
    for (int at = 0; at < 24; at++) {
        memset(text, 'a' + at, sizeof text);
        sidetrace_name name = sidetrace_intern_bytes(text, sizeof text);
        assert_int_not_equal(name, 0);
        add_text(&records, name);
    }
    write_journal(&records);
    assert_int_equal(take_census("journal", "span").events, 1);
}

struct listing {
    struct event_consumer sink; /* first, so that the sink is the listing */
    struct buffer args;
    size_t count;
};

static int list_args(struct event_consumer *sink, const struct trace_event *event)
{
    struct listing *listing = (struct listing *)sink;
    for (const struct trace_arg *arg = event->args; arg < event->args + event->arg_count; arg++)
        if (arg->type == SIDETRACE_ARG_JSON)
            buffer_printf(&listing->args, "%.*s=%.*s ", (int)arg->key.length, arg->key.bytes,
                          (int)arg->text.length, arg->text.bytes);
    listing->count += event->arg_count;
    return 0;
}

static void bundles_are_read_as_their_arguments_or_not_at_all(void **state)
{
    (void)state;
    static const struct {
        const char *values;
        size_t before;
        size_t after;
        size_t count;
    } cases[] = {
        {"[1]\n2", 0, 0, 2},
        {"[1]\n2", 200, RECORD_MAX_ARGS - 202, RECORD_MAX_ARGS},
        {"[1]\n2", RECORD_MAX_ARGS - 2, 0, RECORD_MAX_ARGS},
        {"[1]\n2", RECORD_MAX_ARGS - 2, 1, 0},
        {"[1]\n2", RECORD_MAX_ARGS - 1, 0, 0},
        {"[1]", 0, 0, 0},
        {"[1]\n2\n3", 0, 0, 0},
    };
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        struct records records = {0};
        begin(&records);
        for (size_t field = 0; field < cases[at].before; field++)
            add_field(&records, 1);
        add_slot(&records, (struct slot){.value = sidetrace_intern(cases[at].values),
                                         .id = sidetrace_intern("a\nb"),
                                         .kind = ARG_BUNDLE | SLOT_INTERNED});
        for (size_t field = 0; field < cases[at].after; field++)
            add_field(&records, 1);
        write_journal(&records);
        struct listing listing = {.sink.event = list_args};
        struct trace_info info;
        struct error error = {0};
        trace_read("journal", &listing.sink, &info, &error);
        assert_int_equal(listing.count, cases[at].count);
        assert_string_equal(buffer_string(&listing.args), cases[at].count ? "a=[1] b=2 " : "");
        if (cases[at].count == 0)
            assert_non_null(strstr(error.code != 0 ? error.text : info.report.message, "damaged"));
        buffer_free(&listing.args);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spans_that_all_overlap),
        cmocka_unit_test(rows_are_reused_however_many_there_are),
        cmocka_unit_test(tasks_keep_their_rows_while_many_others_come_and_go),
        cmocka_unit_test(a_title_for_each_span),
        cmocka_unit_test(a_queue_of_spans_that_another_thread_ends),
        cmocka_unit_test(what_ran_inside_a_span_that_left_counts_for_its_parent),
        cmocka_unit_test(a_text_is_not_held_once_for_each_mention),
        cmocka_unit_test(a_record_may_define_most_of_the_table_of_names),
        cmocka_unit_test(bundles_are_read_as_their_arguments_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
