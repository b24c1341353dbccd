/* Replays recorded steps through loop.c, from the standard input to the standard output.
 *
 * In, as doubles: the step, whether there is a forecast, the observation, the forecast, and what was
 * applied. Out: the action, the status, the processor seconds, and the size of the memory.
 */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <time.h>

#include "loop.h"

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

int main(void) {
    static loop_memory memory;
    double head[2], observation[LOOP_OBSERVATIONS], forecast[LOOP_AHEAD * LOOP_EXOGENOUS + 1];
    double applied[LOOP_ACTIONS], action[LOOP_ACTIONS];
    while (fread(head, sizeof head, 1, stdin) && fread(observation, sizeof observation, 1, stdin)
        && fread(forecast, sizeof forecast, 1, stdin) && fread(applied, sizeof applied, 1, stdin)) {
        if (!head[0]) loop_reset(&memory);
        double start = seconds();
        int status = loop_step(&memory, observation, head[1] ? forecast : NULL, applied, action);
        double facts[] = {status, seconds() - start, sizeof memory};
        fwrite(action, sizeof action, 1, stdout);
        fwrite(facts, sizeof facts, 1, stdout);
    }
    return 0;
}
