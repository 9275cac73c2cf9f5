// Inlined functions whose bare names are all `operator()` or `run`.

#include "work.h"

#define INLINED __attribute__((always_inline))

DECLARE_MARK(round)

namespace {
namespace mesh {
struct Solver {
    INLINED static void run() { BURN(400) }
};
struct Printer {
    INLINED static void run() { BURN(401) }
};
}  // namespace mesh
}  // namespace

FUNCTION void step() {
    auto heavy = []() INLINED { BURN(2400) };
    auto light = []() INLINED { BURN(800) };
    heavy();
    light();
    mesh::Solver::run();
    mesh::Printer::run();
    MARK(round);
}

int main() {
    start([](void *) -> void * { for (;;) step(); }, 0);
    serve_input(nullptr);
}
