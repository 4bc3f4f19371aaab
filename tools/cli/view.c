#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json_emit.h"
#include "cli/commands.h"
#include "cli/http.h"
#include "cli/interrupts.h"
#include "protocol/tcp.h"
#include "readers/read.h"
#include "timeline/reader.h"
#include "web/files.h"
#include "writers/convert.h"
#include "writers/format.h"

#define DEFAULT_UI "https://ui.perfetto.dev"
#define LOOPBACK "127.0.0.1"

/* A fixed port lets one ssh tunnel serve many runs. */
enum { USUAL_PORT = 9013, LAST_PORT = 65535 };

static void print_help(void)
{
    puts("Usage: sidetrace view TRACE [--port N] [--ui URL] [--json]\n\n"
         "Prints an address that opens the trace in Perfetto's web interface, and serves it on\n"
         "the loopback until Ctrl-C. The trace stays in your browser. A journal is converted "
         "first.\n\n"
         "  --port N              the port (9013, or any free one if that is taken)\n"
         "  --ui URL              your own copy of Perfetto (" DEFAULT_UI ")\n\n"
         "Example:\n"
         "  sidetrace view t.pt.trace.json.gz");
}

static int stop_if_interrupted(void *context, double fraction)
{
    (void)context, (void)fraction;
    return interrupts_count() > 0 ? -EINTR : 0;
}

/* The converted file loses its name at once, so that nothing is left however the command ends. */
static int open_converted(const char *journal, struct error *error)
{
    const char *temporary = getenv("TMPDIR");
    char directory[PATH_MAX];
    char path[PATH_MAX];
    int err =
        path_format(directory, "%s/sidetrace-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (err || !mkdtemp(directory))
        return error_system(error, err ? err : -errno, "cannot make %s", directory);
    struct conversion conversion = {
        .journal = journal, .output = path, .progress = stop_if_interrupted};
    progress_show("view: converting the journal");
    if ((err = path_format(path, "%s/trace.json.gz", directory)) != 0)
        error_system(error, err, "cannot write in %s", directory);
    int fd =
        err || convert_journal(&conversion, error) != 0 ? error->code : trace_open(path, error);
    if (fd >= 0) {
        unlink(path);
        complain_of_outcome(journal, &conversion.info.report);
    }
    rmdir(directory);
    return fd;
}

static int open_for_perfetto(const char *path, struct error *error)
{
    struct stat file;
    if (stat(path, &file) == 0 && S_ISFIFO(file.st_mode))
        return error_set(error, -ESPIPE, "%s is a pipe; save it to a file first", path);
    if (format_of(path) == FORMAT_XSPACE)
        return error_set(error, -EINVAL, "%s is for XProf; Perfetto cannot open it", path);
    int fd = trace_open(path, error);
    if (fd < 0 || !journal_has_magic(fd))
        return fd;
    close(fd);
    interrupts_catch();
    return open_converted(path, error);
}

static int listen_on_loopback(struct address *address, struct error *error)
{
    if (address->port == 0) {
        address->port = USUAL_PORT;
        int listener = tcp_listen(address, &(struct error){0});
        if (listener >= 0)
            return listener;
        address->port = 0;
    }
    return tcp_listen(address, error);
}

/* Other users of the machine, and any page in the browser, can reach the loopback too. */
static int choose_secret_prefix(struct http_site *site, struct error *error)
{
    uint64_t secret[2];
    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return error_system(error, -errno, "cannot make a secret address");
    snprintf(site->prefix, sizeof site->prefix, "/%016" PRIx64 "%016" PRIx64 "/", secret[0],
             secret[1]);
    return 0;
}

static void announce(const struct http_site *site, int port, bool wants_json)
{
    char host[HOST_NAME_MAX + 1] = "";
    char ssh[512];
    const struct passwd *user = getpwuid(getuid());
    gethostname(host, sizeof host - 1);
    snprintf(ssh, sizeof ssh, "ssh -N -L %d:" LOOPBACK ":%d %s%s%s", port, port,
             user ? user->pw_name : "", user ? "@" : "", host);
    char url[sizeof "http://" LOOPBACK ":65535" + sizeof site->prefix];
    snprintf(url, sizeof url, "http://" LOOPBACK ":%d%s", port, site->prefix);
    if (wants_json) {
        struct buffer line = {0};
        struct json_emitter json = begin_json_line(&line, json_add_text);
        json_emit_string(&json, "url", url);
        json_emit_string(&json, "ssh", ssh);
        print_json_line(&json);
        return;
    }
    say("Open %s", url);
    say("If your browser is on another machine, first run this there:");
    say("  %s", ssh);
    say("Ctrl-C stops the server.");
}

/* That is how a server is meant to end, and there is nothing to clean up. */
static void exit_quietly(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_COMPLETE);
}

static void serve(const char *path, const char *ui, int port, bool wants_json, struct error *error)
{
    static struct buffer about; /* static, since visits may outlive this call */
    static struct http_site site;
    struct json_emitter json = json_spaced(&about, json_add_text);
    json_emit_object(&json, NULL);
    json_emit_string(&json, "title", basename(path));
    json_emit_string(&json, "ui", ui);
    json_end_object(&json);
    if (about.failed) {
        error_system(error, -ENOMEM, "cannot serve %s", path);
        return;
    }
    struct address address = {LOOPBACK, port};
    int listener = listen_on_loopback(&address, error);
    int trace = listener < 0 ? listener : open_for_perfetto(path, error);
    site = (struct http_site){.resources = {
                                  {"", "text/html; charset=utf-8", web_view_html, -1},
                                  {"about", "application/json", buffer_text(&about), -1},
                                  {"trace", "application/octet-stream", TEXT(""), trace},
                              }};
    if (trace < 0 || choose_secret_prefix(&site, error) != 0)
        return;
    signal(SIGINT, exit_quietly);
    signal(SIGTERM, exit_quietly);
    if (signal(SIGHUP, exit_quietly) == SIG_IGN) /* under nohup */
        signal(SIGHUP, SIG_IGN);
    announce(&site, address.port, wants_json);
    error_system(error, http_serve(listener, &site), "cannot serve %s", path);
}

static int run(struct arguments *arguments)
{
    const char *path = NULL;
    const char *ui = DEFAULT_UI;
    int64_t port = 0;
    while (arguments_left(arguments))
        if (!take_positive(arguments, "--port", &port) && !take_value(arguments, "--ui", &ui) &&
            (path || !take_operand(arguments, &path)))
            refuse_argument(arguments);
    if (!path)
        refuse_usage(arguments, "a trace is needed");
    if (port > LAST_PORT)
        refuse_usage(arguments, "--port is at most %d", LAST_PORT);
    if (!text_starts(text_of(ui), "https://") && !text_starts(text_of(ui), "http://"))
        refuse_usage(arguments, "--ui must begin with https:// or http://");
    struct error error = {0};
    serve(path, ui, (int)port, arguments->wants_json, &error);
    complain("%s", error.text);
    return EXIT_FAILED;
}

const struct subcommand view_command = {"view", "open a trace in Perfetto", print_help, run};
