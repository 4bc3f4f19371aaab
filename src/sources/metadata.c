/* Records the keys that a program adds to its trace. */
#include "model/metadata.h"

#include "record/recorder.h"

int sidetrace_add_metadata(const char *key, const char *json)
{
    KEEP_ERRNO();
    if (!key || !json)
        return -EINVAL;
    int err = metadata_check(text_of(key), text_of(json));
    if (err)
        return err;
    struct sidetrace_arg value = {
        sidetrace_intern("value"), SIDETRACE_ARG_JSON, {.text = json}, strlen(json)};
    recorder_add(
        &(struct record_draft){
            .kind = RECORD_METADATA, .name = text_of(key), .args = &value, .arg_count = 1},
        0);
    return 0;
}
