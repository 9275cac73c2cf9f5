/* One thread that stays in a single call until it gets a line of input, and then works in rounds. */

#include "work.h"

static volatile int has_input;

FUNCTION static void set_up(void) { while (!has_input) BURN(100) }
FUNCTION static void step(void) { BURN(1000) }

static void *work(void *unused) {
    for (set_up();;) step();
}

static void end_set_up(const char *line) {
    has_input = 1;
    puts("looping");
}

int main(void) {
    start(work, 0);
    serve_input(end_set_up);
}
