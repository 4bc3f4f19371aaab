/* The memory of an interpreter with two threads, in the style of one version of Python. */
#pragma once

#include "stacks/layout.h"

enum fake_style { STYLE_3_10, STYLE_3_11, STYLE_3_14_FREE_THREADED, FAKE_STYLES };
enum { FAKE_CODES = 4, FAKE_FRAMES = 300, FAKE_DEPTH = 4, FAKE_INSTRUCTIONS = 8 };
enum { FAKE_FREED = 15 }; /* as the length of a string or a line table */
#define FAKE_FILE "train.py"

struct fake_string {
    size_t length;
    uint32_t state;
    union {
        char ascii[16];
        struct {
            uintptr_t unused;
            uint32_t wide[2];
        };
    };
};

struct fake_code {
    uintptr_t type, name, file, line_table, copies;
    int64_t length;
    int32_t first_line, flags, first_traceable, version;
    uint16_t instructions[FAKE_INSTRUCTIONS];
};

struct fake_frame {
    uintptr_t previous, code, instruction;
    int32_t stack_top, bytecode_index;
    uint8_t owner, state;
};

struct fake_thread {
    uintptr_t next, pthread, frame, cframe;
    int tid;
};

/* The fuzzer's seeds rely on the offsets. */
struct fake_python {
    uintptr_t first_thread, gil_holder;
    int32_t gil_locked;
    struct fake_thread threads[2];
    struct fake_code codes[FAKE_CODES];
    struct fake_string names[FAKE_CODES], file;
    struct {
        size_t length;
        uint8_t bytes[24];
    } line_table;
    uintptr_t copies[FAKE_CODES][2];
    uint16_t copied_instructions[FAKE_CODES][FAKE_INSTRUCTIONS];
    struct fake_frame shim, frames[FAKE_FRAMES];
};

/* Frame n runs code n % 4 at line 10 * (n % 4 + 1) + 1. The names are "f0", "f1", "f2" and an
 * emoji. The first thread has FAKE_DEPTH frames and the caller's tid, and the second has none. */
struct python_layout fake_python_make(struct fake_python *python, enum fake_style style);
bool fake_python_is_object(const void *header, enum python_type type);
void fake_python_set_depth(struct fake_python *python, size_t depth);
