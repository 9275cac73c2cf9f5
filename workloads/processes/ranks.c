/* MPI ranks in lockstep for a given number of steps. Rank 1 has more to do than the others. */

#include "work.h"

#include <mpi.h>

DECLARE_MARK(step)

FUNCTION static void heavy_rank(void) { BURN(10000) }
FUNCTION static void light_rank(void) { BURN(5000) }

int main(int count, char **arguments) {
    int rank, one = 1, ranks = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = atoi(arguments[1]); step > 0; step--) {
        if (rank == 1) heavy_rank(); else light_rank();
        MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) MARK(step);
    }
    if (rank == 0) fprintf(stderr, "%d ranks\n", ranks);
    MPI_Finalize();
}
