#include "server/session.h"

#include "base/files.h"
#include "capture/window.h"
#include "dispatch/dispatch.h"
#include "flight/recorder.h"
#include "flight/segments.h"
#include "server/own_vitals.h"

static void answer_plainly(struct session *session, const char *reason, const char *message)
{
    struct answer answer = {.type = reason ? ANSWER_ERROR : ANSWER_OK};
    COPY_STRING(answer.reason, reason ? reason : "");
    COPY_STRING(answer.message, reason ? message : "");
    answer_encode(&session->stream.outgoing, &answer);
}

void session_refuse(struct session *session, const char *reason, const char *message)
{
    answer_plainly(session, reason, message);
    if (own_fd_is_intact(session->socket))
        line_stream_send(&session->stream);
}

static void read_command_line(char *command, size_t size)
{
    size_t length;
    read_small_file("/proc/self/cmdline", command, size, &length);
    for (size_t at = 0; at + 1 < length; at++)
        if (command[at] == '\0')
            command[at] = ' ';
    /* A title, such as Ray's, is padded to the length of the line that it replaced. */
    for (length = strlen(command); length > 0 && command[length - 1] == ' '; length--)
        command[length - 1] = '\0';
}

static void answer_status(struct session *session)
{
    struct answer answer = {.type = ANSWER_STATUS};
    struct job_status *status = &answer.status;
    struct step_status steps = window_step_status();
    status->process = process_identify();
    COPY_STRING(status->job, role_job());
    status->has_role = true;
    status->role = role_of(role_facts());
    status->position = steps.position;
    read_command_line(status->command, sizeof status->command);
    status->step = steps.moment.has_stepped ? steps.moment.step : SIDETRACE_UNSET;
    status->step_ns = steps.moment.step_ns;
    status->vitals = own_vitals();
    COPY_STRING(status->step_source, steps.source);
    activities_format(steps.silenced, status->paused, sizeof status->paused);
    status->has_flight = segments_find_places(&status->threads);
    status->has_capture = captures_latest(&status->capture);
    answer_encode(&session->stream.outgoing, &answer);
}

static void begin_stacks(struct session *session, bool skips_workers)
{
    session->stacks = stacks_task_start(skips_workers);
    if (!session->stacks)
        answer_plainly(session, "resources", "too many clients are asking for its stacks");
}

/* False if they are not there yet. */
static bool answer_stacks(struct session *session)
{
    const struct buffer *lines = stacks_task_result(session->stacks);
    if (!lines)
        return false;
    if (!lines->failed)
        buffer_add(&session->stream.outgoing, lines->bytes, lines->length);
    answer_plainly(session, lines->failed ? "resources" : NULL, "it has no memory for its stacks");
    stacks_task_release(session->stacks);
    session->stacks = NULL;
    return true;
}

static void let_go_of_capture(struct session *session)
{
    if (!session->capture)
        return;
    capture_commit(session->capture, (struct agreed_start){.step = SIDETRACE_UNSET});
    capture_end_client_conversion(session->capture, NULL);
    sidetrace_capture_release(session->capture);
    session->capture = NULL;
}

static void send_progress(struct session *session, bool only_if_changed)
{
    struct answer answer = {.type = ANSWER_PROGRESS};
    capture_read_progress(session->capture, &answer.progress);
    if (only_if_changed && answer.progress.revision == session->sent_revision)
        return;
    session->sent_revision = answer.progress.revision;
    answer_encode(&session->stream.outgoing, &answer);
    if (answer.progress.is_finished) {
        sidetrace_capture_release(session->capture);
        session->capture = NULL;
    }
}

static void begin_capture(struct session *session, const struct command *command)
{
    struct error error = {0};
    struct capture_options options = {.clock = command->clock,
                                      .hold = command->hold,

                                      .add_rank = command->add_rank,
                                      .yields = command->yields,
                                      .client_converts = !command->detach,
                                      .wants_version_1 =
                                          !command->detach && command->journal_version < 2};
    session->has_asked = true;
    struct snapshot_reason reason = {.until_step = command->reason.until_step,
                                     .is_by_index = command->reason.is_by_index};
    if (dispatch_request(&command->request, options, &reason, &session->capture, &error) == 0)
        send_progress(session, false);
    else
        answer_plainly(session, error.code == -EINVAL ? "invalid" : "resources", error.text);
}

/* On a connection that has asked for a capture, these mean that capture, and progress is the
 * answer. */
static void steer_own_capture(struct session *session, const struct command *command)
{
    if (command->operation == OP_STOP)
        sidetrace_capture_stop(session->capture);
    else if (command->operation == OP_CANCEL)
        sidetrace_capture_cancel(session->capture);
    else if (command->operation == OP_WRITTEN)
        capture_end_client_conversion(session->capture, &command->report);
    else if (command->operation == OP_COMMIT)
        capture_commit(session->capture, (struct agreed_start){command->request.start_step,
                                                               command->reason.is_by_index,
                                                               command->request.start_at_ns,
                                                               command->is_out_of_step});
    else if (command->operation == OP_PROGRESS)
        send_progress(session, false);
    else
        answer_plainly(session, "protocol", "this connection already has a capture");
}

static bool toggle(const struct command *command)
{
    if (!window_step_status().has_window)
        return false;
    sidetrace_toggle(command->activities, command->on);
    return true;
}

static void obey(struct session *session, const struct command *command)
{
    enum operation operation = command->operation;
    if (operation == OP_STATUS) {
        answer_status(session);
    } else if (operation == OP_STACKS) {
        begin_stacks(session, command->skips_workers);
    } else if (operation >= OP_HELLO) {
        answer_plainly(session, "protocol", "that operation is for a node's TCP port");
    } else if (session->has_asked) {
        if (session->capture)
            steer_own_capture(session, command);
    } else if (operation == OP_TRIGGER) {
        flight_hear(&(struct trigger){command->reason, .last_steps = command->request.last_steps});
        answer_plainly(session, NULL, NULL);
    } else if (operation == OP_CAPTURE) {
        begin_capture(session, command);
    } else {
        bool is_done = operation == OP_TOGGLE ? toggle(command)
                                              : (operation == OP_STOP || operation == OP_CANCEL) &&
                                                    captures_end_current(operation == OP_CANCEL);
        answer_plainly(session, is_done ? NULL : "no_capture", "no capture is under way");
    }
}

bool session_serve(struct session *session, bool is_readable)
{
    struct line_stream *stream = &session->stream;
    if (!own_fd_is_intact(session->socket))
        return false;
    int received = is_readable ? line_stream_receive(stream) : 0;
    if (received == -EMSGSIZE) {
        session_refuse(session, "too_large", "a message may be at most 256 KiB");
        return false;
    }
    /* Nothing more is done for a client that has not taken its answers, which bounds its memory. */
    struct text line;
    while (line_stream_send(stream) == 0) {
        if (stream->outgoing.length > 0)
            return received == 0;
        if (session->stacks) {
            if (answer_stacks(session))
                continue;
            return received == 0;
        }
        if (!line_stream_next_line(stream, &line)) {
            if (session->capture && received == 0)
                send_progress(session, true);
            return line_stream_send(stream) == 0 && received == 0;
        }
        struct command command;
        struct error error = {0};
        if (command_decode(line, &command, &error) == 0)
            obey(session, &command);
        else
            answer_plainly(session, error.code == -EINVAL ? "invalid" : "protocol", error.text);
    }
    return false;
}

void session_end(struct session *session)
{
    let_go_of_capture(session);
    stacks_task_release(session->stacks);
    own_fd_close(&session->socket);
    line_stream_free(&session->stream);
}
