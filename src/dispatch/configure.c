/* Fills in a caller's request from Kineto's configuration text, as of this process's step. */
#include "capture/window.h"
#include "record/names.h"
#include "request/fields.h"
#include "request/kineto_config.h"
#include "runtime/callbacks.h"

static int configure(struct sidetrace_request *request, const char *text, struct error *error)
{
    struct config config;
    struct sidetrace_request filled = *request;
    if (config_parse(&config, text_of(text), error) != 0 ||
        config_apply(&config, &filled, false, error) != 0)
        return error->code;
    config_catch_up(&config, &filled, window_step_status().moment.step);
    if (filled.output == config.log_file) {
        /* As a name, with its NUL, the path lasts for as long as any request can. */
        sidetrace_name path = sidetrace_intern_bytes(config.log_file, strlen(config.log_file) + 1);
        if (path == 0)
            return error_system(error, -ENOMEM, "cannot keep ACTIVITIES_LOG_FILE");
        filled.output = names_text(path).bytes;
    }
    if (config.idle[0])
        notify_log(SIDETRACE_LOG_WARNING, "config: %s", config.idle);
    *request = filled;
    return 0;
}

int sidetrace_request_configure(struct sidetrace_request *request, const char *text, char *message,
                                size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    struct sidetrace_request whole;
    if (!text)
        error_set(&error, -EINVAL, "the text is NULL");
    else if (fields_import(&request_table, &whole, request, &error) == 0 &&
             configure(&whole, text, &error) == 0)
        fields_export(&request_table, request, &whole, &error);
    return error_export(&error, message, message_size);
}
