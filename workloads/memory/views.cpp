// Works on a View that is allocated before any recording begins. After a line of input, it allocates and uses another.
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
