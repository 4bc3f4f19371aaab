/* Puts into words what ended a pass, or what it got past. */
#include <inttypes.h>

#include "model/outcome.h"
#include "readers/json_reader_pass.h"
#include "writers/format.h"

static const struct json_input_status *status_of(const struct json_pass *pass)
{
    return &pass->pieces.current->status;
}

static int64_t offset_in_text(const struct json_pass *pass, int64_t parsed)
{
    return parsed + (int64_t)status_of(pass)->mark_length;
}

static void add_count(struct buffer *out, int64_t count, const char *what)
{
    if (count > 0)
        buffer_printf(out, "; %s: %" PRId64, what, count);
}

static void add_warnings(struct buffer *out, const struct json_pass *pass)
{
    static const char *const damages[] = {
        [JSON_RAW_CONTROL] = "raw control characters in strings",
        [JSON_BAD_UTF8] = "invalid UTF-8",
        [JSON_NOT_FINITE] = "bare nan or inf",
    };
    const struct json *json = &pass->json;
    if (json->is_cut || status_of(pass)->is_inside_member)
        buffer_printf(out, "; the file is cut short at byte %" PRId64 ", and was read up to there",
                      status_of(pass)->position);
    for (size_t kind = 0; kind < COUNT_OF(damages); kind++)
        if (json->has_damage[kind])
            buffer_printf(out, "; %s, first at byte %" PRId64, damages[kind],
                          offset_in_text(pass, json->damage_offsets[kind]));
    add_count(out, pass->pairs.unended, "begin events with no end, kept as unfinished");
    add_count(out, pass->pairs.unmatched_ends, "end events with no begin, left out");
    add_count(out, pass->pairs.disordered, "end events out of time order, perhaps mismatched");
    add_count(out, pass->untimed, "events with no time, left out");
    add_count(out, pass->foreign, "events of unsupported phases, left out");
}

int json_pass_explain(struct json_pass *pass, const char *path, struct error *error)
{
    const struct json *json = &pass->json;
    const struct json_input_status *input = status_of(pass);
    if (pass->consumer_error || input->error)
        return error_system(error, pass->consumer_error ? pass->consumer_error : input->error,
                            "cannot read %s", path);
    if (input->damage)
        return error_set(error, -EBADMSG, "%s: byte %" PRId64 ": %s", path, input->damage_position,
                         input->damage);
    if (!pass->has_events && format_of(path) == FORMAT_PERFETTO)
        return error_set(error, -EBADMSG,
                         "%s is not in the form that sidetrace writes; convert it with Perfetto's "
                         "'traceconv json'",
                         path);
    if (json->error && !(json->is_cut && pass->has_events))
        return error_set(error, -EBADMSG, "%s%s: byte %" PRId64 "%s: %s", path,
                         pass->has_events ? "" : " is neither a journal nor a JSON trace",
                         offset_in_text(pass, json->error_offset),
                         input->is_gzip ? " of the unpacked text" : "", json->error);
    if (!pass->has_events)
        return error_set(error, -EBADMSG, "%s is JSON, but not a trace: it has no traceEvents",
                         path);

    struct buffer warnings = {0};
    add_warnings(&warnings, pass);
    if (warnings.length > 0 && buffer_string(&warnings))
        COPY_STRING(pass->info.warning, warnings.bytes + strlen("; "));
    buffer_free(&warnings);
    /* Or a conversion would give a whole file that claims a whole capture. */
    if ((json->is_cut || (input->is_pftrace && input->is_inside_member)) &&
        pass->info.report.outcome == SIDETRACE_OUTCOME_COMPLETE)
        report_settle_as(&pass->info.report, REASON_CUT_FILE, SIDETRACE_STAGE_WRITE, "");
    return 0;
}
