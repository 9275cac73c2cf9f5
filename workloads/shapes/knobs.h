/* The two functions of every shape, each with a knob that really speeds it up, so that the truth can be measured.
 *
 * A line "A B" on standard input makes `first` A% and `second` B% faster. Each line is answered with the units of
 * progress so far, the time of the last unit in nanoseconds, and the total latency of those units.
 */
#pragma once

#include "work.h"

#include <stdatomic.h>
#include <sys/mman.h>

DECLARE_MARK(done)

/* The knobs and counters are in shared memory, so that a forked process follows the knobs too. */
static struct { _Atomic int faster[2]; _Atomic uint64_t units, time, latency; } *knobs;
/* Whether the two functions work until the thread's CPU clock has advanced, instead of for a number of steps. */
static int by_clock;

#define SCALED(us, knob) ((us) * (100 - knobs->faster[knob]) / 100.0)
#define TICK(us) for (uint64_t end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 1000 * (us); nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end;)

#ifndef DEFINES_FIRST
FUNCTION void first(int us) { if (by_clock) { TICK(SCALED(us, 0)); } else BURN(SCALED(us, 0)) }
#endif
FUNCTION void second(int us) { if (by_clock) { TICK(SCALED(us, 1)); } else BURN(SCALED(us, 1)) }
FUNCTION void other(int us) { BURN(us) }

static inline void count(int units) {
    knobs->time = nanoseconds(CLOCK_MONOTONIC);
    knobs->units += units;
}

static inline void progress(void) {
    count(1);
    MARK(done);
}

static void turn_knobs(const char *line) {
    int a, b;
    if (sscanf(line, "%d %d", &a, &b) == 2) {
        knobs->faster[0] = a;
        knobs->faster[1] = b;
    }
    printf("%lu %lu %lu\n", knobs->units, knobs->time, knobs->latency);
}

static void install_knobs(void) {
    knobs = mmap(NULL, sizeof *knobs, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(knobs != MAP_FAILED);
}
