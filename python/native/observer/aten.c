/* Finds PyTorch's functions and its layout. Until a layout has passed, memory is read only in a way
 * that cannot fault. */
#include "aten.h"

#include <dlfcn.h>

#include "base/safe_read.h"

struct aten aten;

enum { TENSOR, REAL, INTEGER, BOOLEAN, LIST, COMPLEX, PROBE_INPUTS };

static uint64_t probing_thread;
static enum { NOT_CALLED, NO_MATCH, MATCHED } probe_result;

static bool copy_from(void *to, size_t size, const void *object, size_t offset)
{
    return safe_read(to, (uintptr_t)object + offset, size) == size;
}

static bool holds(const void *object, size_t offset, const void *expected, size_t size)
{
    char found[sizeof(struct aten_extents)];
    return copy_from(found, size, object, offset) && memcmp(found, expected, size) == 0;
}

#define HOLDS(type, object, offset, ...) \
    holds(object, offset, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static bool type_matches(const struct aten_layout *layout, uint16_t type)
{
    static const char expected[] = "short int";
    const char *name;
    size_t entry = (size_t)type * TYPE_SIZE, length;
    return copy_from((void *)&name, sizeof name, aten.types, entry + layout->type_name) &&
           copy_from(&length, sizeof length, aten.types, entry + layout->type_name_length) &&
           length >= strlen("short") && length < sizeof expected &&
           holds(name, 0, expected, length);
}

static bool tensor_matches(const struct aten_layout *layout, const struct aten_tensor *tensor)
{
    size_t strides = layout->extents + offsetof(struct aten_extents, sizes[INLINE_AXES]);
    uint64_t keys;
    uint16_t type;
    uint8_t flags;
    return HOLDS(int64_t, tensor, layout->extents, 2, 2, 3) &&
           HOLDS(int64_t, tensor, strides, 1, 2) &&
           copy_from(&keys, sizeof keys, tensor, layout->keys) && keys != 0 &&
           !(keys & (NESTED_KEYS | UNSTRIDED_KEYS)) &&
           copy_from(&flags, sizeof flags, tensor, layout->symbolic_bit / 8) &&
           !(flags >> layout->symbolic_bit % 8 & 1) &&
           copy_from(&type, sizeof type, tensor, layout->type) && type_matches(layout, type);
}

static bool list_matches(const struct aten_list *address, const struct aten_tensor *tensor)
{
    struct aten_list list;
    struct ivalue item;
    return copy_from(&list, sizeof list, address, 0) &&
           (uintptr_t)list.end - (uintptr_t)list.begin == sizeof item &&
           copy_from(&item, sizeof item, list.begin, 0) && item.tag == TAG_TENSOR &&
           item.tensor == tensor;
}

static bool inputs_match(const struct aten_layout *layout, const struct aten_function *function)
{
    struct ivalues inputs;
    struct ivalue items[PROBE_INPUTS];
    if (!copy_from(&inputs, sizeof inputs, function, layout->inputs) ||
        inputs.count != PROBE_INPUTS || !copy_from(items, sizeof items, inputs.items, 0))
        return false;
    const uint32_t tags[] = {TAG_TENSOR,       TAG_REAL,         TAG_INT,
                             layout->bool_tag, layout->list_tag, TAG_COMPLEX};
    for (size_t at = 0; at < PROBE_INPUTS; at++)
        if (items[at].tag != tags[at])
            return false;
    return items[REAL].real == 2.5 && items[INTEGER].integer == 7 && items[BOOLEAN].boolean &&
           HOLDS(double, items[COMPLEX].complex_number, offsetof(struct aten_complex, real), 1,
                 2) &&
           list_matches(items[LIST].list, items[TENSOR].tensor) &&
           tensor_matches(layout, items[TENSOR].tensor);
}

static bool matches(const struct aten_layout *layout, const struct aten_function *function)
{
    return HOLDS(uint64_t, function, FUNCTION_THREAD, probing_thread) &&
           HOLDS(uint8_t, function, FUNCTION_SCOPE, SCOPE_USER) &&
           HOLDS(int64_t, function, layout->sequence, -1) &&
           HOLDS(uint64_t, function, layout->forward_thread, 0) &&
           HOLDS(int64_t, function, layout->debug_handle, -1) && inputs_match(layout, function);
}

static struct aten_context *examine(const struct aten_function *function)
{
    if (strcmp(aten.name(function), PROBE_NAME) != 0)
        return NULL;
    probe_result = NO_MATCH;
    for (unsigned number = 0; number < ATEN_LAYOUTS && probe_result != MATCHED; number++) {
        aten.layout = aten_layout_at(number);
        if (matches(&aten.layout, function))
            probe_result = MATCHED;
    }
    return NULL;
}

ATEN_BEGIN_CALLBACK(examine_probe, examine);

const char *aten_attach(const char *library, aten_probe *probe, void *context)
{
    uint64_t (*add_to_thread)(union aten_padded_callback);
    uint64_t (*current_thread)(void);
    const char *(*types)(void);
    const struct {
        void *address;
        const char *name;
    } symbols[] = {
        {(void *)&aten.name, "_ZNK2at14RecordFunction4nameEv"},
        {(void *)&aten.is_async, "_ZNK2at14RecordFunction7isAsyncEv"},
        {(void *)&aten.is_tensor_list, "_ZNK3c106IValue12isTensorListEv"},
        {(void *)&aten.add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"},
        {(void *)&aten.remove_callback, "_ZN2at14removeCallbackEm"},
        {(void *)&aten.undefined_tensor, "_ZN3c1019UndefinedTensorImpl10_singletonE"},
        {(void *)&add_to_thread, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE"},
        {(void *)&current_thread, "_ZN2at14RecordFunction15currentThreadIdEv"},
        {(void *)&types, "_ZN6caffe28TypeMeta13typeMetaDatasEv"},
    };
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return "its library is not loaded";
    for (size_t at = 0; at < COUNT_OF(symbols); at++) {
        void *found = dlsym(handle, symbols[at].name);
        if (!found)
            return "it lacks a function that is needed";
        memcpy(symbols[at].address, (void *)&found, sizeof found);
    }
    aten.types = types();
    probing_thread = current_thread();
    union aten_padded_callback padded = {.room = {0}};
    padded.callback.begin = (void (*)(void))examine_probe;
    padded.callback.probability = 1;
    padded.callback.scopes[SCOPE_USER] = padded.callback.needs_inputs = true;
    uint64_t callback = add_to_thread(padded);
    probe(context);
    aten.remove_callback(callback);
    return probe_result == MATCHED    ? NULL
           : probe_result == NO_MATCH ? "its objects have a layout that is not known"
                                      : "it did not call the observer";
}
