/* One helper with two callers, of which only one is on the critical path. The helper's time is all in the C library. */

#include "lockstep.h"

FUNCTION static void helper(int us) {
    static __thread char buffer[1 << 14];
    for (uint64_t end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 1000ull * us; nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        memfrob(buffer, sizeof buffer);
}

/* This function ends in a tail call, so it is never on the stack itself. */
FUNCTION static void hand_over(void) {
    helper(4000);
}

FUNCTION static void critical_caller(void) {
    hand_over(); /* the critical call */
    sched_getcpu();
}

FUNCTION static void idle_caller(void) {
    helper(2000); /* the idle call */
    sched_getcpu();
}

int main(void) {
    start_lockstep(critical_caller, idle_caller);
    serve_input(NULL);
}
