// Prints, as JSON, what one release's headers say of each member of struct aten_layout and each
// constant beside it. Compile it with -fno-access-control. It links nothing of PyTorch's.
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/TensorImpl.h>

#include <cstdio>

#define SHOW(name, value) \
    std::printf("\"%s\": %llu, ", name, static_cast<unsigned long long>(value))
#define TAG(name, tag) SHOW(name, c10::IValue::Tag::tag)

namespace
{

using Callback = at::RecordFunctionCallback;
using Extents = c10::impl::SizesAndStrides;
using Function = at::RecordFunction;
using Tensor = c10::TensorImpl;

size_t symbolic_bit()
{
    alignas(Tensor) static unsigned char bytes[sizeof(Tensor)];
    reinterpret_cast<Tensor *>(bytes)->has_symbolic_sizes_strides_ = true;
    size_t bit = 0;
    while (!(bytes[bit / 8] >> bit % 8 & 1))
        bit++;
    return bit;
}

uint64_t functionalities(c10::DispatchKeySet keys)
{
    return keys.raw_repr() & ~c10::full_backend_mask;
}

void show_layout()
{
    SHOW("sequence", offsetof(Function, sequence_nr_));
    SHOW("inputs", offsetof(Function, inputs_));
    SHOW("forward_thread", offsetof(Function, fwd_thread_id_));
    SHOW("debug_handle", offsetof(Function, debug_handle_));
    TAG("symbolic_int_tag", SymInt);
    TAG("symbolic_real_tag", SymFloat);
    TAG("symbolic_bool_tag", SymBool);
    TAG("bool_tag", Bool);
    TAG("list_tag", GenericList);
    SHOW("extents", offsetof(Tensor, sizes_and_strides_));
    SHOW("type", offsetof(Tensor, data_type_));
    SHOW("symbolic_bit", symbolic_bit());
    SHOW("keys", offsetof(Tensor, key_set_));
    SHOW("NESTED_KEYS", functionalities(c10::DispatchKeySet(c10::DispatchKey::NestedTensor)));
    SHOW("UNSTRIDED_KEYS", functionalities(c10::sparse_ks | c10::sparse_csr_ks | c10::mkldnn_ks));
    SHOW("TYPE_SIZE", sizeof(caffe2::detail::TypeMetaData));
    decltype(caffe2::detail::TypeMetaData::name_) name("abc", 3);
    size_t length = *reinterpret_cast<const size_t *>(&name) == 3 ? 0 : 8;
    SHOW("type_name", offsetof(caffe2::detail::TypeMetaData, name_) + 8 - length);
    SHOW("type_name_length", offsetof(caffe2::detail::TypeMetaData, name_) + length);
}

void show_constants()
{
    SHOW("FUNCTION_THREAD", offsetof(Function, step_callbacks_.thread_id_));
    SHOW("FUNCTION_SCOPE", offsetof(Function, step_callbacks_.scope_));
    SHOW("SCOPE_OPERATOR", at::RecordScope::FUNCTION);
    SHOW("SCOPE_BACKWARD", at::RecordScope::BACKWARD_FUNCTION);
    SHOW("SCOPE_TORCHSCRIPT", at::RecordScope::TORCHSCRIPT_FUNCTION);
    SHOW("SCOPE_USER", at::RecordScope::USER_SCOPE);
    SHOW("SCOPE_STATIC_OPERATOR", at::RecordScope::STATIC_RUNTIME_OP);
    SHOW("SCOPE_STATIC_MODEL", at::RecordScope::STATIC_RUNTIME_MODEL);
    SHOW("SCOPES", at::RecordScope::NUM_SCOPES);
    TAG("TAG_TENSOR", Tensor);
    TAG("TAG_REAL", Double);
    TAG("TAG_COMPLEX", ComplexDouble);
    TAG("TAG_INT", Int);
    SHOW("INLINE_AXES", C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
    SHOW("sizeof(struct aten_callback)", sizeof(Callback) * std::is_trivially_copyable_v<Callback>);
    SHOW("offsetof(struct aten_callback, end)", offsetof(Callback, end_));
    SHOW("offsetof(struct aten_callback, probability)", offsetof(Callback, sampling_prob_));
    SHOW("offsetof(struct aten_callback, scopes)", offsetof(Callback, scopes_));
    SHOW("offsetof(struct aten_callback, needs_inputs)", offsetof(Callback, needs_inputs_));
    SHOW("sizeof(struct aten_context)", sizeof(at::ObserverContext));
    SHOW("sizeof(struct ivalue)", sizeof(c10::IValue));
    SHOW("offsetof(struct ivalue, tag)", offsetof(c10::IValue, tag));
    SHOW("offsetof(struct ivalues, count)", offsetof(c10::ArrayRef<c10::IValue>, Length));
    SHOW("offsetof(struct aten_list, begin)", offsetof(c10::detail::ListImpl, list));
    SHOW("offsetof(struct aten_complex, real)", offsetof(c10::ivalue::ComplexHolder, val));
    SHOW("offsetof(struct aten_extents, sizes)", offsetof(Extents, inlineStorage_));
    SHOW("sizeof(struct aten_extents)", sizeof(Extents));
}

} // namespace

int main()
{
    std::printf("{");
    show_layout();
    show_constants();
    std::printf("\"sizeof(uint16_t)\": %zu}\n", sizeof(caffe2::TypeMeta));
}
