#include "journal/version_1.h"

static void make_instant(struct slot *head, uint8_t activity)
{
    head->kind = RECORD_INSTANT;
    head->activity = activity;
}

const struct slot *version_1_record(struct buffer *scratch, const struct slot *head)
{
    scratch->length = 0;
    buffer_add(scratch, head, (1 + (size_t)head->following) * sizeof *head);
    if (scratch->failed)
        return NULL;
    struct slot *copy = (struct slot *)scratch->bytes;
    struct slot *fields = copy + (slot_first_arg(head) - head);
    switch (head->kind) {
    case RECORD_WORK:
        copy->kind = V1_WORK;
        break;
    case RECORD_TIMED:
        copy->kind = V1_TIMED;
        break;
    case RECORD_STEP:
        copy->kind = V1_STEP;
        fields[STEP_INDEX].id = sidetrace_intern(STEP_INDEX_KEY); /* an argument like any other */
        break;
    case RECORD_METADATA:
        make_instant(copy, V1_ACTIVITY_METADATA);
        break;
    case RECORD_DEVICE:
        make_instant(copy, V1_ACTIVITY_DEVICE);
        fields[DEVICE_INDEX].id = sidetrace_intern("id");
        break;
    case RECORD_LAUNCH:
        make_instant(copy, V1_ACTIVITY_LAUNCH);
        fields[LAUNCH_CORRELATION].id = sidetrace_intern(LAUNCH_FLOW);
        fields[LAUNCH_CORRELATION].kind = SIDETRACE_ARG_FLOW_FROM;
        break;
    default:
        return NULL;
    }
    return copy;
}
