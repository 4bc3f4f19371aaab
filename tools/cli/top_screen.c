#include "cli/top_screen.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/files.h"

/* The alternate screen, no cursor, and no wrapping: a line may meet a window that has shrunk. */
static const char enter_codes[] = "\033[?1049h\033[?25l\033[?7l";
static const char leave_codes[] = "\033[?7h\033[?25h\033[?1049l";

static struct termios saved_modes;
static volatile sig_atomic_t has_saved_modes;
static volatile sig_atomic_t is_open;

bool screen_is_available(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

struct screen_size screen_size(void)
{
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    return (struct screen_size){window.ws_col > 0 ? window.ws_col : 80,
                                window.ws_row > 0 ? window.ws_row : 24};
}

static void enter(void)
{
    if (!is_open)
        has_saved_modes = tcgetattr(STDOUT_FILENO, &saved_modes) == 0;
    is_open = true;
    if (has_saved_modes) {
        struct termios modes = saved_modes;
        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VMIN] = 1;
        modes.c_cc[VTIME] = 0;
        tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
    }
    write_all(STDOUT_FILENO, enter_codes, sizeof enter_codes - 1);
}

/* Safe in a signal handler. */
void screen_close(void)
{
    if (!is_open)
        return;
    is_open = false;
    write_all(STDOUT_FILENO, leave_codes, sizeof leave_codes - 1);
    if (has_saved_modes)
        tcsetattr(STDOUT_FILENO, TCSANOW, &saved_modes);
}

static void close_and_die(int number)
{
    screen_close();
    raise(number);
}

int screen_open(struct pollfd fds[SCREEN_FDS])
{
    static const int handled[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH};
    static const int fatal[] = {SIGSEGV, SIGBUS,  SIGABRT, SIGFPE,  SIGILL,
                                SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGPIPE};
    sigset_t set;
    sigemptyset(&set);
    for (size_t at = 0; at < COUNT_OF(handled); at++)
        sigaddset(&set, handled[at]);
    fds[0] = (struct pollfd){signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC), POLLIN, 0};
    if (fds[0].fd < 0)
        return -errno;
    fds[1] = (struct pollfd){isatty(STDIN_FILENO) ? STDIN_FILENO : -1, POLLIN, 0};
    sigprocmask(SIG_BLOCK, &set, NULL);
    struct sigaction action = {.sa_handler = close_and_die, .sa_flags = (int)SA_RESETHAND};
    for (size_t at = 0; at < COUNT_OF(fatal); at++)
        sigaction(fatal[at], &action, NULL);
    enter();
    return 0;
}

enum screen_event screen_handle(struct pollfd fds[SCREEN_FDS])
{
    enum screen_event event = SCREEN_UNCHANGED;
    struct signalfd_siginfo caught;
    while (fds[0].revents != 0 && read(fds[0].fd, &caught, sizeof caught) == sizeof caught) {
        if (caught.ssi_signo == SIGTSTP) {
            screen_close();
            raise(SIGSTOP);
        } else if (caught.ssi_signo == SIGCONT) {
            enter();
        } else if (caught.ssi_signo != SIGWINCH) {
            return SCREEN_QUIT;
        }
        event = SCREEN_REDRAW;
    }
    /* After a stop, the shell may have read what was typed. */
    if (fds[1].revents == 0 || event != SCREEN_UNCHANGED)
        return event;
    char keys[64];
    ssize_t got = read(fds[1].fd, keys, sizeof keys);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return event;
    return got <= 0 || memchr(keys, 'q', (size_t)got) || memchr(keys, 'Q', (size_t)got)
               ? SCREEN_QUIT
               : event;
}

void screen_draw(struct text lines)
{
    struct buffer out = {0};
    size_t row = 0;
    /* A line is erased first: erasing after a full one would take its last character. */
    for (const char *end; (end = memchr(lines.bytes, '\n', lines.length));) {
        size_t length = (size_t)(end - lines.bytes);
        buffer_printf(&out, "\033[%zu;1H\033[K", ++row);
        buffer_add(&out, lines.bytes, length);
        lines = text_from(lines, length + 1);
    }
    if (row < screen_size().rows)
        buffer_printf(&out, "\033[%zu;1H\033[J", row + 1);
    if (!out.failed)
        write_all(STDOUT_FILENO, out.bytes, out.length);
    buffer_free(&out);
}
