/* One thread that prepares, then serves four requests, and writes a byte after each request. */

#include "work.h"

#include <fcntl.h>
#include <sys/sdt.h>

FUNCTION static void prepare(void) { BURN(3000) }
FUNCTION static void serve(void) { BURN(1000) }
FUNCTION static void serving_begins(void) { sched_getcpu(); }
FUNCTION static void serving_ends(void) { sched_getcpu(); }
FUNCTION void never_called(void) { BURN(1) }

static void *cycle(void *unused) {
    for (int sink = open("/dev/null", O_WRONLY);;) {
        prepare();
        serving_begins();
        for (int request = 0; request < 4; request++) {
            serve();
#ifndef MARKS_NONE
            DTRACE_PROBE(stages, request__done);
#endif
            REQUIRE(pwrite(sink, "", 1, 0) == 1);
        }
        serving_ends();
    }
}

int main(void) {
    start(cycle, 0);
    serve_input(NULL);
}
