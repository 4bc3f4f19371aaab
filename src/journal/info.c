#include "journal/info.h"

#include "base/json_emit.h"
#include "model/report.h"

void info_encode(struct buffer *out, const struct trace_info *info)
{
    struct json_emitter json = json_spaced(out, json_add_bytes);
    json_emit_object(&json, NULL);
    json_emit_string(&json, "process", info->process.name);
    json_emit_string(&json, "backend", info->process.backend);
    json_emit_integer(&json, "world_size", info->process.world_size);
    if (job_facts_are_known(&info->job))
        job_facts_emit(&json, JOB_KEY, &info->job);
    report_emit_json(&json, "report", &info->report);
    json_end_object(&json);
}

int info_decode(struct text text, struct trace_info *info)
{
    struct trace_info read = {0};
    struct json json;
    json_open_text(&json, text);
    for (json_enter_object(&json); json_next_key(&json);) {
        if (json_key_is(&json, "process"))
            JSON_COPY_STRING(&json, read.process.name);
        else if (json_key_is(&json, "backend"))
            JSON_COPY_STRING(&json, read.process.backend);
        else if (json_key_is(&json, "world_size"))
            read.process.world_size = json_integer(&json);
        else if (json_key_is(&json, JOB_KEY))
            job_facts_read(&json, &read.job);
        else if (json_key_is(&json, "report"))
            report_read_json(&json, &read.report);
        else
            json_skip(&json);
    }
    int err = json_close(&json);
    if (err == 0 && read.report.size == 0)
        err = -EBADMSG;
    if (err == 0)
        *info = read;
    return err;
}
