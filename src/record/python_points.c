/* The Python package's rarer trace points. */
#include "record/names.h"
#include "record/recorder.h"

sidetrace_name sidetrace_private_intern_call(const char *text, size_t length)
{
    return names_intern_foreign((struct text){text, length});
}

sidetrace_name sidetrace_private_intern_if_room(const char *text, size_t length)
{
    return names_intern_if_room((struct text){text, length});
}

static struct sidetrace_arg arg_of(const char *key, enum sidetrace_arg_type type, int64_t value)
{
    return (struct sidetrace_arg){
        .key = sidetrace_intern(key), .type = type, .value.integer = value};
}

sidetrace_span sidetrace_private_begin_running(sidetrace_name name)
{
    struct sidetrace_arg mark = arg_of(RUNNING_KEY, SIDETRACE_ARG_BOOL, true);
    return recorder_add(
        &(struct record_draft){.kind = RECORD_BEGIN,
                               .activity = __builtin_ctzll(SIDETRACE_PYTHON_FUNCTION),
                               .interned_name = name,
                               .args = &mark,
                               .arg_count = 1},
        0);
}

sidetrace_span sidetrace_private_begin_gc(int64_t generation)
{
    struct sidetrace_arg args[] = {arg_of("generation", SIDETRACE_ARG_INT, generation),
                                   arg_of("collected", SIDETRACE_ARG_NULL, 0)};
    return recorder_add(&(struct record_draft){.kind = RECORD_BEGIN,
                                               .activity = ACTIVITY_GC,
                                               .name = TEXT("garbage collection"),
                                               .args = args,
                                               .arg_count = COUNT_OF(args)},
                        0);
}

void sidetrace_private_end_gc(sidetrace_span span, int64_t collected)
{
    if (span.private_epoch == 0 || !recorder_is_current(span))
        return;
    struct sidetrace_arg result = arg_of("collected", SIDETRACE_ARG_INT, collected);
    recorder_add(&(struct record_draft){.kind = RECORD_INSTANT,
                                        .activity = ACTIVITY_GC,
                                        .name = TEXT(""),
                                        .args = &result,
                                        .arg_count = 1},
                 0);
    sidetrace_end(span);
}
