/* Any key may follow the events, and those are in no order. So what a consumer must know before the
 * first event comes from a survey: an earlier pass that reads no arguments and sends nothing. */
#include "readers/json_reader.h"

#include <stdio.h>
#include <unistd.h>

#include "model/report.h"
#include "readers/json_reader_pass.h"

#define SURVEY_SHARE 0.25 /* of the work, roughly, when a trace is written */

static const char *const no_args[] = {NULL};

/* Shows a pass's progress as a part of the whole. */
struct stage {
    struct event_consumer consumer; /* first, so that the consumer is the stage */
    struct event_consumer *target;
    double from, share;
};

static int pass_event(struct event_consumer *consumer, const struct trace_event *event)
{
    struct event_consumer *target = ((struct stage *)consumer)->target;
    return target->event(target, event);
}

static int pass_progress(struct event_consumer *consumer, double fraction)
{
    const struct stage *stage = (struct stage *)consumer;
    struct event_consumer *target = stage->target;
    return target->progress ? target->progress(target, stage->from + stage->share * fraction) : 0;
}

static int64_t find_base(const struct json_pass *pass)
{
    struct event_consumer consumer = {
        .event = ignore_event, .wanted_args = no_args, .max_threads = pass->consumer->max_threads};
    struct json_pass *survey = json_pass_new(&consumer, pass->options);
    if (survey)
        json_pass_run(survey, pass->pieces.input.fd);
    int64_t base_ns = survey ? survey->base_ns : 0;
    json_pass_free(survey);
    return base_ns;
}

static int run(struct json_pass *pass, int fd, const char *path, struct error *error)
{
    json_pass_run(pass, fd);
    return json_pass_explain(pass, path, error);
}

static int consumer_error(int err, const char *path, struct error *error)
{
    return err ? error_system(error, err, "cannot read %s", path) : 0;
}

static int read_once(const struct json_read_options *options, int fd, const char *path,
                     struct event_consumer *consumer, struct trace_info *info, struct error *error)
{
    struct json_pass *pass = json_pass_new(consumer, options);
    if (!pass)
        return consumer_error(-ENOMEM, path, error);
    pass->find_base = lseek(fd, 0, SEEK_CUR) >= 0 ? find_base : NULL;
    int err = run(pass, fd, path, error);
    *info = pass->info;
    if (err == 0)
        err = consumer_error(json_processes_send(&pass->processes, info, consumer), path, error);
    json_pass_free(pass);
    return err;
}

static int read_twice(const struct json_read_options *options, int fd, const char *path,
                      struct event_consumer *consumer, struct trace_info *info, struct error *error)
{
    struct stage first = {
        {.event = ignore_event, .progress = pass_progress, .wanted_args = no_args},
        consumer,
        0,
        SURVEY_SHARE};
    struct stage second = {
        {.event = pass_event, .progress = pass_progress, .wanted_args = consumer->wanted_args},
        consumer,
        SURVEY_SHARE,
        1 - SURVEY_SHARE};
    first.consumer.max_threads = second.consumer.max_threads = consumer->max_threads;
    struct json_pass *survey = json_pass_new(&first.consumer, options);
    struct json_pass *pass = json_pass_new(&second.consumer, options);
    int err = -ENOMEM;
    if (!survey || !pass) {
        consumer_error(err, path, error);
    } else if ((err = run(survey, fd, path, error)) == 0) {
        *info = survey->info;
        pass->base_ns = survey->base_ns;
        err = consumer->begin(consumer, info);
        if (err == 0)
            err = json_processes_send(&survey->processes, info, consumer);
        err = err ? consumer_error(err, path, error) : run(pass, fd, path, error);
    }
    json_pass_free(survey);
    json_pass_free(pass);
    return err;
}

static int copy_pipe(int fd, FILE *copy)
{
    char bytes[16 * KIB];
    for (ssize_t got; (got = read(fd, bytes, sizeof bytes)) != 0;)
        if (got < 0 ? errno != EINTR : fwrite(bytes, (size_t)got, 1, copy) != 1)
            return -errno;
    return fflush(copy) == 0 ? 0 : -errno;
}

int json_read_with(const struct json_read_options *options, int fd, const char *path,
                   struct event_consumer *consumer, struct trace_info *info, struct error *error)
{
    memset(info, 0, sizeof *info);
    report_init(&info->report);
    if (!consumer->begin)
        return read_once(options, fd, path, consumer, info, error);
    if (lseek(fd, 0, SEEK_CUR) >= 0)
        return read_twice(options, fd, path, consumer, info, error);
    FILE *copy = tmpfile(); /* a pipe can be read only once */
    if (!copy)
        return error_system(error, -errno, "cannot make a temporary copy of %s", path);
    int err = copy_pipe(fd, copy);
    err = err ? error_system(error, err, "cannot make a temporary copy of %s", path)
              : read_twice(options, fileno(copy), path, consumer, info, error);
    fclose(copy);
    return err;
}

int json_read(int fd, const char *path, struct event_consumer *consumer, struct trace_info *info,
              struct error *error)
{
    static const struct json_read_options usual = {128 * KIB, .min_parallel_size = 2 * MIB};
    return json_read_with(&usual, fd, path, consumer, info, error);
}
