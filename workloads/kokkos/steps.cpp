// A simulation with slow steps. Each step runs six kernels, of which `kernel0` takes the longest and `kernel5` the least.
// With the argument `paced`, a step also waits for a timer in another thread, so that no kernel limits the program.

#include "work.h"

#include <Kokkos_Core.hpp>

#include <string>

DECLARE_MARK(step)

static const int microseconds[] = {48000, 24000, 12000, 8000, 5000, 3000};

static void run_kernels() {
    for (int kernel = 0; kernel < 6; kernel++)
        Kokkos::parallel_for("kernel" + std::to_string(kernel), 1, [=](int) { BURN(microseconds[kernel]) });
}

static void *wait_for_timer(void *span) {
    nanosleep(static_cast<timespec *>(span), nullptr);
    return nullptr;
}

static void *simulate(void *is_paced) {
    uint64_t began = nanoseconds(CLOCK_MONOTONIC);
    run_kernels();
    uint64_t longer = (nanoseconds(CLOCK_MONOTONIC) - began) * 13 / 10;
    timespec span = {time_t(longer / 1000000000), long(longer % 1000000000)};
    for (;;) {
        pthread_t timer = is_paced ? start(wait_for_timer, intptr_t(&span)) : 0;
        run_kernels();
        if (is_paced) pthread_join(timer, nullptr);
        MARK(step);
    }
}

int main(int count, char **) {
    Kokkos::initialize();
    start(simulate, count > 1);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    _exit(0);
}
