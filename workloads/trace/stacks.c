/* Keeps one thread busy: three quarters in an inlined function, and the rest below the C library's qsort. */

#include "work.h"

static inline __attribute__((always_inline)) void inlined(void) { BURN(3000) }

FUNCTION static int compare(const void *left, const void *right) { BURN(1000) return 0; }

FUNCTION static void outer(void) {
    int pair[2] = {0};
    inlined();
    qsort(pair, 2, sizeof *pair, compare);
}

static void *work(void *unused) {
    for (;;) outer();
}

int main(void) {
    start(work, 0);
    serve_input(NULL);
}
