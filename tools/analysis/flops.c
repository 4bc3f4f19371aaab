#include "analysis/flops.h"

#include <math.h>

#include "base/json_pull.h"
#include "base/number.h"

enum { MAX_INPUTS = 16, MAX_AXES = 6 };

/* A tensor's sizes, or the values of a scalar or a list. In doubles, so that no product overflows.
 */
struct numbers {
    int count;
    double items[MAX_AXES];
};

struct inputs {
    struct numbers sizes[MAX_INPUTS];
    struct numbers values[MAX_INPUTS];
    struct number_type types[MAX_INPUTS];
};

struct estimate {
    double flops;
    double elements; /* read and written, in units of the main input's type */
};

struct formula {
    const char *name;
    struct estimate (*estimate)(const struct inputs *inputs, const struct formula *formula);
    int main;   /* the position of the left matrix, the image or the query */
    int causal; /* of attention: the position of is_causal */
    bool has_heads_last;
};

static void add_number(struct numbers *numbers, double number)
{
    if (numbers->count < MAX_AXES)
        numbers->items[numbers->count++] = number;
}

static void read_sizes(struct json *json, struct inputs *inputs, size_t at)
{
    for (json_enter_array(json); json_next_item(json);) {
        if (json_peek(json) == JSON_NUMBER)
            add_number(&inputs->sizes[at], fabs((double)json_integer(json)));
        else
            json_skip(json); /* a list of tensors */
    }
}

/* Such as "[2, 2]" or "True". */
static void read_values(struct json *json, struct inputs *inputs, size_t at)
{
    for (struct text rest = json_string(json); rest.length > 0;) {
        size_t length = number_length(rest);
        if (length > 0)
            add_number(&inputs->values[at], number_real((struct text){rest.bytes, length}));
        else if (rest.bytes[0] == 'T' || rest.bytes[0] == 'F')
            add_number(&inputs->values[at], rest.bytes[0] == 'T');
        rest = text_from(rest, MAX(length, 1));
    }
}

static void read_type(struct json *json, struct inputs *inputs, size_t at)
{
    inputs->types[at] = number_type_named(json_string(json));
}

static void read_inputs(const struct trace_event *event, struct inputs *inputs)
{
    static const struct {
        const char *key;
        void (*read)(struct json *json, struct inputs *inputs, size_t at);
    } parts[] = {{SHAPES_KEY, read_sizes}, {VALUES_KEY, read_values}, {TYPES_KEY, read_type}};
    for (size_t part = 0; part < COUNT_OF(parts); part++) {
        struct json json;
        json_open_text(&json, event_json(event, parts[part].key));
        json_enter_array(&json);
        for (size_t at = 0; at < MAX_INPUTS && json_next_item(&json); at++)
            parts[part].read(&json, inputs, at);
        json_close(&json);
    }
}

/* 0 for an input that is no tensor. */
static double elements_of(const struct numbers *sizes)
{
    double product = sizes->count > 0;
    for (int axis = 0; axis < sizes->count; axis++)
        product *= sizes->items[axis];
    return product;
}

/* With `main` at 1, the first input is added to the result. */
static struct estimate of_product(const struct inputs *inputs, const struct formula *formula)
{
    const struct numbers *left = &inputs->sizes[formula->main];
    const struct numbers *right = left + 1;
    if (left->count < 2 || right->count < 1 || elements_of(left) == 0)
        return (struct estimate){0};
    double columns = right->count > 1 ? right->items[right->count - 1] : 1;
    double result = elements_of(left) / left->items[left->count - 1] * columns;
    double added = formula->main > 0 ? elements_of(inputs->sizes) : 0;
    return (struct estimate){2 * elements_of(left) * columns + (added > 0 ? result : 0),
                             elements_of(left) + elements_of(right) + result + added};
}

/* One value stands for every axis. */
static double setting(const struct numbers *values, int axis)
{
    return values->items[axis < values->count ? axis : 0];
}

/* Each element of the output, or of a transposed convolution's input, meets one filter. */
static struct estimate convolve(const struct numbers *image, const struct numbers *weight,
                                double output, bool is_transposed)
{
    if (elements_of(weight) == 0)
        return (struct estimate){0};
    double filter = elements_of(weight) / weight->items[0];
    return (struct estimate){2 * filter * (is_transposed ? elements_of(image) : output),
                             elements_of(image) + elements_of(weight) + output};
}

static struct estimate of_convolution(const struct inputs *inputs, const struct formula *formula)
{
    enum { IMAGE, WEIGHT, BIAS, STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };
    (void)formula;
    const struct numbers *image = &inputs->sizes[IMAGE];
    const struct numbers *weight = &inputs->sizes[WEIGHT];
    const struct numbers *values = inputs->values;
    bool is_transposed = values[TRANSPOSED].items[0] != 0;
    double output = image->items[0] *
                    (is_transposed ? weight->items[1] * values[GROUPS].items[0] : weight->items[0]);
    for (int axis = 0; axis + 2 < weight->count; axis++) {
        double stride = setting(&values[STRIDE], axis);
        double size = image->items[axis + 2];
        double reach = setting(&values[DILATION], axis) * (weight->items[axis + 2] - 1) + 1 -
                       2 * setting(&values[PADDING], axis);
        if (stride <= 0 || image->count != weight->count)
            return (struct estimate){0};
        output *= is_transposed
                      ? (size - 1) * stride + reach + setting(&values[OUTPUT_PADDING], axis)
                      : floor((size - reach) / stride) + 1;
    }
    struct estimate estimate = convolve(image, weight, output, is_transposed);
    estimate.flops += inputs->sizes[BIAS].count > 0 ? output : 0;
    estimate.elements += elements_of(&inputs->sizes[BIAS]);
    return estimate;
}

/* The gradients of the image and of the weight each cost a convolution, if they are asked for. */
static struct estimate of_convolution_backward(const struct inputs *inputs,
                                               const struct formula *formula)
{
    enum { GRADIENT, IMAGE, WEIGHT, TRANSPOSED = 7, WANTED = 10 };
    (void)formula;
    const struct numbers *sizes = inputs->sizes;
    const struct numbers *wanted = &inputs->values[WANTED];
    double gradients = wanted->count > 1 ? wanted->items[0] + wanted->items[1] : 2;
    struct estimate one = convolve(&sizes[IMAGE], &sizes[WEIGHT], elements_of(&sizes[GRADIENT]),
                                   inputs->values[TRANSPOSED].items[0] != 0);
    return (struct estimate){gradients * one.flops, gradients * one.elements};
}

/* With `main` at 1 it is the backward pass, which works the scores out again. */
static struct estimate of_attention(const struct inputs *inputs, const struct formula *formula)
{
    const struct numbers *query = &inputs->sizes[formula->main];
    const struct numbers *key = query + 1;
    const struct numbers *value = query + 2;
    if (query->count != 4 || key->count != 4 || value->count != 4 || elements_of(query) == 0)
        return (struct estimate){0};
    int position = formula->has_heads_last ? 1 : 2;
    double queries = query->items[position];
    double keys = key->items[position];
    double fewer = MIN(queries, keys);
    /* PyTorch's causal mask begins at the first key, and flash_attn's ends at the last. */
    double pairs = inputs->values[formula->causal].items[0] != 0
                       ? (formula->has_heads_last ? keys : queries) * fewer - fewer * fewer / 2
                       : queries * keys;
    double width = query->items[3];
    double value_width = value->items[3];
    double rows = elements_of(query) / width;
    double elements =
        elements_of(query) + elements_of(key) + elements_of(value) + rows * value_width;
    double per_width = 2 * rows / queries * pairs;
    return formula->main == 0
               ? (struct estimate){per_width * (width + value_width), elements}
               : (struct estimate){per_width * (3 * width + 2 * value_width), 2 * elements};
}

#define ATTENTION(kind, causal, backward_causal)                                               \
    {"aten::_scaled_dot_product_" kind, of_attention, 0, causal, false},                       \
    {                                                                                          \
        "aten::_scaled_dot_product_" kind "_backward", of_attention, 1, backward_causal, false \
    }

static const struct formula *formula_named(struct text name)
{
    static const struct formula formulas[] = {
        {"aten::mm", of_product, .main = 0},
        {"aten::bmm", of_product, .main = 0},
        {"aten::mv", of_product, .main = 0},
        {"aten::_scaled_mm", of_product, .main = 0},
        {"aten::_int_mm", of_product, .main = 0},
        {"aten::addmm", of_product, .main = 1},
        {"aten::baddbmm", of_product, .main = 1},
        {"aten::_addmm_activation", of_product, .main = 1},
        {"aten::convolution", of_convolution, .main = 0},
        {"aten::convolution_backward", of_convolution_backward, .main = 1},
        ATTENTION("flash_attention", 4, 11),
        ATTENTION("flash_attention_for_cpu", 4, 7),
        ATTENTION("efficient_attention", 6, 11),
        ATTENTION("cudnn_attention", 6, 14),
        ATTENTION("fused_attention_overrideable", 5, 13),
        {"flash_attn::_flash_attn_forward", of_attention, 0, 5, true},
        {"flash_attn::_flash_attn_backward", of_attention, 1, 11, true},
    };
    for (size_t at = 0; at < COUNT_OF(formulas); at++)
        if (text_is(name, formulas[at].name))
            return &formulas[at];
    return NULL;
}

bool operator_has_demand(struct text name)
{
    return formula_named(name) != NULL;
}

static int64_t to_count(double number)
{
    return number > 0 ? (int64_t)MIN(number, 0x1p62) : 0;
}

struct demand demand_of_operator(const struct trace_event *event)
{
    const struct formula *formula = formula_named(event->name);
    if (!formula)
        return (struct demand){0};
    struct inputs inputs = {0};
    read_inputs(event, &inputs);
    struct estimate estimate = formula->estimate(&inputs, formula);
    struct number_type type = inputs.types[formula->main];
    return (struct demand){to_count(estimate.flops), to_count(estimate.elements * type.size),
                           type.precision};
}

int64_t first_input_bytes(const struct trace_event *event)
{
    struct inputs inputs = {0};
    read_inputs(event, &inputs);
    return to_count(MAX(elements_of(inputs.sizes), inputs.sizes->count == 0) * inputs.types->size);
}
