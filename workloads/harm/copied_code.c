/* Runs a copy of its own code, and prints what that computes. The argument says how the copy is made:
   "overlay" and "mremap" put it in place of the original, as programs do to get their text on huge pages, and
   "elsewhere" runs it at another address. With "trap", the program instead runs a breakpoint of its own. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

/* The function has a page to itself, so that the code which replaces the page does not run in it. */
__attribute__((noipa, aligned(PAGE), section("copied"))) long mix(long count) {
    long sum = 1;
    for (long i = 0; i < count; i++) sum = sum * 31 + (i ^ sum >> 7);
    return sum;
}
__asm__(".pushsection copied, \"ax\"; .subsection 1; .balign 4096; .popsection");

static volatile int traps;
static void count_trap(int signal) { traps += signal == SIGTRAP; }

static void *map(void *address, int flags) {
    return mmap(address, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static long run(const char *how) {
    long (*function)(long) = mix;
    void *copy = memcpy(map(0, 0), function, PAGE);
    if (!strcmp(how, "trap")) {
        signal(SIGTRAP, count_trap);
        function = memcpy(copy, "\xcc\xc3", 2);
    } else if (!strcmp(how, "overlay")) {
        copy = memcpy(map(function, MAP_FIXED), copy, PAGE);
    }
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    if (!strcmp(how, "mremap")) mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, function);
    if (!strcmp(how, "elsewhere")) function = copy;
    long result = function(1000);
    return traps ? traps : result;
}

/* With no argument, reads one from standard input, makes the copy, and calls the original's address for each further line. */
int main(int argc, char **argv) {
    char line[64];
    if (argc > 1) return printf("%ld\n", run(argv[1])) < 0;
    setlinebuf(stdout);
    puts("ready");
    while (scanf("%63s", line) == 1) printf("%ld\n", strcmp(line, "call") ? run(line) : mix(1000));
}
