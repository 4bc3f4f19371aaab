#include "readers/json_reader_entry.h"

#include "base/number.h"

/* Numbers for rows that are named by words lie above any pid, and within a viewer's 31 bits. */
#define FIRST_TITLED_ROW (INT64_C(1) << 30)
#define TITLED_ROWS (UINT64_C(1) << 29)
/* Viewers hold ids in doubles. */
#define TITLED_FLOWS (UINT64_C(1) << 52)

/* What a key means in an event, and in its arguments. */
enum member {
    MEMBER_PHASE = JSON_FIRST_MEANING,
    MEMBER_CATEGORY,
    MEMBER_NAME,
    MEMBER_PID,
    MEMBER_TID,
    MEMBER_START,
    MEMBER_DURATION,
    MEMBER_ID,
    MEMBER_ARGS,
    MEMBER_RARE,
};

enum arg {
    ARG_UNWANTED = JSON_FIRST_MEANING,
    ARG_WANTED,
    ARG_OLD_SHAPES,
    ARG_EXTERNAL_ID,
    ARG_CLIPPED,
    ARG_UNFINISHED,
};

static inline struct text read_string(struct json *json)
{
    struct text text;
    return json_try_string(json, &text) ? text : json_string(json);
}

static inline void skip_value(struct json *json)
{
    struct text text;
    if (!json_try_string(json, &text) && !json_try_number(json, &text))
        json_skip(json);
}

static inline struct text keep_text(struct json *json, struct buffer *keep, struct text text)
{
    keep->length = 0;
    buffer_add(keep, text.bytes, text.length);
    if (keep->failed)
        json_fail_for_memory(json);
    return buffer_text(keep);
}

static struct text current_category(struct text category)
{
    static const struct {
        struct text old, current;
    } renamed[] = {
#define RENAMED(old, current)                                  \
    {                                                          \
        {old, sizeof(old) - 1}, {current, sizeof(current) - 1} \
    }
        RENAMED("Kernel", "kernel"),         RENAMED("Runtime", "cuda_runtime"),
        RENAMED("Memcpy", "gpu_memcpy"),     RENAMED("Memset", "gpu_memset"),
        RENAMED("Operator", "cpu_op"),       RENAMED("async_gpu", "ac2g"),
        RENAMED("async_cpu_to_gpu", "ac2g"), RENAMED("forward_backward", "fwdbwd"),
#undef RENAMED
    };
    for (size_t at = 0; at < COUNT_OF(renamed); at++)
        if (category.length == renamed[at].old.length &&
            category.bytes[0] == renamed[at].old.bytes[0] &&
            memcmp(category.bytes, renamed[at].old.bytes, category.length) == 0)
            return renamed[at].current;
    return category;
}

/* The hash gives a title the same number in every trace, unless another title has taken it. Titles
 * that come after the table is full may share a number with each other. */
static int64_t row_id_of(struct json_entry *entry, struct json *json, struct text title)
{
    int64_t *known = string_table_find(&entry->row_ids, 0, title);
    if (known)
        return *known;
    uint64_t offset = hash_text(title) % TITLED_ROWS;
    while (map_get(&entry->taken_row_ids, offset) != 0)
        offset = (offset + 1) % TITLED_ROWS;
    int64_t id = FIRST_TITLED_ROW + (int64_t)offset;
    if (string_table_is_full(&entry->row_ids))
        return id;
    known = string_table_value(&entry->row_ids, 0, title);
    if (known && map_put(&entry->taken_row_ids, offset, 1))
        *known = id;
    else
        json_fail_for_memory(json);
    return id;
}

__attribute__((noinline)) static int64_t
read_odd_row_id(struct json_entry *entry, struct json *json, struct buffer *title, bool *has_title)
{
    enum json_type type = json_peek(json);
    if (type != JSON_STRING && type != JSON_NUMBER)
        return json_integer(json);
    /* One of 64 unsigned bits is taken for a word. */
    struct text text = type == JSON_STRING ? json_string(json) : json_number(json);
    int64_t id;
    if (number_scaled(text, 1, &id) == 0)
        return id;
    *has_title = entry->has_met_title = true;
    keep_text(json, title, text);
    size_t prefix = text_starts(text, "stream ") ? strlen("stream ") : 0; /* an old Kineto's */
    if (number_scaled((struct text){text.bytes + prefix, text.length - prefix}, 1, &id) == 0)
        return id;
    return row_id_of(entry, json, text);
}

__attribute__((always_inline)) static inline int64_t
read_row_id(struct json_entry *entry, struct json *json, struct buffer *title, bool *has_title)
{
    uint64_t id;
    *has_title = false;
    return json_try_decimal(json, 0, &id) ? (int64_t)id
                                          : read_odd_row_id(entry, json, title, has_title);
}

static int64_t read_odd_id(struct json *json)
{
    enum json_type type = json_peek(json);
    if (type != JSON_STRING && type != JSON_NUMBER) {
        json_skip(json);
        return 0;
    }
    struct text text = type == JSON_STRING ? json_string(json) : json_number(json);
    int64_t id;
    return number_scaled(text, 1, &id) == 0 ? id : (int64_t)(hash_text(text) % TITLED_FLOWS);
}

/* 0 for a value that is no id. */
static inline int64_t read_id(struct json *json)
{
    uint64_t id;
    return json_try_decimal(json, 0, &id) ? (int64_t)id : read_odd_id(json);
}

static bool read_odd_microseconds(struct json *json, int64_t *time_ns)
{
    enum json_type type = json_peek(json);
    if (type != JSON_NUMBER && type != JSON_STRING) {
        json_skip(json);
        if (type != JSON_NULL)
            json_fail(json, "an event's ts or dur is not a number");
        return false;
    }
    struct text text = type == JSON_STRING ? json_string(json) : json_number(json);
    int err = number_scaled(text, MICROSECOND, time_ns);
    double unusable;
    if (err == -EINVAL && (type == JSON_STRING || !number_not_finite(text, &unusable)))
        json_fail(json, "an event's ts or dur is not a number");
    else if (err == -ERANGE || *time_ns > LARGEST_TIME_NS || *time_ns < -LARGEST_TIME_NS)
        json_fail(json, "a time is out of range");
    return err == 0;
}

/* False for null, an infinity or NaN. */
static inline bool read_microseconds(struct json *json, int64_t *time_ns)
{
    uint64_t plain_ns;
    if (!json_try_decimal(json, 3, &plain_ns))
        return read_odd_microseconds(json, time_ns);
    if (plain_ns > LARGEST_TIME_NS)
        json_fail(json, "a time is out of range");
    *time_ns = (int64_t)MIN(plain_ns, LARGEST_TIME_NS);
    return true;
}

static uint64_t length_bit(size_t length)
{
    return UINT64_C(1) << length % 64;
}

void json_entry_init(struct json_entry *entry, const struct event_consumer *consumer)
{
    entry->skips_flows = consumer->ignores_flows;
    entry->wanted = consumer->wanted_args;
    for (const char *const *wanted = entry->wanted; wanted && *wanted; wanted++)
        entry->wanted_lengths[(unsigned char)**wanted] |= length_bit(strlen(*wanted));
}

static bool is_wanted(const struct json_entry *entry, struct text key)
{
    /* The phase may come later, and a metadata event needs these two. */
    if (!entry->wanted || text_is(key, "name") || text_is(key, "labels"))
        return true;
    if (key.length == 0 ||
        !(entry->wanted_lengths[(unsigned char)*key.bytes] & length_bit(key.length)))
        return false;
    for (const char *const *wanted = entry->wanted; *wanted; wanted++)
        if (**wanted == key.bytes[0] && text_is(key, *wanted))
            return true;
    return false;
}

static unsigned meaning_of_arg(const void *entry, struct text key)
{
    if (text_is(key, "Input dims"))
        return is_wanted(entry, TEXT("Input Dims")) ? ARG_OLD_SHAPES : ARG_UNWANTED;
    return text_is(key, "External id") || text_is(key, "external id") ? ARG_EXTERNAL_ID
           : text_is(key, "clipped")                                  ? ARG_CLIPPED
           : text_is(key, "unfinished")                               ? ARG_UNFINISHED
           : is_wanted(entry, key)                                    ? ARG_WANTED
                                                                      : ARG_UNWANTED;
}

static void read_flag(struct json_entry *entry, struct json *json, struct text key, bool *flag)
{
    if (json_peek(json) == JSON_BOOL)
        *flag = json_bool(json);
    else
        arg_list_read(&entry->args, key, json);
}

static void read_args(struct json_entry *entry, struct json *json)
{
    struct json_key_set *next = json_keys_enter(&entry->arg_keys, json);
    for (unsigned arg;
         (arg = json_keys_next(&entry->arg_keys, &next, json, meaning_of_arg, entry));) {
        if (arg == ARG_UNWANTED)
            skip_value(json);
        else if (arg == ARG_EXTERNAL_ID)
            entry->event.id = read_id(json);
        else if (arg == ARG_CLIPPED)
            read_flag(entry, json, TEXT("clipped"), &entry->event.is_clipped);
        else if (arg == ARG_UNFINISHED)
            read_flag(entry, json, TEXT("unfinished"), &entry->event.is_unfinished);
        else
            arg_list_read(&entry->args, arg == ARG_WANTED ? json_key(json) : TEXT("Input Dims"),
                          json);
    }
}

static char read_phase(struct json *json)
{
    struct text phase = read_string(json);
    return (char)(phase.length == 1 ? phase.bytes[0] : 0);
}

static void read_rare_member(struct json_entry *entry, struct json *json)
{
    bool *flag = json_key_is(json, "flow_in")    ? &entry->has_flow_in
                 : json_key_is(json, "flow_out") ? &entry->has_flow_out
                                                 : NULL;
    if (json_key_is(json, "bind_id")) {
        entry->flow_id = read_id(json);
    } else if (json_key_is(json, "id2") && json_peek(json) == JSON_OBJECT) {
        for (json_enter_object(json); json_next_key(json); entry->flow_id = read_id(json))
            entry->has_local_id = json_key_is(json, "local");
    } else if (flag && json_peek(json) == JSON_BOOL) {
        *flag = json_bool(json);
    } else {
        json_skip(json);
    }
}

static unsigned meaning_of_member(const void *unused, struct text key)
{
    (void)unused;
    return text_is(key, "ph")     ? MEMBER_PHASE
           : text_is(key, "cat")  ? MEMBER_CATEGORY
           : text_is(key, "name") ? MEMBER_NAME
           : text_is(key, "pid")  ? MEMBER_PID
           : text_is(key, "tid")  ? MEMBER_TID
           : text_is(key, "ts")   ? MEMBER_START
           : text_is(key, "dur")  ? MEMBER_DURATION
           : text_is(key, "id")   ? MEMBER_ID
           : text_is(key, "args") ? MEMBER_ARGS
                                  : MEMBER_RARE;
}

void json_entry_read(struct json_entry *entry, struct json *json)
{
    struct trace_event *event = &entry->event;
    json_entry_clear(entry);
    struct json_key_set *next = json_keys_enter(&entry->keys, json);
    for (unsigned member;
         (member = json_keys_next(&entry->keys, &next, json, meaning_of_member, NULL));) {
        if (member == MEMBER_PHASE)
            entry->phase = read_phase(json);
        else if (json_entry_is_skipped(entry))
            skip_value(json);
        else if (member == MEMBER_CATEGORY)
            event->category =
                keep_text(json, &entry->category, current_category(read_string(json)));
        else if (member == MEMBER_NAME)
            event->name = keep_text(json, &entry->name, read_string(json));
        else if (member == MEMBER_PID)
            event->pid = read_row_id(entry, json, &entry->pid_title, &entry->has_pid_title);
        else if (member == MEMBER_TID)
            event->tid = read_row_id(entry, json, &entry->tid_title, &entry->has_tid_title);
        else if (member == MEMBER_START)
            entry->has_time = read_microseconds(json, &event->start_ns);
        else if (member == MEMBER_DURATION)
            read_microseconds(json, &event->duration_ns);
        else if (member == MEMBER_ID)
            entry->flow_id = read_id(json);
        else if (member == MEMBER_ARGS && (json_is_at(json, '{') || json_peek(json) == JSON_OBJECT))
            read_args(entry, json);
        else
            read_rare_member(entry, json);
    }
    event->duration_ns = MAX(event->duration_ns, 0);
    if (!json->error)
        arg_list_lend(&entry->args, event);
}

void json_entry_read_device(struct json_entry *entry, struct json *json)
{
    json_entry_clear(entry);
    entry->event.kind = EVENT_DEVICE;
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "name"))
            entry->event.name = keep_text(json, &entry->name, json_string(json));
        else
            arg_list_read(&entry->args, json_key(json), json);
    }
    if (!json->error)
        arg_list_lend(&entry->args, &entry->event);
}

void json_entry_free(struct json_entry *entry)
{
    buffer_free(&entry->pid_title);
    buffer_free(&entry->tid_title);
    buffer_free(&entry->category);
    buffer_free(&entry->name);
    arg_list_free(&entry->args);
    string_table_free(&entry->row_ids);
    map_free(&entry->taken_row_ids);
}
