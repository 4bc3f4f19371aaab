/* A plug-in that records nothing. The macros break it; see test_plugins.py. */
#include <errno.h>
#include <fcntl.h>
#include <sidetrace_source.h>
#include <stdio.h>
#include <unistd.h>

#ifndef NAME
#define NAME "good"
#endif
#ifndef VERSION
#define VERSION SIDETRACE_SOURCE_VERSION
#endif
#ifndef ENTRY_POINT
#define ENTRY_POINT sidetrace_plugin
#endif
#ifndef PREPARED
#define PREPARED 0
#endif

static int prepare(void *context, struct sidetrace_source_call *call)
{
    (void)context;
#ifdef STUCK
    close(creat("preparing", 0600));
    pause();
#endif
    snprintf(call->message, sizeof call->message, "The sensor is unplugged.");
    return PREPARED;
}

int sidetrace_private_attach_xspace(sidetrace_sink *sink, const char *bytes, size_t length);

static int flush(void *context, struct sidetrace_source_call *call)
{
    (void)context;
#ifdef CUT_XSPACE
    sidetrace_private_attach_xspace(call->sink, "\x0a\x7f", 2);
#endif
    struct sidetrace_timed_span outside = {
        .size = sizeof outside, .activity = SIDETRACE_USER_ANNOTATION, .name = NAME};
    return sidetrace_sink_span(call->sink, &outside) == -ERANGE ? 0 : -EIO;
}

/* A toggle comes only once the start is over. */
static int toggle(void *context, struct sidetrace_source_call *call)
{
    (void)context, (void)call;
    return close(creat("toggled", 0600));
}

const struct sidetrace_source ENTRY_POINT = {.size = sizeof(struct sidetrace_source),
                                             .version = VERSION,
                                             .name = NAME,
                                             .activities = SIDETRACE_USER_ANNOTATION,
                                             .prepare = prepare,
                                             .toggle = toggle,
                                             .flush = flush};
