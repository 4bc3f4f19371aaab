// An operator's inputs, as torch.profiler's record_shapes writes them.
#pragma once

#include <ATen/record_function.h>

#include <cmath>
#include <sstream>

#include "arguments.h"

using Inputs = c10::ArrayRef<const c10::IValue>;

// NULL unless its sizes are plain numbers.
inline c10::TensorImpl *plain_tensor(const c10::IValue &value)
{
    if (!value.isTensor() || !value.toTensor().defined())
        return nullptr;
    c10::TensorImpl *tensor = value.toTensor().unsafeGetTensorImpl();
    return tensor->is_nested() || tensor->has_symbolic_sizes_strides() ? nullptr : tensor;
}

// Before 2.9 there is no accessor, but a derived class may name the member.
struct WithExtents : c10::TensorImpl {
    static const c10::impl::SizesAndStrides &of(const c10::TensorImpl &tensor)
    {
        return tensor.*&WithExtents::sizes_and_strides_;
    }
};

// Unlike sizes(), this never calls a subclass's Python code.
inline c10::IntArrayRef sizes_of(c10::TensorImpl &tensor)
{
    return WithExtents::of(tensor).sizes_arrayref();
}

inline bool is_strided(const c10::TensorImpl &tensor)
{
    return !tensor.is_sparse() && !tensor.is_sparse_compressed() && !tensor.is_mkldnn();
}

// The list's type is slow to ask for, and a first scalar rules it out.
inline bool is_tensor_list(const c10::IValue &input)
{
    return input.isList() && (input.toListRef().empty() || !input.toListRef()[0].isScalar()) &&
           input.isTensorList();
}

constexpr size_t max_list_length = 30; // torch.profiler leaves longer ones out

// Whatever it comes to read of an input, Fingerprint must read too.
class Shapes
{
  public:
    static constexpr size_t text_count = 4;
    using Texts = std::array<std::string_view, text_count>;
    static constexpr Texts key_texts = {"Input Dims", "Input Strides", "Input type",
                                        "Concrete Inputs"};
    static inline const std::array<sidetrace_name, text_count> keys = {
        make_key(key_texts[0]), make_key(key_texts[1]), make_key(key_texts[2]),
        make_key(key_texts[3])};

    // Once. The strings last as long as this does.
    Texts write(Inputs inputs)
    {
        for (const c10::IValue &input : inputs)
            put_input(input);
        return {dims.finish(), strides.finish(), types.finish(), values.finish()};
    }

    void describe(Inputs inputs, Arguments &args)
    {
        if (inputs.empty())
            return;
        auto texts = write(inputs);
        for (size_t at = 0; at < text_count; at++)
            args.add(keys[at], texts[at], SIDETRACE_ARG_JSON);
    }

  private:
    void put_tensor(c10::TensorImpl &tensor)
    {
        const auto &extents = WithExtents::of(tensor);
        dims.put_integers(extents.sizes_data(), extents.size());
        strides.put_integers(extents.strides_data(), is_strided(tensor) ? extents.size() : 0);
    }

    void put_tensors(c10::ArrayRef<c10::IValue> list)
    {
        dims.put("[");
        strides.put("[");
        if (list.size() <= max_list_length)
            for (const c10::IValue &item : list)
                if (c10::TensorImpl *tensor = plain_tensor(item))
                    put_tensor(*tensor);
        dims.close();
        strides.close();
    }

    // False if it is left to PyTorch's own printing, which is many times slower.
    bool put_real(double real)
    {
        if (std::abs(real) < 1e10 && real == std::trunc(real)) {
            values.put_integer(static_cast<int64_t>(real));
            values.put(".");
            return true;
        }
#ifdef __cpp_lib_to_chars
        char text[32];
        char *end = std::to_chars(text, std::end(text), real, std::chars_format::general, 17).ptr;
        values.put({text, static_cast<size_t>(end - text)});
        return true;
#else
        return false;
#endif
    }

    // A symbolic value stays empty, since printing it would run Python.
    void put_scalar(const c10::IValue &scalar)
    {
        if (scalar.isInt()) {
            values.put_integer(scalar.toInt());
        } else if (scalar.isBool()) {
            values.put(scalar.toBool() ? "True" : "False");
        } else if (scalar.isDouble() ? !put_real(scalar.toDouble()) : scalar.isComplexDouble()) {
            std::ostringstream text;
            text << scalar;
            values.put(text.str());
        }
    }

    void put_scalars(c10::ArrayRef<c10::IValue> list)
    {
        values.put("[");
        for (const c10::IValue &item : list) {
            if (&item != list.data())
                values.put(", ");
            put_scalar(item);
        }
        values.put("]");
    }

    static bool is_scalar_list(const c10::IValue &input)
    {
        if (!input.isList())
            return false;
        c10::ArrayRef<c10::IValue> list = input.toListRef();
        return list.empty() || (list[0].isScalar() && list.size() <= max_list_length);
    }

    void put_input(const c10::IValue &input)
    {
        types.put("\"");
        values.put("\"");
        if (c10::TensorImpl *tensor = plain_tensor(input)) {
            auto type = tensor->dtype().name();
            types.put({type.data(), type.size()});
            put_tensor(*tensor);
        } else if (is_tensor_list(input)) {
            types.put("TensorList");
            put_tensors(input.toListRef());
        } else {
            dims.put("[],");
            strides.put("[],");
            if (input.isScalar()) {
                types.put("Scalar");
                put_scalar(input);
            } else if (is_scalar_list(input)) {
                types.put("ScalarList");
                put_scalars(input.toListRef());
            }
        }
        types.put("\",");
        values.put("\",");
    }

    JsonArray dims;
    JsonArray strides;
    JsonArray types;
    JsonArray values;
};
