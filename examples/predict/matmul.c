/* matmul N: rank 0 deals out the rows of A and all of B, and gathers A times B.
 * The multiplication is marked as region 1, so that a machine file can offload it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double start = MPI_Wtime();
    int n = argc > 1 ? atoi(argv[1]) : 500, rows = (n + ranks - 1) / ranks, share = rows * n;
    size_t whole = (size_t)share * ranks;
    double *a = calloc(whole, sizeof *a), *b = calloc(whole, sizeof *b), *c = calloc(whole, sizeof *c);
    if (n < 1 || !a || !b || !c)
        MPI_Abort(MPI_COMM_WORLD, 2);
    for (int i = 0; rank == 0 && i < n * n; i++)
        a[i] = i % 7, b[i] = i % 5;

    MPI_Bcast(b, n * n, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    MPI_Scatter(a, share, MPI_DOUBLE, rank ? a : MPI_IN_PLACE, share, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    MPI_Pcontrol(1);
    for (int i = 0; i < rows; i++)
        for (int k = 0; k < n; k++)
            for (int j = 0; j < n; j++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
    MPI_Pcontrol(0);
    MPI_Gather(rank ? c : MPI_IN_PLACE, share, MPI_DOUBLE, c, share, MPI_DOUBLE, 0, MPI_COMM_WORLD);

    if (rank == 0)
        printf("corner %g after %.6f s\n", c[n * n - 1], MPI_Wtime() - start);
    MPI_Finalize();
    return 0;
}
