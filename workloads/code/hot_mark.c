/* Two threads reach a mark millions of times a second. Build this program with -DMARKS_COZ.
 *
 * Each line of input is answered with the visits so far and the time. After `fork`, a child does the same work.
 */

#include "work.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static volatile struct { uint64_t count, padding[15]; } *visits;

FUNCTION void step(void) { BURN(0.4) }

static void *repeat(void *id) {
    for (;; visits[(intptr_t)id].count++) {
        step();
        MARK(stepped);
    }
}

static void tell(const char *line) {
    if (line[0] == 'f' && fork() == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), repeat((void *)2);
    printf("%lu %lu\n", visits[0].count + visits[1].count + visits[2].count, nanoseconds(CLOCK_MONOTONIC));
}

int main(void) {
    visits = mmap(NULL, 3 * sizeof *visits, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    start(repeat, 0);
    start(repeat, 1);
    serve_input(tell);
}
