/* A busy process that changes who may trace it. The input line `undumpable` clears its dumpable flag, and any other
 * line is the path of a program to exec. */

#include "lockstep.h"

#include <sys/prctl.h>

FUNCTION static void work(void) { BURN(1000) }

static void obey(const char *line) {
    char *order = strndupa(line, strcspn(line, "\n"));
    if (strcmp(order, "undumpable") == 0) REQUIRE(prctl(PR_SET_DUMPABLE, 0) == 0);
    else REQUIRE(execl(order, order, NULL) == 0);
    puts("done");
}

int main(void) {
    start_lockstep(work, work);
    serve_input(obey);
}
