/* Two threads whose work has nothing to do with each other's, so that no one function counts the program's progress. */

#include "work.h"

/* Each is slow enough that even a single-stepped probe costs it well under the 1% that a second point may cost. */
FUNCTION static void encode(void) { BURN(3000) }
FUNCTION static void scan(void) { BURN(5000) }

static void *repeat(void *scans) {
    for (;;) scans ? scan() : encode();
}

int main(void) {
    start(repeat, 0);
    start(repeat, 1);
    serve_input(NULL);
}
