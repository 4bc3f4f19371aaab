#include "client/fetch_stacks.h"

#include <stdlib.h>

#include "children/inquiry.h"

/* A node's port that does not know the operation refuses it in the same way. */
static int explain_refusal(const struct answer *answer, struct error *error)
{
    if (strcmp(answer->reason, "protocol") == 0)
        return error_set(error, -EPROTO,
                         "its sidetrace is too old to show stacks; upgrade it where the job runs, "
                         "and restart the job");
    return error_set(error, -EIO, "%.700s", answer->message);
}

/* The ranks work at the same time, so they share the deadline for their first lines. */
static int receive_dump(struct line_stream *stream, struct rank_stacks *stacks, int64_t deadline_ns)
{
    struct answer answer;
    while (client_receive(stream, &answer, deadline_ns, &stacks->error) == 0) {
        if (answer.type == ANSWER_OK && stacks->dump.processes.count > 0)
            return 0;
        if (answer.type == ANSWER_ERROR)
            return explain_refusal(&answer, &stacks->error);
        if (stack_dump_decode(&stacks->dump, answer.line, &stacks->error) != 0)
            break;
        deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    }
    return stacks->error.code;
}

struct rank_stacks *fetch_stacks(process_list *ranks)
{
    struct rank_stacks *stacks = calloc(ranks->count + 1, sizeof *stacks);
    for (size_t at = 0; stacks && at < ranks->count; at++) {
        struct found_process *rank = &ranks->items[at];
        stacks[at] = (struct rank_stacks){rank, .error = rank->error};
        if (rank->error.code == 0)
            client_send(&rank->stream, &(struct command){.operation = OP_STACKS},
                        &stacks[at].error);
    }
    int64_t deadline_ns = monotonic_ns() + REPLY_TIMEOUT_NS + ANSWER_TIMEOUT_NS;
    for (size_t at = 0; stacks && at < ranks->count; at++) {
        struct line_stream *stream = &ranks->items[at].stream;
        if (stacks[at].error.code == 0 && receive_dump(stream, &stacks[at], deadline_ns) != 0) {
            stack_dump_free(&stacks[at].dump);
            client_close(stream);
        }
    }
    return stacks;
}

void rank_stacks_free(struct rank_stacks *stacks, size_t count)
{
    for (size_t at = 0; stacks && at < count; at++)
        stack_dump_free(&stacks[at].dump);
    free(stacks);
}
