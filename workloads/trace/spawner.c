/* Has 20,000 functions, and starts children. A line of input is `fork N`, `vfork N`, `hot N` or `rare N`. The answer is the
 * milliseconds that N children took to run /bin/true, or that N calls took. */

#include "work.h"

#include <sys/wait.h>

__asm__(".text\n"
        ".macro define\n"
        ".type t_\\@, @function\n"
        "t_\\@: push %rbx; pop %rbx; ret\n"
        ".size t_\\@, . - t_\\@\n"
        ".endm\n"
        ".rept 20000\n"
        "define\n"
        ".endr");

static volatile long sink;

FUNCTION void u_hot(void) { sink++; }
/* This could end in a tail call of the hot function, and does so for an odd argument. */
FUNCTION void u_rare(long argument) { if (argument & 1) { sink = argument; u_hot(); } else { sink = 0; } }

static void answer(const char *line) {
    uint64_t began = nanoseconds(CLOCK_MONOTONIC);
    for (long left = atol(strchr(line, ' ')); left > 0; left--) {
        if (line[0] == 'h') u_hot();
        else if (line[0] == 'r') u_rare(left);
        else if ((line[0] == 'v' ? vfork() : fork()) == 0) _exit(execl("/bin/true", "true", NULL));
        else wait(NULL);
    }
    printf("%.1f\n", (nanoseconds(CLOCK_MONOTONIC) - began) / 1e6);
}

int main(void) { serve_input(answer); }
