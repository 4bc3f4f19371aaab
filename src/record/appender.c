#include "record/appender.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "record/clock.h"
#include "record/names.h"

static _Atomic uint32_t last_serial;

void appender_seal(struct appender *appender)
{
    chunk_seal(appender->chunk);
    appender->chunk = NULL;
    appender->capacity = 0;
}

void appender_attach(struct appender *appender, struct pool *pool, bool is_warmup)
{
    KEEP_ERRNO();
    appender_seal(appender);
    appender->pool = pool;
    appender->is_warmup = is_warmup;
    appender->thread.serial = atomic_fetch_add_explicit(&last_serial, 1, memory_order_relaxed) + 1;
    appender->thread.epoch = pool->collect_epoch;
    appender->thread.tid = (int32_t)syscall(SYS_gettid);
    prctl(PR_GET_NAME, appender->thread.name);
}

bool appender_next_chunk(struct appender *appender)
{
    struct chunk *chunk =
        pool_take(appender->pool, appender->chunk, &appender->thread, appender->is_warmup);
    if (!chunk)
        return false;
    appender->chunk = chunk;
    appender->slots = chunk->slots;
    appender->used = 0;
    appender->capacity = appender->pool->chunk_slots;
    return true;
}

void appender_count_drop(struct appender *appender)
{
    if (!appender->is_warmup)
        atomic_fetch_add_explicit(&appender->pool->dropped, 1, memory_order_relaxed);
}

static const struct sidetrace_arg *arg_at(const struct record_draft *draft, size_t index)
{
    return index < draft->field_count ? &draft->fields[index]
                                      : &draft->args[index - draft->field_count];
}

static struct text text_of_arg(const struct sidetrace_arg *arg)
{
    return arg->value.text ? (struct text){arg->value.text, arg->length} : TEXT("");
}

/* A string that would fill much of a chunk goes to the table of names. */
static bool is_long(const struct appender *appender, struct text text)
{
    return slots_for_bytes(text.length) > appender->pool->chunk_slots / 4;
}

/* The slots that the arguments take, or SIZE_MAX if they cannot be recorded. */
static size_t measure_args(const struct appender *appender, const struct record_draft *draft)
{
    if (draft->arg_count > RECORD_MAX_ARGS - draft->field_count ||
        (draft->arg_count && !draft->args))
        return SIZE_MAX;
    size_t count = draft->field_count + draft->arg_count;
    size_t slots = count;
    for (size_t index = 0; index < count; index++) {
        const struct sidetrace_arg *arg = arg_at(draft, index);
        if ((unsigned)arg->type > ARG_LAST_TYPE || (index >= draft->field_count && arg->key == 0))
            return SIZE_MAX;
        if (!arg_is_text(arg->type))
            continue;
        struct text text = text_of_arg(arg);
        if (text.length > NAME_MAX_LENGTH)
            return SIZE_MAX;
        if (!is_long(appender, text) || names_intern_if_room(text) == 0)
            slots += slots_for_bytes(text.length);
    }
    return slots;
}

static struct slot *put_text(struct slot *at, sidetrace_name key, unsigned type, struct text text)
{
    *at = (struct slot){.value = text.length, .id = key, .kind = (uint8_t)type};
    memcpy(at + 1, text.bytes, text.length);
    return at + 1 + slots_for_bytes(text.length);
}

static struct slot *put_arg(const struct appender *appender, struct slot *at,
                            const struct sidetrace_arg *arg)
{
    *at = slot_of_arg(arg);
    if (!arg_is_text(arg->type))
        return at + 1;
    struct text text = text_of_arg(arg);
    at->kind |= SLOT_INTERNED;
    at->value = is_long(appender, text) ? names_intern_if_room(text) : 0;
    return at->value != 0 ? at + 1 : put_text(at, arg->key, arg->type, text);
}

bool appender_add(struct appender *appender, const struct record_draft *draft, uint64_t ticks)
{
    sidetrace_name name =
        draft->interned_name ? draft->interned_name : names_intern_if_room(draft->name);
    size_t slots = measure_args(appender, draft);
    bool is_valid = slots != SIZE_MAX &&
                    (name != 0 || (draft->name.bytes && draft->name.length <= NAME_MAX_LENGTH));
    slots += 1 + (name == 0 ? 1 + slots_for_bytes(draft->name.length) : 0);
    slots += draft->kind == RECORD_END_OTHER ? 0 : SLOTS_KEPT_FOR_ENDS;
    if (!is_valid || slots > appender->pool->chunk_slots || !appender_reserve(appender, slots)) {
        if (record_is_event(draft->kind, draft->activity))
            appender_count_drop(appender);
        return false;
    }
    struct slot *head = appender_next(appender);
    struct slot *end =
        name == 0 ? put_text(head + 1, 0, SIDETRACE_ARG_TEXT, draft->name) : head + 1;
    for (size_t index = 0; index < draft->field_count + draft->arg_count; index++)
        end = put_arg(appender, end, arg_at(draft, index));
    *head = (struct slot){ticks ? ticks : clock_ticks(), name, (uint8_t)draft->kind,
                          (uint8_t)draft->activity, (uint16_t)(end - head - 1)};
    appender_publish(appender, (size_t)(end - head));
    return true;
}

bool appender_add_slots(struct appender *appender, const struct slot *head)
{
    size_t slots = 1 + (size_t)head->following;
    if (!appender_reserve(appender, slots)) {
        if (head->kind != RECORD_SAMPLE)
            appender_count_drop(appender);
        return false;
    }
    memcpy(appender_next(appender), head, slots * sizeof *head);
    appender_publish(appender, slots);
    return true;
}
