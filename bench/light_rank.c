/* A rank that does next to nothing: it steps with the clock, as all the others do. */
#include <sidetrace.h>
#include <stdlib.h>
#include <time.h>

enum { STEPS_PER_SECOND = 20, STEP_NS = 1000000000 / STEPS_PER_SECOND, SPANS_PER_STEP = 100 };

int main(int count, char **arguments)
{
    long spans = count > 1 ? strtol(arguments[1], NULL, 10) : SPANS_PER_STEP;
    sidetrace_name work = sidetrace_intern("work");
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (int64_t step = now.tv_sec * STEPS_PER_SECOND + now.tv_nsec / STEP_NS;; step++) {
        sidetrace_step_to(step);
        for (long span = 0; span < spans; span++)
            sidetrace_end(sidetrace_begin(work));
        /* One that was held up skips no step. It catches up at a somewhat faster pace. */
        nanosleep(&(struct timespec){0, STEP_NS * 3 / 4}, NULL);
        struct timespec next = {(step + 1) / STEPS_PER_SECOND,
                                (step + 1) % STEPS_PER_SECOND * STEP_NS};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
}
