#include "fake_python.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { KIND_MASK = 7, COMPACT = 8, ASCII = 16, CODE_TYPE = 0xc0de, SHIM_OWNER = 3, RUNNING_AT = 2 };

#define IN(type, member) ((int)offsetof(struct fake_##type, member))
#define IF(condition, offset) ((condition) ? (offset) : NO_MEMBER)

bool fake_python_is_object(const void *header, enum python_type type)
{
    if (type == PYTHON_CODE)
        return ((const struct fake_code *)header)->type == CODE_TYPE;
    return ((const struct fake_string *)header)->length != FAKE_FREED;
}

static struct python_layout layout_of(const struct fake_python *python, enum fake_style style)
{
    bool is_old = style == STYLE_3_10, is_new = style == STYLE_3_14_FREE_THREADED;
    return (struct python_layout){
        .first_thread = (uintptr_t)&python->first_thread,
        .gil_locked = (uintptr_t)&python->gil_locked,
        .gil_holder = (uintptr_t)&python->gil_holder,
        .is_object = fake_python_is_object,
        .thread = {.next = IN(thread, next),
                   .pthread = IN(thread, pthread),
                   .frame = style == STYLE_3_11 ? IN(thread, cframe) : IN(thread, frame),
                   .cframe_frame = IF(style == STYLE_3_11, IN(thread, frame))},
        .pthread_tid = IN(thread, tid),
        .frame = {.previous = IN(frame, previous),
                  .code = IN(frame, code),
                  .instruction = IN(frame, instruction),
                  .state = IF(is_old, IN(frame, state)),
                  .owner = IF(!is_old, IN(frame, owner)),
                  .stack_top = IF(style == STYLE_3_11, IN(frame, stack_top)),
                  .bytecode_index = IF(is_new, IN(frame, bytecode_index)),
                  .has_shims = is_new},
        .code = {.header_size = sizeof(struct fake_code),
                 .name = IN(code, name),
                 .file = IN(code, file),
                 .line_table = IN(code, line_table),
                 .first_line = IN(code, first_line),
                 .flags = IN(code, flags),
                 .length = IF(!is_old, IN(code, length)),
                 .instructions = IF(!is_old, IN(code, instructions)),
                 .first_traceable = IF(!is_old, IN(code, first_traceable)),
                 .version = IF(is_new, IN(code, version)),
                 .bytecode_copies = IF(is_new, IN(code, copies))},
        .string = {IN(string, length), IN(string, state), KIND_MASK, COMPACT, ASCII,
                   IN(string, ascii), IN(string, wide)},
        .bytes = {0, sizeof(size_t)}};
}

static void make_codes(struct fake_python *python, enum fake_style style)
{
    /* Two instructions on the first line, and six on the next. */
    static const uint8_t old_table[] = {4, 0, 12, 1}, new_table[] = {0xe9, 0, 0xed, 2};
    python->line_table.length = sizeof old_table;
    memcpy(python->line_table.bytes, style == STYLE_3_10 ? old_table : new_table, sizeof old_table);
    python->file = (struct fake_string){strlen(FAKE_FILE), 1 | COMPACT | ASCII, {FAKE_FILE}};
    for (int at = 0; at < FAKE_CODES; at++) {
        python->names[at] = (struct fake_string){2, 1 | COMPACT | ASCII, {{'f', (char)('0' + at)}}};
        python->copies[at][1] = (uintptr_t)python->copied_instructions[at];
        python->codes[at] = (struct fake_code){CODE_TYPE,
                                               (uintptr_t)&python->names[at],
                                               (uintptr_t)&python->file,
                                               (uintptr_t)&python->line_table,
                                               (uintptr_t)python->copies[at],
                                               FAKE_INSTRUCTIONS,
                                               .first_line = 10 * (at + 1),
                                               .first_traceable = 1};
    }
    python->names[FAKE_CODES - 1] = (struct fake_string){1, 4 | COMPACT, .wide = {0x1f642}};
}

static void make_frames(struct fake_python *python, enum fake_style style)
{
    python->shim.owner = SHIM_OWNER;
    uintptr_t previous = style == STYLE_3_14_FREE_THREADED ? (uintptr_t)&python->shim : 0;
    for (size_t at = 0; at < FAKE_FRAMES; at++) {
        struct fake_frame *frame = &python->frames[at];
        struct fake_code *code = &python->codes[at % FAKE_CODES];
        *frame = (struct fake_frame){previous, (uintptr_t)code,
                                     (uintptr_t)&code->instructions[RUNNING_AT], .stack_top = -1};
        if (style == STYLE_3_10)
            frame->instruction = RUNNING_AT;
        if (style == STYLE_3_14_FREE_THREADED) {
            frame->code |= 1; /* a tag */
            frame->bytecode_index = 1;
            frame->instruction =
                (uintptr_t)&python->copied_instructions[at % FAKE_CODES][RUNNING_AT];
        }
        previous = (uintptr_t)frame;
    }
}

struct python_layout fake_python_make(struct fake_python *python, enum fake_style style)
{
    memset(python, 0, sizeof *python);
    make_codes(python, style);
    make_frames(python, style);
    for (size_t at = 0; at < COUNT_OF(python->threads); at++) {
        struct fake_thread *thread = &python->threads[at];
        thread->pthread = thread->cframe = (uintptr_t)thread;
        thread->tid = (int)syscall(SYS_gettid);
    }
    python->first_thread = python->gil_holder = (uintptr_t)&python->threads[0];
    python->gil_locked = 1;
    python->threads[0].next = (uintptr_t)&python->threads[1];
    fake_python_set_depth(python, FAKE_DEPTH);
    return layout_of(python, style);
}

void fake_python_set_depth(struct fake_python *python, size_t depth)
{
    python->threads[0].frame = (uintptr_t)&python->frames[depth - 1];
}
