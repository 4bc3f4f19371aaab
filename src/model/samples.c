#include "model/samples.h"

#include "base/number.h"

const char *thread_state_text(enum thread_state state)
{
    static const char *const texts[THREAD_STATES] = {
        [THREAD_RUNS] = "running",
        [THREAD_AWAITS_CPU] = "waiting for a CPU",
        [THREAD_AWAITS_GIL] = "waiting for the GIL",
        [THREAD_BLOCKED] = "blocked",
        [THREAD_SLEEPS] = "sleeping",
        [THREAD_AWAITS_LOCK] = "waiting for a lock",
        [THREAD_AWAITS_FILE] = "waiting for a file or pipe",
        [THREAD_AWAITS_SOCKET] = "waiting for a socket or pipe",
        [THREAD_AWAITS_PROCESS] = "waiting for a subprocess",
    };
    return texts[state];
}

const char *thread_state_code(enum thread_state state)
{
    static const char *const codes[] = {"running", "waiting_for_cpu", "waiting_for_gil", "blocked"};
    return codes[MIN(state, THREAD_BLOCKED)];
}

bool thread_state_of_span(struct text name, enum thread_state *state)
{
    if (name.length < 2 || name.bytes[0] != '[' || name.bytes[name.length - 1] != ']')
        return false;
    struct text inner = {name.bytes + 1, name.length - 2};
    for (*state = THREAD_RUNS; *state < THREAD_STATES; ++*state)
        if (text_is(inner, thread_state_text(*state)))
            return true;
    return false;
}

struct code_place code_place_of_span(struct text name)
{
    struct code_place place = {name, TEXT(""), 0};
    const char *open = memmem(name.bytes, name.length, " (", 2);
    const char *colon = memrchr(name.bytes, ':', name.length);
    const char *end = name.bytes + name.length;
    if (!open || !colon || colon < open || end[-1] != ')' ||
        number_scaled((struct text){colon + 1, (size_t)(end - colon - 2)}, 1, &place.line) != 0)
        return (struct code_place){name, TEXT(""), 0};
    place.function.length = (size_t)(open - name.bytes);
    place.file = (struct text){open + 2, (size_t)(colon - open - 2)};
    return place;
}
