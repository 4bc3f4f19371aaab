/* PyTorch's objects, read without its headers. tests/python/pytorch_layout.cpp checks every number
 * here against the headers of each release. */
#pragma once

#include "base/util.h"

struct aten_function; /* at::RecordFunction */
struct aten_tensor;   /* c10::TensorImpl */

/* What differs between builds. Each but the tags is an offset. */
struct aten_layout {
    /* In a function, after a string, of which there are two ABIs. */
    uint16_t sequence, inputs, forward_thread, debug_handle;
    /* Release 2.9 put another tag before these. */
    uint16_t symbolic_int_tag, symbolic_real_tag, symbolic_bool_tag, bool_tag, list_tag;
    /* In a tensor, which release 2.13 made shorter. */
    uint16_t extents, type, symbolic_bit, keys;
    /* In a type, whose name is the standard string_view from release 2.6. */
    uint16_t type_name, type_name_length;
};

enum { ATEN_LAYOUTS = 16 };

/* Each combination, since a vendor's build can lie between two releases. */
static inline struct aten_layout aten_layout_at(unsigned number)
{
    unsigned string = number & 1 ? 8 : 32;
    unsigned tag = number & 2 ? 6 : 7;
    unsigned extents = number & 4 ? 64 : 56;
    return (struct aten_layout){168 + string,
                                176 + string,
                                272 + string,
                                296 + string,
                                tag,
                                tag + 1,
                                tag + 2,
                                tag + 3,
                                tag + 7,
                                extents,
                                extents + 104,
                                (extents + 110) * 8 + 4,
                                extents + 112,
                                number & 8 ? 56 : 64,
                                number & 8 ? 64 : 56};
}

enum { FUNCTION_THREAD = 88, FUNCTION_SCOPE = 96 };
enum { NESTED_KEYS = 0x2000000, UNSTRIDED_KEYS = 0x1c00000 };
enum { TYPE_SIZE = 72, INLINE_AXES = 5 };
enum { TAG_TENSOR = 1, TAG_REAL = 3, TAG_COMPLEX = 4, TAG_INT = 5 };
enum aten_scope {
    SCOPE_OPERATOR = 0,
    SCOPE_BACKWARD = 1,
    SCOPE_TORCHSCRIPT = 2,
    SCOPE_USER = 7,
    SCOPE_STATIC_OPERATOR = 8,
    SCOPE_STATIC_MODEL = 9,
    SCOPES = 10,
};

struct aten_complex {
    char header[16];
    double real, imaginary;
};

struct aten_list {
    char header[16];
    const struct ivalue *begin, *end;
};

struct ivalue {
    union {
        int64_t integer;
        double real;
        bool boolean;
        const struct aten_tensor *tensor;
        const struct aten_list *list;
        const struct aten_complex *complex_number;
    };
    uint32_t tag;
};

struct ivalues {
    const struct ivalue *items;
    size_t count;
};

struct aten_extents {
    size_t axes;
    union {
        int64_t sizes[2 * INLINE_AXES]; /* the strides begin halfway */
        const int64_t *outside;         /* with more axes: the sizes, and then the strides */
    };
};

/* What a callback keeps until its operator ends. PyTorch deletes it through the table. */
struct aten_context {
    const struct aten_destructors {
        void (*destroy)(struct aten_context *context);
        void (*destroy_and_free)(struct aten_context *context);
    } *table;
};

struct aten_callback {
    void (*begin)(void); /* see ATEN_BEGIN_CALLBACK */
    void (*end)(const struct aten_function *function, struct aten_context *context);
    double probability;
    bool scopes[SCOPES];
    bool needs_inputs;
};

/* Makes `name` of a function from a `struct aten_function *` to a `struct aten_context *`.
 * PyTorch expects a unique_ptr, which is returned through a pointer that the caller gives. */
#ifdef __aarch64__ /* in x8, which C cannot name */
#define ATEN_BEGIN_CALLBACK(name, function)                                               \
    __attribute__((used)) void name##_into(const struct aten_function *given,             \
                                           struct aten_context **result)                  \
    {                                                                                     \
        *result = function(given);                                                        \
    }                                                                                     \
    __asm__(".pushsection .text\n.balign 4\n.global " #name "\n.hidden " #name "\n" #name \
            ":\nhint 34\nmov x1, x8\nb " #name "_into\n.popsection");                     \
    __attribute__((visibility("hidden"))) void name(void)
#else
#define ATEN_BEGIN_CALLBACK(name, function)                              \
    static struct aten_context **name(struct aten_context **result,      \
                                      const struct aten_function *given) \
    {                                                                    \
        *result = function(given);                                       \
        return result;                                                   \
    }                                                                    \
    static struct aten_context **name(struct aten_context **, const struct aten_function *)
#endif

/* A release with a longer structure would find zeros in the rest. */
union aten_padded_callback {
    struct aten_callback callback;
    char room[128];
};

/* Filled by aten_attach, before any callback is added. None of these raises. */
extern struct aten {
    struct aten_layout layout;
    const struct aten_tensor *undefined_tensor;
    const char *types;
    const char *(*name)(const struct aten_function *function);
    bool (*is_async)(const struct aten_function *function);
    bool (*is_tensor_list)(const struct ivalue *value);
    uint64_t (*add_callback)(union aten_padded_callback callback);
    void (*remove_callback)(uint64_t handle);
} aten;

#define ATEN_FIELD(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

static inline enum aten_scope aten_scope(const struct aten_function *function)
{
    return ATEN_FIELD(uint8_t, function, FUNCTION_SCOPE);
}

static inline struct ivalues aten_inputs(const struct aten_function *function)
{
    return ATEN_FIELD(struct ivalues, function, aten.layout.inputs);
}

static inline bool ivalue_is_scalar(const struct ivalue *value)
{
    return (value->tag >= TAG_REAL && value->tag <= TAG_INT) ||
           (value->tag >= aten.layout.symbolic_int_tag && value->tag <= aten.layout.bool_tag);
}

static inline bool ivalue_is_list(const struct ivalue *value)
{
    return value->tag == aten.layout.list_tag;
}

static inline struct ivalues ivalue_list(const struct ivalue *list)
{
    return (struct ivalues){list->list->begin, (size_t)(list->list->end - list->list->begin)};
}

/* NULL unless it is a tensor whose sizes are plain numbers. */
static inline const struct aten_tensor *ivalue_plain_tensor(const struct ivalue *value)
{
    if (value->tag != TAG_TENSOR || value->tensor == aten.undefined_tensor)
        return NULL;
    unsigned bit = aten.layout.symbolic_bit;
    bool is_symbolic = ATEN_FIELD(uint8_t, value->tensor, bit / 8) >> bit % 8 & 1;
    bool is_nested = ATEN_FIELD(uint64_t, value->tensor, aten.layout.keys) & NESTED_KEYS;
    return is_symbolic || is_nested ? NULL : value->tensor;
}

/* Unlike PyTorch's own accessors, this never calls a subclass's Python code. */
struct aten_shape {
    size_t axes;
    const int64_t *sizes, *strides;
    bool is_strided;
    uint16_t type;
};

static inline struct aten_shape aten_shape(const struct aten_tensor *tensor)
{
    const struct aten_extents *extents =
        &ATEN_FIELD(struct aten_extents, tensor, aten.layout.extents);
    bool is_inline = extents->axes <= INLINE_AXES;
    const int64_t *sizes = is_inline ? extents->sizes : extents->outside;
    return (struct aten_shape){extents->axes, sizes,
                               sizes + (is_inline ? INLINE_AXES : extents->axes),
                               !(ATEN_FIELD(uint64_t, tensor, aten.layout.keys) & UNSTRIDED_KEYS),
                               ATEN_FIELD(uint16_t, tensor, aten.layout.type)};
}

static inline struct text aten_type_name(uint16_t type)
{
    const char *entry = aten.types + (size_t)type * TYPE_SIZE;
    return (struct text){ATEN_FIELD(const char *, entry, aten.layout.type_name),
                         ATEN_FIELD(size_t, entry, aten.layout.type_name_length)};
}

/* Makes PyTorch pass the callbacks an annotation named PROBE_NAME. Its inputs are a tensor of int16
 * with the sizes (2, 3) and the strides (1, 2), 2.5, 7, true, [tensor] and 1+2j. */
typedef void aten_probe(void *context);
#define PROBE_NAME "sidetrace"

/* Once. Finds the functions in the loaded library, and the layout that reads the probe right.
 * Returns NULL, or what was wrong. */
const char *aten_attach(const char *library, aten_probe *probe, void *context);
