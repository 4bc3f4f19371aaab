#include "cli/interrupts.h"

#include <signal.h>

static const int caught[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t total;

static void count_signal(int number)
{
    total = total + (number == SIGINT ? 1 : 2);
}

static sigset_t caught_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t at = 0; at < COUNT_OF(caught); at++)
        sigaddset(&set, caught[at]);
    return set;
}

void interrupts_catch(void)
{
    struct sigaction action = {
        .sa_handler = count_signal, .sa_mask = caught_set(), .sa_flags = SA_RESTART};
    for (size_t at = 0; at < COUNT_OF(caught); at++) {
        struct sigaction before;
        sigaction(caught[at], &action, &before);
        if (caught[at] == SIGHUP && before.sa_handler == SIG_IGN) /* under nohup */
            sigaction(SIGHUP, &before, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* a file-size limit is then an error that can be reported */
}

int interrupts_count(void)
{
    return total;
}
