/* Two threads that meet at a barrier, with the mark `round`. Only the slower side is worth speeding up. */
#pragma once

#include "work.h"

DECLARE_MARK(round)

static pthread_barrier_t barrier;
static void (*sides[2])(void);
static volatile uint64_t rounds;

static void *side(void *id) {
    for (;;) {
        sides[(intptr_t)id]();
        pthread_barrier_wait(&barrier);
        if (id == 0) {
            rounds++;
            MARK(round);
        }
    }
}

static inline void start_lockstep(void (*one)(void), void (*other)(void)) {
    sides[0] = one, sides[1] = other;
    pthread_barrier_init(&barrier, NULL, 2);
    start(side, 0);
    start(side, 1);
}

static inline void tell_rounds(const char *line) {
    printf("%lu %lu\n", rounds, nanoseconds(CLOCK_MONOTONIC));
}
