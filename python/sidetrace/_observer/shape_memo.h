// Training repeats its shapes, so their strings are made once and found again by a hash of the
// inputs.
#pragma once

#include "bundle_memo.h"
#include "shapes.h"

// Of all that Shapes reads. It has 64 bits, so that two of a job's inputs never share one.
class Fingerprint
{
  public:
    // The hash is 0 for inputs that it cannot tell apart.
    static BundleMemo::Key of(Inputs inputs)
    {
        Fingerprint print;
        for (const c10::IValue &input : inputs)
            if (input.isList())
                print.mix_list(input);
            else
                print.mix_item(input);
        return {print.is_exact ? print.hash | 1 : 0, print.has_real};
    }

  private:
    enum Kind : uint64_t { TENSOR, INTEGER, REAL, BOOLEAN, LIST, OTHER, KIND_BITS = 3 };

    C10_ALWAYS_INLINE void mix(uint64_t left, uint64_t right)
    {
        auto product = static_cast<unsigned __int128>(hash ^ left ^ 0xa0761d6478bd642f) *
                       (right ^ 0xe7037ed1a0b428db);
        hash = static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
    }

    C10_ALWAYS_INLINE void mix_item(const c10::IValue &item)
    {
        if (c10::TensorImpl *tensor = plain_tensor(item)) {
            const auto &extents = WithExtents::of(*tensor);
            const int64_t *sizes = extents.sizes_data();
            const int64_t *strides = extents.strides_data();
            mix(TENSOR | (extents.size() * 2 + is_strided(*tensor)) << KIND_BITS,
                reinterpret_cast<uintptr_t>(tensor->dtype().name().data()));
            for (size_t axis = 0; axis < extents.size(); axis++)
                mix(static_cast<uint64_t>(sizes[axis]), static_cast<uint64_t>(strides[axis]));
        } else if (item.isInt()) {
            mix(INTEGER, static_cast<uint64_t>(item.toInt()));
        } else if (item.isBool()) {
            mix(BOOLEAN, item.toBool());
        } else if (item.isDouble()) {
            double real = item.toDouble();
            uint64_t bits = 0;
            std::memcpy(&bits, &real, sizeof bits);
            mix(REAL, bits);
            has_real = true;
        } else {
            is_exact = is_exact && !item.isComplexDouble();
            mix(OTHER, item.isScalar());
        }
    }

    void mix_list(const c10::IValue &input)
    {
        c10::ArrayRef<c10::IValue> list = input.toListRef();
        mix(LIST | list.size() << KIND_BITS, is_tensor_list(input));
        if (list.size() <= max_list_length)
            for (const c10::IValue &item : list)
                mix_item(item);
    }

    uint64_t hash = 0;
    bool is_exact = true;
    bool has_real = false;
};

class ShapeMemo
{
  public:
    // False if the inputs' strings have to be written out. For `optimizer_step`, see BundleMemo.
    bool describe(Inputs inputs, uint32_t optimizer_step, PlainArguments &args)
    {
        BundleMemo::Key key = Fingerprint::of(inputs);
        if (key.hash == 0)
            return false;
        sidetrace_name texts = memo.find(key, optimizer_step, [inputs] {
            return keys != 0 ? bundle(Shapes().write(inputs)) : 0;
        });
        if (texts == 0)
            return false;
        args.add(keys, texts, uint32_t{SIDETRACE_PRIVATE_BUNDLE} | SIDETRACE_PRIVATE_INTERNED);
        return true;
    }

  private:
    static constexpr size_t max_bundle_length = 1024;

    static sidetrace_name bundle(const Shapes::Texts &texts) noexcept
    {
        char lines[max_bundle_length];
        size_t length = 0;
        for (std::string_view text : texts) {
            if (length + text.size() >= sizeof lines)
                return 0;
            std::memcpy(lines + length, text.data(), text.size());
            length += text.size();
            lines[length++] = '\n';
        }
        return intern_if_room({lines, length - 1});
    }

    static inline const sidetrace_name keys = bundle(Shapes::key_texts);
    BundleMemo memo;
};
