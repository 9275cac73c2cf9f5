// A blast wave in an ideal gas, by an explicit finite-volume scheme on a periodic grid. Each MPI rank has a cube of
// cells, and the cubes are stacked along z.
//
//   hydro [-i ITERATIONS] [-s CELLS_ALONG_AN_EDGE] [-p]
//
// -p prints each cycle. The result depends on the options and the number of ranks, and on nothing else.

#include <Kokkos_Core.hpp>
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

#define PHASE __attribute__((noipa))

constexpr double GAMMA = 1.4, COURANT = 0.25;
// The conserved quantities. The three components of momentum follow the density.
constexpr int DENSITY = 0, MOMENTUM = 1, ENERGY = 4, FIELDS = 5;

using State = Kokkos::View<double *[FIELDS], Kokkos::LayoutRight>;

struct Domain {
    int rank, ranks;
    // The cells are numbered plane by plane, with one plane of halo below and one above.
    int edge, plane, cells;
    State state, next;
    Kokkos::View<double *> pressure;

    Domain(int rank, int ranks, int edge)
        : rank(rank), ranks(ranks), edge(edge), plane(edge * edge), cells(plane * edge),
          state("state", cells + 2 * plane), next("next", cells + 2 * plane), pressure("pressure", cells + 2 * plane) {}

    Kokkos::RangePolicy<> interior() const { return {size_t(plane), size_t(plane + cells)}; }
};

struct Region {
    explicit Region(const char *label) { Kokkos::Profiling::pushRegion(label); }
    ~Region() { Kokkos::Profiling::popRegion(); }
};

PHASE void Ignite(const Domain &domain) {
    auto state = domain.state;
    int origin = domain.rank == 0 ? domain.plane : -1;
    Kokkos::parallel_for("Ignite", domain.interior(), [=](int cell) {
        state(cell, DENSITY) = 1;
        state(cell, ENERGY) = cell == origin ? 1e6 : 1;
    });
}

PHASE void ExchangeHalos(const Domain &domain) {
    Region region("ExchangeHalos");
    int up = (domain.rank + 1) % domain.ranks, down = (domain.rank + domain.ranks - 1) % domain.ranks;
    auto shift = [&](int from_plane, int to, int into_plane, int from) {
        int count = domain.plane * FIELDS;
        MPI_Sendrecv(&domain.state(from_plane * domain.plane, 0), count, MPI_DOUBLE, to, 0,
                     &domain.state(into_plane * domain.plane, 0), count, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    };
    shift(domain.edge, up, 0, down);
    shift(1, down, domain.edge + 1, up);
}

PHASE void CalcPressure(const Domain &domain) {
    Region region("CalcPressure");
#pragma omp parallel for
    for (int cell = 0; cell < domain.cells + 2 * domain.plane; cell++) {
        const double *own = &domain.state(cell, 0), *momentum = own + MOMENTUM;
        double kinetic = (momentum[0] * momentum[0] + momentum[1] * momentum[1] + momentum[2] * momentum[2]) / (2 * own[DENSITY]);
        domain.pressure(cell) = (GAMMA - 1) * (own[ENERGY] - kinetic);
    }
}

// Returns the highest wave speed in any cell of any rank.
PHASE double CalcWaveSpeed(const Domain &domain) {
    auto state = domain.state;
    auto pressure = domain.pressure;
    double own = 0, all = 0;
    Kokkos::parallel_reduce("CalcWaveSpeed", domain.interior(), [=](int cell, double &fastest) {
        double flow = 0;
        for (int axis = 0; axis < 3; axis++) flow = std::max(flow, std::abs(state(cell, MOMENTUM + axis)));
        fastest = std::max(fastest, flow / state(cell, DENSITY) + std::sqrt(GAMMA * pressure(cell) / state(cell, DENSITY)));
    }, Kokkos::Max<double>(own));
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return all;
}

// One step of the Lax-Friedrichs scheme.
PHASE void CalcFluxes(const Domain &domain, double speed) {
    auto state = domain.state, next = domain.next;
    auto pressure = domain.pressure;
    int edge = domain.edge, plane = domain.plane;
    Kokkos::parallel_for("CalcFluxes", domain.interior(), [=](int cell) {
        int x = cell % edge, y = cell / edge % edge;
        int neighbours[6] = {cell - x + (x + edge - 1) % edge, cell - x + (x + 1) % edge,
                             cell + ((y + edge - 1) % edge - y) * edge, cell + ((y + 1) % edge - y) * edge,
                             cell - plane, cell + plane};
        double change[FIELDS] = {};
        for (int face = 0; face < 6; face++) {
            int other = neighbours[face], along = MOMENTUM + face / 2;
            double inwards = face % 2 ? -1 : 1, velocity = state(other, along) / state(other, DENSITY);
            for (int field = 0; field < FIELDS; field++)
                change[field] += inwards * velocity * state(other, field) + speed * (state(other, field) - state(cell, field));
            change[along] += inwards * pressure(other);
            change[ENERGY] += inwards * pressure(other) * velocity;
        }
        for (int field = 0; field < FIELDS; field++) next(cell, field) = state(cell, field) + COURANT / speed * change[field] / 2;
    });
    Kokkos::deep_copy(state, next);
}

// Lists the cells that the wave has compressed, and returns their number.
PHASE int CalcShockedCells(const Domain &domain) {
    auto state = domain.state;
    Kokkos::View<int *> shocked("shocked", domain.cells);
    int count = 0;
    Kokkos::parallel_scan("CalcShockedCells", domain.interior(), [=](int cell, int &place, bool is_final) {
        if (state(cell, DENSITY) <= 1.01) return;
        if (is_final) shocked(place) = cell;
        place++;
    }, count);
    return count;
}

PHASE void Simulate(const Domain &domain, int iterations, bool progress) {
    double time = 0;
    for (int cycle = 1; cycle <= iterations; cycle++) {
        Region region("Cycle");
        ExchangeHalos(domain);
        CalcPressure(domain);
        double speed = CalcWaveSpeed(domain);
        CalcFluxes(domain, speed);
        time += COURANT / speed;
        int shocked = CalcShockedCells(domain);
        if (progress && domain.rank == 0) {
            printf("cycle = %d, time = %e, shocked = %d\n", cycle, time, shocked);
            fflush(stdout);
        }
    }
}

int main(int count, char **arguments) {
    int iterations = 100, edge = 30, rank, ranks;
    bool progress = false;
    for (int option; (option = getopt(count, arguments, "i:s:p")) != -1;) {
        if (option == 'i') iterations = atoi(optarg);
        if (option == 's') edge = atoi(optarg);
        progress |= option == 'p';
        if (option == '?' || edge < 2 || edge > 1000) {
            fprintf(stderr, "usage: %s [-i ITERATIONS] [-s SIZE, from 2 to 1000] [-p]\n", arguments[0]);
            return 2;
        }
    }
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    {
        Kokkos::ScopeGuard kokkos;
        Domain domain(rank, ranks, edge);
        Ignite(domain);
        double began = MPI_Wtime();
        Simulate(domain, iterations, progress);
        if (rank == 0) printf("Elapsed time = %.6f s\nFinal origin energy = %.15e\n", MPI_Wtime() - began, domain.state(domain.plane, ENERGY));
    }
    MPI_Finalize();
}
