/* Passes a value along a line of ranks, and adds the values up. It hangs, because rank 2 expects
 * another tag than its neighbour sends. */
#include <mpi.h>
#include <stdio.h>

static double exchange(int rank, int ranks, double own)
{
    int left = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int right = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    int tag = rank == 2 ? 8 : 7;
    double received = 0;
    MPI_Send(&own, 1, MPI_DOUBLE, right, 7, MPI_COMM_WORLD);
    MPI_Recv(&received, 1, MPI_DOUBLE, left, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return received;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (rank == 0)
        puts("step 1");
    double total, value = exchange(rank, ranks, rank);
    MPI_Allreduce(&value, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("total %g\n", total);
    return MPI_Finalize();
}
