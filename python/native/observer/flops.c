#include "flops.h"

/* Unsigned, so that the sizes of a call that is about to be refused cannot overflow. */
static uint64_t elements_of(struct aten_shape shape)
{
    uint64_t product = 1;
    for (size_t axis = 0; axis < shape.axes; axis++)
        product *= (uint64_t)shape.sizes[axis];
    return product;
}

static bool find_shape(struct ivalues inputs, size_t index, struct aten_shape *shape)
{
    if (index >= inputs.count || !ivalue_plain_tensor(&inputs.items[index]))
        return false;
    *shape = aten_shape(inputs.items[index].tensor);
    return true;
}

/* A multiplication and an addition for each row on the left and element on the right. */
static uint64_t of_matrices(struct ivalues inputs, size_t first, size_t axes)
{
    struct aten_shape left, right;
    if (!find_shape(inputs, first, &left) || !find_shape(inputs, first + 1, &right) ||
        left.axes != axes)
        return 0;
    return 2 * (uint64_t)left.sizes[axes - 2] * elements_of(right);
}

/* NULL unless it is a list of two integers. */
static const struct ivalue *pair_in(const struct ivalue *value)
{
    struct ivalues list = ivalue_is_list(value) ? ivalue_list(value) : (struct ivalues){0};
    return list.count == 2 && list.items[0].tag == TAG_INT && list.items[1].tag == TAG_INT
               ? list.items
               : NULL;
}

static uint64_t of_convolution(struct ivalues inputs)
{
    enum { IMAGE, WEIGHT, BIAS, STRIDE, PADDING, DILATION, GROUPS };
    struct aten_shape image, weight;
    if (inputs.count <= GROUPS || !find_shape(inputs, IMAGE, &image) ||
        !find_shape(inputs, WEIGHT, &weight) || image.axes != 4 || weight.axes != 4)
        return 0;
    const struct ivalue *stride = pair_in(&inputs.items[STRIDE]);
    const struct ivalue *padding = pair_in(&inputs.items[PADDING]);
    const struct ivalue *dilation = pair_in(&inputs.items[DILATION]);
    if (!stride || !padding || !dilation)
        return 0;
    uint64_t total = 2 * (uint64_t)image.sizes[0] * elements_of(weight);
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t reach = dilation[axis].integer * (weight.sizes[2 + axis] - 1) + 1;
        int64_t slack = image.sizes[2 + axis] + 2 * padding[axis].integer - reach;
        if (stride[axis].integer <= 0 || slack < 0)
            return 0;
        total *= (uint64_t)(slack / stride[axis].integer + 1);
    }
    return total;
}

int64_t flops_estimate(struct text name, struct ivalues inputs)
{
    struct aten_shape shape;
    if (text_is(name, "aten::add") || text_is(name, "aten::mul"))
        return find_shape(inputs, 0, &shape) ? (int64_t)elements_of(shape) : 0;
    if (text_is(name, "aten::mm") || text_is(name, "aten::addmm"))
        return (int64_t)of_matrices(inputs, text_is(name, "aten::mm") ? 0 : 1, 2);
    if (text_is(name, "aten::bmm") || text_is(name, "aten::baddbmm"))
        return (int64_t)of_matrices(inputs, text_is(name, "aten::bmm") ? 0 : 1, 3);
    return text_is(name, "aten::conv2d") ? (int64_t)of_convolution(inputs) : 0;
}
