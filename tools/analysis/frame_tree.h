/* Python's stacks, with each frame stored once below its caller. */
#pragma once

#include "base/buffer.h"
#include "base/string_table.h"
#include "model/samples.h"

/* The part of a training step that PyTorch's own frames show a stack to be in. */
enum context {
    CONTEXT_NONE,
    CONTEXT_FORWARD,
    CONTEXT_OPTIMIZER,
    /* What these call is part of them, even if it is a module. */
    CONTEXT_BACKWARD,
    CONTEXT_DATA,
    CONTEXT_COLLECTIVE,
    CONTEXT_COMPILE,
};

/* It stands for the stack that ends in it. */
struct frame {
    const struct frame *caller; /* NULL for a root, which stands for a thread */
    const struct text *name;    /* of its spans */
    size_t position;            /* in its tree */
    struct code_place place;    /* a function in C has no file */
    uint64_t line_key;          /* these two are equal in other traces too */
    uint64_t function_key;
    bool is_users;

    /* Of the stack. */
    const struct frame *shown; /* its innermost frame in the user's code, or else in Python */
    enum context context;
    const struct frame *entry; /* the innermost frame of PyTorch's that tells a context, or NULL */
    bool is_autograd_callback; /* autograd has called the user's code, inside an operator */
    bool is_fetching;          /* a DataLoader is making a batch here */
    bool is_in_next_batch;     /* in a DataLoader's __next__, which has a span */
    bool is_anomaly_mode;      /* anomaly detection is saving an operator's traceback */
    bool manages_workers;      /* a DataLoader is starting or ending them */
    bool awaits_result;        /* of another thread or process, since the user's last frame */

    int64_t self_ns; /* while it was innermost */
};

/* Patterns for more files that count as the user's. They end with NULL, which may stand for none.
 */
typedef const char *const *file_patterns;

/* A zeroed one is empty. */
struct frame_tree {
    file_patterns mine;
    ARRAY(struct frame *) frames; /* callers first */
    struct map positions;         /* from a hash of caller and name to a position plus one */
};

enum frame_source { FRAMES_FROM_SAMPLES, FRAMES_FROM_CALLS };

/* Both give NULL without memory. A name must outlive the tree, and be interned. */
struct frame *frame_tree_add_root(struct frame_tree *tree, const struct text *name);
struct frame *frame_tree_find(struct frame_tree *tree, const struct frame *caller,
                              const struct text *name, enum frame_source source);
void frame_tree_free(struct frame_tree *tree);

static inline bool frame_shows_users_code(const struct frame *stack)
{
    return stack->shown && stack->shown->is_users;
}

/* "json.dumps", or for a function of the user's only its name. */
void frame_add_callee_name(struct buffer *out, const struct frame *callee);
/* The innermost frame of the stack that is on that line, or NULL. `callee`, which may be NULL, gets
 * the frame that it has called, past any decorators, or NULL. */
const struct frame *frame_on_line(const struct frame *stack, uint64_t line_key,
                                  const struct frame **callee);
