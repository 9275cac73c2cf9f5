/* For each line of input, gets a block from each allocation function, writes to it for a while, and frees it. */

#include "work.h"

#include <malloc.h>

enum { BYTES = 1 << 16 };

/* The address is passed as an integer, so that no variable names the block. */
FUNCTION static void use(uintptr_t address) {
    uint64_t end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 60000000;
    while (nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (long index = 0; index < 16 * BYTES; index += 64) __atomic_fetch_add((char *)address + index % BYTES, 1, __ATOMIC_RELAXED);
    free((void *)address);
}

static void use_each(const char *line) {
    uintptr_t aligned;
    void *volatile none = NULL;
    use((uintptr_t)malloc(BYTES)); // by malloc
    use((uintptr_t)calloc(BYTES, 1)); // by calloc
    use((uintptr_t)realloc(none, BYTES)); // by realloc
    use((uintptr_t)aligned_alloc(64, BYTES)); // by aligned_alloc
    use((uintptr_t)valloc(BYTES)); // by valloc
    REQUIRE(posix_memalign((void **)&aligned, 64, BYTES) == 0); // by posix_memalign
    use(aligned);
    puts("done");
}

int main(void) { serve_input(use_each); }
