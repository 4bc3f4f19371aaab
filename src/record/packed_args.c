#include "record/packed_args.h"

#include <stdlib.h>

#include "record/names.h"

static size_t string_length(const struct sidetrace_arg *arg)
{
    return arg_is_text(arg->type) && arg->value.text ? arg->length : 0;
}

int sidetrace_pack_args(const struct sidetrace_arg *args, size_t count,
                        sidetrace_packed_args **packed)
{
    KEEP_ERRNO();
    if (!packed)
        return -EINVAL;
    *packed = NULL;
    if (count > RECORD_MAX_ARGS - RECORD_MAX_FIELDS || (count > 0 && !args))
        return -EINVAL;
    size_t slot_count = count;
    for (size_t at = 0; at < count; at++) {
        if (args[at].key == 0 || (unsigned)args[at].type > ARG_LAST_TYPE ||
            string_length(&args[at]) > NAME_MAX_LENGTH)
            return -EINVAL;
        slot_count += slots_for_bytes(string_length(&args[at]));
    }
    sidetrace_packed_args *made =
        calloc(1, sizeof *made + slot_count * sizeof(struct slot) + count * sizeof *args);
    if (!made)
        return -ENOMEM;
    made->count = count;
    made->args = (struct sidetrace_arg *)(made->slots + slot_count);
    made->slot_count = slot_count;
    struct slot *slot = made->slots;
    for (size_t at = 0; at < count; at++, slot++) {
        struct sidetrace_arg *arg = &made->args[at];
        *arg = args[at];
        *slot = slot_of_arg(arg);
        if (!arg_is_text(arg->type))
            continue;
        slot->value = arg->length = string_length(arg);
        if (arg->length > 0)
            arg->value.text = memcpy(slot + 1, arg->value.text, arg->length);
        else
            arg->value.text = "";
        slot += slots_for_bytes(arg->length);
    }
    *packed = made;
    return 0;
}

void sidetrace_packed_args_release(sidetrace_packed_args *packed)
{
    KEEP_ERRNO();
    free(packed);
}
