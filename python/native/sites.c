/* The thread is inside a call of C, so its frames and their code stay as they are. */
#include <patchlevel.h>

#if PY_VERSION_HEX < 0x030f0000 && !defined(PYPY_VERSION) && __has_include(<internal/pycore_interp.h>)
#define KNOWS_FRAMES
#define Py_BUILD_CORE_MODULE
#endif

#include "native.h"

#include <stdatomic.h>

#include "model/code_origin.h"
#include "model/memory.h"
#include "sites.h"
#include "stacks/line_table.h"

#ifdef KNOWS_FRAMES
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#endif
#if PY_VERSION_HEX < 0x030d0000
#define Py_IsFinalizing _Py_IsFinalizing
#endif

enum { MAX_DEPTH = 255, LONGEST_TEXT = 400, CACHE_SIZE = 1 << 13, NAME_BITS = 24 };

struct call {
    PyCodeObject *code;
    void *const *locals;
    int instruction;
};

/* From 3.14 the lowest bits of a reference on the stack are flags. */
static void *object_at(const void *slot)
{
    uintptr_t bits;
    memcpy(&bits, slot, sizeof bits);
    return (void *)(bits & ~(uintptr_t)3); /* NOLINT(performance-no-int-to-ptr) */
}

/* Innermost first. */
static size_t list_calls(PyThreadState *thread, struct call calls[MAX_DEPTH])
{
    size_t count = 0;
#if PY_VERSION_HEX < 0x030b0000
    for (PyFrameObject *at = thread->frame; at && count < MAX_DEPTH; at = at->f_back)
        calls[count++] = (struct call){at->f_code, (void **)at->f_localsplus, at->f_lasti};
#elif PY_VERSION_HEX < 0x030d0000
    for (_PyInterpreterFrame *at = thread->cframe->current_frame; at && count < MAX_DEPTH;
         at = at->previous)
        if (at->owner <= FRAME_OWNED_BY_FRAME_OBJECT)
            calls[count++] =
                (struct call){at->f_code, (void **)at->localsplus, _PyInterpreterFrame_LASTI(at)};
#else
    for (_PyInterpreterFrame *at = thread->current_frame; at && count < MAX_DEPTH;
         at = at->previous)
        if (at->owner <= FRAME_OWNED_BY_FRAME_OBJECT)
            calls[count++] = (struct call){object_at(&at->f_executable), (void **)at->localsplus,
                                           PyUnstable_InterpreterFrame_GetLasti(at) / 2};
#endif
    return count;
}

/* As UTF-8, with the bytes that a file's name had. Of a long one it keeps the end. */
static struct text spell(PyObject *string, char room[4 * LONGEST_TEXT])
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(string);
    char *end = room;
    for (Py_ssize_t at = MAX(length - LONGEST_TEXT, 0); at < length; at++) {
        Py_UCS4 code = PyUnicode_READ(PyUnicode_KIND(string), PyUnicode_DATA(string), at);
        int more = code < 0x80 || (code >= 0xdc80 && code <= 0xdcff) ? 0
                   : code < 0x800                                    ? 1
                   : code < 0x10000                                  ? 2
                                                                     : 3;
        *end++ = (char)(more == 0 ? code : 0xff80U >> more | code >> 6 * more);
        while (more-- > 0)
            *end++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    return (struct text){room, (size_t)(end - room)};
}

static sidetrace_name name_place(const struct call *call, struct text function, struct text file)
{
    PyObject *bytes = call->code->co_linetable;
    struct text table = {PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)};
    int64_t line = (PY_VERSION_HEX < 0x030b0000 ? line_in_3_10_table : line_in_location_table)(
        table, call->code->co_firstlineno, call->instruction);
    char text[9 * LONGEST_TEXT];
    snprintf(text, sizeof text, "%.*s (%.*s:%lld)", (int)function.length, function.bytes,
             (int)file.length, file.bytes, (long long)line);
    return sidetrace_private_intern_call(text, strlen(text));
}

/* What a stack's code tells. */
struct stack_facts {
    uint64_t place : NAME_BITS;
    uint64_t library_place : NAME_BITS;
    uint64_t module_depth : 8; /* of the call of the innermost module, plus one */
    uint64_t phase : 4;
    uint64_t kind : 4;
};

static void read_pytorchs_call(struct stack_facts *facts, struct text function, struct text file,
                               size_t depth)
{
    bool is_of_module = text_contains(file, "torch/nn/modules/");
    enum memory_phase phase = MEMORY_IN_OTHER;
    if (is_of_module && text_is(function, "_wrapped_call_impl")) {
        facts->module_depth = facts->module_depth != 0 ? facts->module_depth : depth + 1;
        phase = MEMORY_IN_FORWARD;
    } else if (text_contains(file, "torch/autograd/") &&
               (text_is(function, "backward") || text_is(function, "grad"))) {
        facts->phase = MEMORY_IN_BACKWARD; /* also of a forward pass that it runs again */
    } else if (text_contains(file, "torch/optim/")) {
        phase = MEMORY_IN_OPTIMIZER;
    } else if (text_contains(file, "torch/utils/data/")) {
        facts->phase = MEMORY_IN_DATA; /* also of a transform, which is a module */
    }
    facts->phase = facts->phase != MEMORY_IN_OTHER ? facts->phase : phase;
    /* So that these are known in a job that dies before its first step ends. */
    if (is_of_module && facts->place == 0 &&
        (text_is(function, "__init__") || text_is(function, "_apply")))
        facts->kind = MEMORY_PARAMETERS;
    else if (phase == MEMORY_IN_OPTIMIZER && text_is(function, "_init_group"))
        facts->kind = MEMORY_OPTIMIZER_STATE;
}

static uint64_t read_calls(const struct call *calls, size_t count)
{
    struct stack_facts facts = {0};
    for (size_t depth = 0; depth < count; depth++) {
        char rooms[2][4 * LONGEST_TEXT];
        struct text function = spell(calls[depth].code->co_name, rooms[0]);
        struct text file = spell(calls[depth].code->co_filename, rooms[1]);
        if (text_contains(file, "/torch/"))
            read_pytorchs_call(&facts, function, file, depth);
        if (facts.place == 0 && file_is_users(file))
            facts.place = name_place(&calls[depth], function, file);
        else if (facts.place == 0 && facts.library_place == 0 &&
                 text_contains(file, "-packages/") && !text_contains(file, "/torch/"))
            facts.library_place = name_place(&calls[depth], function, file);
    }
    uint64_t bits;
    memcpy(&bits, &facts, sizeof bits);
    return bits;
}

/* It has no lock: `check` is the key xor the value, so a torn entry is a miss. The store of a value
 * releases its names' texts to the load. */
static struct cached {
    _Atomic uint64_t check;
    _Atomic uint64_t value;
} cache[CACHE_SIZE];

static bool recall(uint64_t key, uint64_t *value)
{
    const struct cached *entry = &cache[key % CACHE_SIZE];
    *value = atomic_load_explicit(&entry->value, memory_order_acquire);
    return (atomic_load_explicit(&entry->check, memory_order_relaxed) ^ *value) == key;
}

static uint64_t remember(uint64_t key, uint64_t value)
{
    struct cached *entry = &cache[key % CACHE_SIZE];
    atomic_store_explicit(&entry->check, key ^ value, memory_order_relaxed);
    atomic_store_explicit(&entry->value, value, memory_order_release);
    return value;
}

static sidetrace_name name_module(const struct call *call)
{
    PyObject *module = object_at((const void *)call->locals);
    if (!module)
        return 0;
    const char *type = Py_TYPE(module)->tp_name;
    uint64_t key = hash_text(text_of(type));
    uint64_t name;
    return recall(key, &name) ? name
                              : remember(key, sidetrace_private_intern_call(type, strlen(type)));
}

static struct sidetrace_private_site find_site(void)
{
    struct call calls[MAX_DEPTH];
    PyThreadState *thread = Py_IsFinalizing() ? NULL : PyGILState_GetThisThreadState();
    size_t count = thread ? list_calls(thread, calls) : 0;
    /* New code may come to lie where old code did, but hardly with the same table of lines. */
    uint64_t key = 0;
    for (size_t depth = 0; depth < count; depth++) {
        const PyCodeObject *code = calls[depth].code;
        key += hash_add((uintptr_t)code->co_linetable + depth, /* a sum, so that none waits */
                        (int64_t)((uintptr_t)code << 16 ^ (uint64_t)code->co_firstlineno << 52 ^
                                  (uint32_t)calls[depth].instruction));
    }
    uint64_t bits;
    if (!recall(key, &bits))
        bits = remember(key, read_calls(calls, count));
    struct stack_facts facts;
    memcpy(&facts, &bits, sizeof bits);
    return (struct sidetrace_private_site){
        facts.place, facts.library_place,
        (size_t)facts.module_depth - 1 < count ? name_module(&calls[facts.module_depth - 1]) : 0,
        facts.phase, facts.kind};
}
#else
static struct sidetrace_private_site find_site(void)
{
    return (struct sidetrace_private_site){0};
}
#endif

struct sidetrace_private_site site_of_thread(bool is_backward)
{
    /* The places of the last call of backward(). The store releases their texts to the load. */
    static _Atomic uint64_t last_backward;
    struct sidetrace_private_site site = find_site();
    if (site.phase == MEMORY_IN_BACKWARD && !is_backward) {
        atomic_store_explicit(&last_backward, (uint64_t)site.library_place << 32 | site.place,
                              memory_order_release);
    } else if (is_backward && site.place == 0 && site.phase != MEMORY_IN_BACKWARD) {
        uint64_t places = atomic_load_explicit(&last_backward, memory_order_acquire);
        site.place = (uint32_t)places;
        site.library_place = (uint32_t)(places >> 32);
    }
    site.phase = is_backward ? MEMORY_IN_BACKWARD : site.phase;
    return site;
}
