#include "shapes.h"

#include <math.h>

#include "memo.h"

enum { MAX_LIST_LENGTH = 30 }; /* torch.profiler leaves longer ones out */
enum { MAX_BUNDLE_LENGTH = 1024 };

static sidetrace_name keys[SHAPE_TEXTS];
static sidetrace_name bundle_keys;
static struct bundle_memo memo;

void shapes_prepare(void)
{
    static const char lines[] = "Input Dims\nInput Strides\nInput type\nConcrete Inputs";
    const char *line = lines;
    for (size_t at = 0; at < SHAPE_TEXTS; line += strcspn(line, "\n") + 1, at++)
        keys[at] = sidetrace_intern_bytes(line, strcspn(line, "\n"));
    bundle_keys = sidetrace_private_intern_if_room(lines, strlen(lines));
}

void shapes_free(struct shape_texts *texts)
{
    for (size_t at = 0; at < SHAPE_TEXTS; at++)
        buffer_free(&texts->of[at]);
}

/* The list's type is slow to ask for, and a first scalar rules it out. */
static bool is_tensor_list(const struct ivalue *list)
{
    struct ivalues items = ivalue_list(list);
    return (items.count == 0 || !ivalue_is_scalar(items.items)) && aten.is_tensor_list(list);
}

/* ---- The strings. Each item of an array is followed by a comma, which closing takes back ---- */

static void close_array(struct buffer *out)
{
    out->length -= out->length > 0 && out->bytes[out->length - 1] == ',';
    buffer_add_string(out, "],");
}

static void add_integers(struct buffer *out, const int64_t *values, size_t count)
{
    buffer_add_byte(out, '[');
    for (size_t at = 0; at < count; at++) {
        buffer_add_integer(out, values[at]);
        buffer_add_byte(out, ',');
    }
    close_array(out);
}

static void add_shape(struct shape_texts *texts, struct aten_shape shape)
{
    add_integers(&texts->of[SHAPE_DIMS], shape.sizes, shape.axes);
    add_integers(&texts->of[SHAPE_STRIDES], shape.strides, shape.is_strided ? shape.axes : 0);
}

/* With no tensors, it stands for an input that has no shape. */
static void add_shapes(struct shape_texts *texts, struct ivalues list)
{
    buffer_add_byte(&texts->of[SHAPE_DIMS], '[');
    buffer_add_byte(&texts->of[SHAPE_STRIDES], '[');
    for (size_t at = 0; at < list.count && list.count <= MAX_LIST_LENGTH; at++)
        if (ivalue_plain_tensor(&list.items[at]))
            add_shape(texts, aten_shape(list.items[at].tensor));
    close_array(&texts->of[SHAPE_DIMS]);
    close_array(&texts->of[SHAPE_STRIDES]);
}

static void add_real(struct buffer *out, double real)
{
    if (fabs(real) < 1e10 && real == (double)(int64_t)real) {
        buffer_add_integer(out, (int64_t)real);
        buffer_add_byte(out, '.');
    } else {
        buffer_add_real(out, real, 17);
    }
}

/* A symbolic value stays empty, since printing it would run Python. */
static void add_scalar(struct buffer *out, const struct ivalue *scalar)
{
    if (scalar->tag == TAG_INT) {
        buffer_add_integer(out, scalar->integer);
    } else if (scalar->tag == aten.layout.bool_tag) {
        buffer_add_string(out, scalar->boolean ? "True" : "False");
    } else if (scalar->tag == TAG_REAL) {
        add_real(out, scalar->real);
    } else if (scalar->tag == TAG_COMPLEX) {
        add_real(out, scalar->complex_number->real);
        buffer_add_byte(out, scalar->complex_number->imaginary >= 0 ? '+' : '-');
        add_real(out, fabs(scalar->complex_number->imaginary));
        buffer_add_byte(out, 'j');
    }
}

/* Returns its type, which is empty unless it is a short list of scalars. */
static const char *add_scalars(struct buffer *out, struct ivalues list)
{
    if (list.count > MAX_LIST_LENGTH || (list.count > 0 && !ivalue_is_scalar(list.items)))
        return "";
    buffer_add_byte(out, '[');
    for (size_t at = 0; at < list.count; at++) {
        buffer_add_string(out, at > 0 ? ", " : "");
        add_scalar(out, &list.items[at]);
    }
    buffer_add_byte(out, ']');
    return "ScalarList";
}

/* Whatever it comes to read of an input, the fingerprint must read too. */
static void add_input(struct shape_texts *texts, const struct ivalue *input)
{
    struct buffer *types = &texts->of[SHAPE_TYPES];
    struct buffer *values = &texts->of[SHAPE_VALUES];
    struct text type = TEXT("");
    buffer_add_byte(values, '"');
    if (ivalue_plain_tensor(input)) {
        struct aten_shape shape = aten_shape(input->tensor);
        type = aten_type_name(shape.type);
        add_shape(texts, shape);
    } else if (ivalue_is_list(input) && is_tensor_list(input)) {
        type = TEXT("TensorList");
        add_shapes(texts, ivalue_list(input));
    } else {
        add_shapes(texts, (struct ivalues){0});
        add_scalar(values, input);
        type = text_of(ivalue_is_scalar(input) ? "Scalar"
                       : ivalue_is_list(input) ? add_scalars(values, ivalue_list(input))
                                               : "");
    }
    buffer_add_string(values, "\",");
    buffer_add_byte(types, '"');
    buffer_add(types, type.bytes, type.length);
    buffer_add_string(types, "\",");
}

size_t shapes_write(struct ivalues inputs, struct shape_texts *texts, struct sidetrace_arg *args)
{
    for (struct buffer *text = texts->of; text < texts->of + SHAPE_TEXTS; text++) {
        text->length = 0;
        buffer_add_byte(text, '[');
    }
    for (size_t at = 0; at < inputs.count; at++)
        add_input(texts, &inputs.items[at]);
    for (size_t at = 0; at < SHAPE_TEXTS; at++) {
        struct buffer *text = &texts->of[at];
        close_array(text);
        if (text->failed) {
            shapes_free(texts);
            return 0;
        }
        args[at] = (struct sidetrace_arg){
            keys[at], SIDETRACE_ARG_JSON, {.text = text->bytes}, text->length - 1};
    }
    return SHAPE_TEXTS;
}

/* ---- The fingerprint. It has 64 bits, so that two of a job's inputs never share one ---- */

enum kind { TENSOR, INTEGER, REAL, BOOLEAN, LIST, OTHER, KIND_BITS = 3 };

struct fingerprint {
    uint64_t hash;
    bool has_real;
    bool is_vague; /* it cannot tell such inputs apart */
};

static inline void mix(struct fingerprint *print, uint64_t left, uint64_t right)
{
    unsigned __int128 product =
        (unsigned __int128)(print->hash ^ left ^ 0xa0761d6478bd642f) * (right ^ 0xe7037ed1a0b428db);
    print->hash = (uint64_t)(product >> 64) ^ (uint64_t)product;
}

__attribute__((always_inline)) static inline void mix_item(struct fingerprint *print,
                                                           const struct ivalue *item)
{
    if (ivalue_plain_tensor(item)) {
        struct aten_shape shape = aten_shape(item->tensor);
        mix(print, TENSOR | (shape.axes * 2 + shape.is_strided) << KIND_BITS, shape.type);
        for (size_t axis = 0; axis < shape.axes; axis++)
            mix(print, (uint64_t)shape.sizes[axis], (uint64_t)shape.strides[axis]);
    } else if (item->tag == TAG_INT || item->tag == TAG_REAL) {
        mix(print, item->tag == TAG_INT ? INTEGER : REAL, (uint64_t)item->integer);
        print->has_real |= item->tag == TAG_REAL;
    } else if (item->tag == aten.layout.bool_tag) {
        mix(print, BOOLEAN, item->boolean);
    } else {
        print->is_vague |= item->tag == TAG_COMPLEX;
        mix(print, OTHER, ivalue_is_scalar(item));
    }
}

static struct fingerprint fingerprint_of(struct ivalues inputs)
{
    struct fingerprint print = {0};
    for (const struct ivalue *input = inputs.items; input < inputs.items + inputs.count; input++) {
        if (!ivalue_is_list(input)) {
            mix_item(&print, input);
            continue;
        }
        struct ivalues list = ivalue_list(input);
        mix(&print, LIST | list.count << KIND_BITS, is_tensor_list(input));
        for (size_t at = 0; at < list.count && list.count <= MAX_LIST_LENGTH; at++)
            mix_item(&print, &list.items[at]);
    }
    return print;
}

__attribute__((noinline)) static sidetrace_name make_bundle(struct ivalues inputs,
                                                            struct shape_texts *texts)
{
    struct sidetrace_arg args[SHAPE_TEXTS];
    char lines[MAX_BUNDLE_LENGTH];
    size_t length = 0;
    if (bundle_keys == 0 || shapes_write(inputs, texts, args) == 0)
        return NO_BUNDLE;
    for (const struct sidetrace_arg *arg = args; arg < args + SHAPE_TEXTS; arg++) {
        if (length + arg->length >= sizeof lines)
            return NO_BUNDLE;
        memcpy(lines + length, arg->value.text, arg->length);
        length += arg->length;
        lines[length++] = '\n';
    }
    sidetrace_name bundle = sidetrace_private_intern_if_room(lines, length - 1);
    return bundle != 0 ? bundle : NO_BUNDLE;
}

bool shapes_recall(struct ivalues inputs, uint32_t optimizer_step, struct shape_texts *texts,
                   struct sidetrace_private_arg *arg)
{
    struct fingerprint print = fingerprint_of(inputs);
    if (print.is_vague)
        return false;
    struct bundle_key key = {print.hash, print.has_real};
    sidetrace_name bundle = memo_find(bundle_memo_part(&memo, key), key.hash);
    if (bundle == 0 && bundle_memo_wants(&memo, key, optimizer_step))
        memo_add(bundle_memo_part(&memo, key), key.hash, make_bundle(inputs, texts));
    *arg = (struct sidetrace_private_arg){
        bundle, bundle_keys, (uint32_t)SIDETRACE_PRIVATE_BUNDLE | SIDETRACE_PRIVATE_INTERNED};
    return bundle != 0 && bundle != NO_BUNDLE;
}
