/* Two threads whose work has nothing to do with each other's, so that no one function counts the program's progress. */

#include "work.h"

FUNCTION static void encode(void) { BURN(1000) }
FUNCTION static void scan(void) { BURN(2500) }

static void *repeat(void *scans) {
    for (;;) scans ? scan() : encode();
}

int main(void) {
    start(repeat, 0);
    start(repeat, 1);
    serve_input(NULL);
}
