// Two threads meet at a barrier in each round. Both run the same instructions, each on its own array, and wait for
// memory nearly all the time. The main thread makes twice as many accesses, so only `critical` limits the program.
#include "work.h"

DECLARE_MARK(round)

enum { LENGTH = 1 << 24 };

static uint64_t critical[LENGTH], slack[LENGTH];
static pthread_barrier_t barrier;

// Each address depends on the value that was loaded before it.
FUNCTION static uint64_t walk(const uint64_t *array, uint64_t state, int accesses) {
    while (accesses--) state = state * 6364136223846793005 + array[state >> 40];
    return state;
}

static void *run(void *is_main) {
    for (uint64_t state = 1;; pthread_barrier_wait(&barrier)) {
        state = is_main ? walk(critical, state, 80000) : walk(slack, state, 40000);
        if (is_main) MARK(round);
    }
    return NULL;
}

int main(void) {
    for (long index = 0; index < LENGTH; index++) critical[index] = slack[index] = 1;
    pthread_barrier_init(&barrier, NULL, 2);
    start(run, 0), start(run, 1);
    serve_input(NULL);
}
