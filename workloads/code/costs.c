/* Times small operations. Each line of input names one, and is answered with the nanoseconds that one call takes:
 * `function` is a call of an ordinary function, `nop` a call of one with a mark, and `syscall` the cheapest syscall. */

#include "work.h"

#include <sys/syscall.h>

FUNCTION int ordinary(const char *text, int limit) {
    int sum = 0;
    for (int index = 0; index < limit && text[index]; index++) sum += text[index];
    return sum;
}

FUNCTION void marked(void) { MARK(nop); }

static void time_it(const char *line) {
    const int times = 50000;
    uint64_t began = nanoseconds(CLOCK_MONOTONIC);
    for (int left = times; left > 0; left--) {
        if (line[0] == 'f') ordinary(line, 4);
        else if (line[0] == 'n') marked();
        else syscall(SYS_getppid);
    }
    printf("%.1f\n", (double)(nanoseconds(CLOCK_MONOTONIC) - began) / times);
}

int main(void) { serve_input(time_it); }
