/* Answers a number N by making N calls of each of two IFUNC functions, and by running two fibers for N rounds. Each
 * fiber yields in the middle of a call. */

#include "work.h"

#include <ucontext.h>

static ucontext_t scheduler, fibers[2];
static char stacks[2][1 << 16];

__attribute__((target_clones("sse4.2", "default"))) long blend(long seed) { BURN(1) return seed; }

FUNCTION static void read_step(void) { BURN(10) }
FUNCTION static void write_step(void) { BURN(10) }

FUNCTION static void reader(void) {
    read_step();
    swapcontext(&fibers[0], &scheduler);
    read_step();
    __asm__ volatile("");
}

FUNCTION static void writer(void) {
    write_step();
    swapcontext(&fibers[1], &scheduler);
    write_step();
    __asm__ volatile("");
}

static void fiber(int index, int rounds) {
    while (rounds--) index ? writer() : reader();
}

static void answer(const char *line) {
    long rounds = atoi(line), sum = 0;
    for (int i = 0; i < 2; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
        fibers[i].uc_link = &scheduler;
        makecontext(&fibers[i], (void (*)(void))fiber, 2, i, rounds);
    }
    for (int turn = 0; turn < 2 * (rounds + 1); turn++) swapcontext(&scheduler, &fibers[turn % 2]);
    for (int i = 0; i < rounds; i++) sum += blend(i) + !memrchr(line, i, 2);
    printf("%ld\n", sum);
}

int main(void) { serve_input(answer); }
