/* What most workloads share: work of a known size, threads, and the loop that answers input. */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "marks.h"

/* Roughly `us` microseconds of arithmetic, all on the line that uses it. Each step depends on the one before,
 * so the load on other cores hardly changes its speed. */
#define BURN(us) for (uint64_t left = (uint64_t)((us) * 800), x = 1; left; left--) { x = x * x + 1; __asm__ volatile("" : "+r"(x)); }

/* Keeps a function from being inlined, cloned or merged with another. */
#define FUNCTION __attribute__((noipa))

#define REQUIRE(condition) do { if (!(condition)) { perror(#condition); _exit(1); } } while (0)

static inline uint64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline pthread_t start(void *(*body)(void *), intptr_t argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, body, (void *)argument) == 0);
    return thread;
}

/* Says `ready`, then answers each line of standard input with what `answer` prints, and exits when the input ends. */
__attribute__((noreturn)) static inline void serve_input(void (*answer)(const char *line)) {
    char line[256];
    puts("ready");
    for (fflush(stdout); fgets(line, sizeof line, stdin); fflush(stdout))
        if (answer) answer(line);
    exit(0);
}
