// Spends its time on one View, which is older than any recording. A line of input makes it go on to a new one.
#include <poll.h>

#include <Kokkos_Core.hpp>
#include <cstdio>

static void hammer_until_input(Kokkos::View<long *> view) {
    for (pollfd input = {0, POLLIN}; !poll(&input, 1, 0);)
        Kokkos::parallel_for("add", view.size(), [=](int index) { __atomic_fetch_add(&view(index), 1, __ATOMIC_RELAXED); });
    getchar();
}

int main() {
    Kokkos::initialize();
    puts("ready"), fflush(stdout);
    hammer_until_input(Kokkos::View<long *>("older", 1 << 18));
    hammer_until_input(Kokkos::View<long *>("newer", 1 << 18));
    Kokkos::finalize();
}
