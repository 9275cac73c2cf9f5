/* The simplest causal workload, which tests build in many ways: a slow and a fast thread that meet at a barrier.
 * The slow side's work is inlined, two calls deep. */

#include "lockstep.h"

__attribute__((always_inline)) static inline void slow_core(void) {
    BURN(4000) /* the slow line */
}

__attribute__((always_inline)) static inline void slow_shell(void) {
    slow_core(); /* the inlined call */
}

FUNCTION static void slow_side(void) {
    slow_shell();
    /* a line with no code */
    sched_getcpu(); /* once a round */
}

FUNCTION static void fast_side(void) {
    BURN(2000) /* the fast line */
}

int main(void) {
    start_lockstep(slow_side, fast_side);
    serve_input(tell_rounds);
}
