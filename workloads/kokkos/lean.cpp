// What a static link with --gc-sections leaves of Kokkos: regions, and no way to register a tool. Debian has no static
// Kokkos to make the real thing from. Each line of input is answered after one region.

#include "work.h"

#include <string>

namespace Kokkos::Profiling {
FUNCTION void pushRegion(const std::string &) {}
FUNCTION void popRegion() {}
}

int main() {
    serve_input([](const char *) {
        Kokkos::Profiling::pushRegion("a label that is too long to be stored in place");
        Kokkos::Profiling::popRegion();
        puts("done");
    });
}
