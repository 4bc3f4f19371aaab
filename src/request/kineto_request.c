/* Turns the settings of Kineto's configuration text into a request. */
#include <inttypes.h>
#include <stdio.h>

#include "request/fields.h"
#include "request/kineto_config.h"

#define DEFAULT_DURATION_NS (500 * MILLISECOND)

struct translation {
    struct config *config;
    struct setting *settings;
    struct sidetrace_request *request;
    struct error *error; /* the first */
};

static void set_field(struct translation *to, enum setting_name name, const char *field,
                      const char *value)
{
    struct setting *setting = &to->settings[name];
    struct error cause = {0};
    setting->is_settled = true;
    if (request_set(to->request, field, value, &cause) != 0 && to->error->code == 0)
        error_set(to->error, cause.code, "line %zu: %s: %.600s", setting->line, setting->key,
                  cause.text);
}

static void set_number(struct translation *to, enum setting_name name, const char *field)
{
    const struct setting *setting = &to->settings[name];
    char number[32];
    if (!setting->key)
        return;
    snprintf(number, sizeof number, "%" PRId64 "%s", setting->value, setting->unit);
    set_field(to, name, field, number);
}

static void override(struct translation *to, enum setting_name first, enum setting_name last)
{
    for (enum setting_name name = first; name <= last; name++)
        to->settings[name].is_settled = true;
}

static bool names_a_step(const struct setting *settings)
{
    return settings[SETTING_START_ITERATION].key || settings[SETTING_ROUNDUP].value > 0;
}

static void choose_length(struct translation *to)
{
    const struct setting *settings = to->settings;
    bool has_duration = settings[SETTING_DURATION].key != NULL;
    if (to->request->steps != 0 || to->request->duration_ns != 0)
        override(to, SETTING_ITERATIONS, SETTING_DURATION);
    else if (settings[SETTING_ITERATIONS].value > 0 && (names_a_step(settings) || !has_duration))
        set_number(to, SETTING_ITERATIONS, "steps");
    else if (has_duration)
        set_number(to, SETTING_DURATION, "duration");
    else
        to->request->duration_ns = DEFAULT_DURATION_NS;
}

static void choose_start(struct translation *to, bool by_iterations)
{
    const struct sidetrace_request *request = to->request;
    if (request->start_step != SIDETRACE_UNSET || request->align != 0 ||
        request->start_at_ns != 0 || request->delay_ns != 0) {
        override(to, SETTING_START_ITERATION, SETTING_START_TIME);
    } else if (!by_iterations) {
        if (to->settings[SETTING_START_TIME].value > 0)
            set_number(to, SETTING_START_TIME, "start_at");
    } else if (to->settings[SETTING_START_ITERATION].value > 0) {
        /* The round-up is checked now, and kept for config_catch_up. */
        if (to->settings[SETTING_ROUNDUP].value > 0)
            set_number(to, SETTING_ROUNDUP, "align");
        to->request->align = 0;
        set_number(to, SETTING_START_ITERATION, "start_step");
    } else if (to->settings[SETTING_ROUNDUP].value > 0) {
        set_number(to, SETTING_ROUNDUP, "align");
    }
}

static void choose_warmup(struct translation *to, bool by_iterations)
{
    if (to->request->warmup_steps != 0 || to->request->warmup_ns != 0) {
        override(to, SETTING_WARMUP_ITERATIONS, SETTING_WARMUP);
        return;
    }
    if (to->request->steps != 0)
        set_number(to, SETTING_WARMUP_ITERATIONS, "warmup_steps");
    if (!by_iterations)
        set_number(to, SETTING_WARMUP, "warmup");
}

static void choose_details(struct translation *to)
{
    static const char *const fields[] = {[SETTING_SHAPES] = "shapes",
                                         [SETTING_STACKS] = "stacks",
                                         [SETTING_MEMORY] = "memory",
                                         [SETTING_FLOPS] = "flops"};
    for (enum setting_name name = SETTING_SHAPES; name <= SETTING_FLOPS; name++)
        if (to->settings[name].value)
            set_field(to, name, fields[name], "true");
}

static void choose_rest(struct translation *to)
{
    struct sidetrace_request *request = to->request;
    if (request->buffer_size == 0)
        set_number(to, SETTING_BUFFER_SIZE, "buffer_size");
    if (request->activities == 0)
        request->activities = (uint64_t)to->settings[SETTING_ACTIVITIES].value;
    if (!request->output && to->config->log_file[0])
        set_field(to, SETTING_LOG_FILE, "output", to->config->log_file);
    override(to, SETTING_BUFFER_SIZE, SETTING_BUFFER_SIZE);
    override(to, SETTING_ACTIVITIES, SETTING_LOG_FILE);
}

/* Kineto overlooks a "false" in a text that plainly asks for a trace. */
static void check_enabled(struct translation *to)
{
    const struct setting *settings = to->settings;
    struct setting *enabled = &to->settings[SETTING_ENABLED];
    enabled->is_settled = true;
    if (!enabled->key || enabled->value)
        return;
    if (settings[SETTING_DURATION].key || settings[SETTING_ITERATIONS].key ||
        settings[SETTING_LOG_FILE].key)
        config_name_idle(to->config, enabled->key);
    else
        error_set(to->error, -EINVAL, "line %zu: %s is false, so there is nothing to capture",
                  enabled->line, enabled->key);
}

int config_apply(struct config *config, struct sidetrace_request *request, bool is_from_dynolog,
                 struct error *error)
{
    struct sidetrace_request filled = *request;
    struct translation to = {config, config->settings, &filled, error};
    check_enabled(&to);
    choose_length(&to);
    bool by_iterations = filled.steps != 0 && names_a_step(config->settings);
    choose_start(&to, by_iterations);
    choose_warmup(&to, by_iterations);
    choose_details(&to);
    choose_rest(&to);
    config->settings[SETTING_TRACE_ID].is_settled = is_from_dynolog;
    for (const struct setting *each = to.settings; each < to.settings + SETTINGS; each++)
        if (!each->is_settled && each->value != 0)
            config_name_idle(config, each->key);
    config->chose_start_step = filled.start_step != request->start_step;
    if (error->code == 0)
        *request = filled;
    return error->code;
}

void config_catch_up(const struct config *config, struct sidetrace_request *request, int64_t step)
{
    if (!config->chose_start_step || request->start_step == SIDETRACE_UNSET ||
        step < request->start_step - request->warmup_steps)
        return;
    request->start_step = SIDETRACE_UNSET;
    request->align = config->settings[SETTING_ROUNDUP].value;
}
