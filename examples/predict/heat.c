/* heat N STEPS: Jacobi's iteration on an N by N plate, cut into a two-dimensional grid of tiles. Each
 * step swaps the tiles' edges, and every tenth adds up the change. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank, ranks, extents[2] = {0, 0}, periodic[2] = {0, 0}, up, down, left, right;
    MPI_Comm grid;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, extents);
    MPI_Cart_create(MPI_COMM_WORLD, 2, extents, periodic, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    MPI_Cart_shift(grid, 0, 1, &up, &down);
    MPI_Cart_shift(grid, 1, 1, &left, &right);
    int n = argc > 1 ? atoi(argv[1]) : 1200, steps = argc > 2 ? atoi(argv[2]) : 100;
    int rows = n / extents[0], columns = n / extents[1], width = columns + 2;
    double *old = calloc((size_t)(rows + 2) * width, sizeof *old);
    double *new = calloc((size_t)(rows + 2) * width, sizeof *new);
    if (rows < 1 || columns < 1 || !old || !new)
        MPI_Abort(MPI_COMM_WORLD, 2);
    MPI_Datatype column;
    MPI_Type_vector(rows, 1, width, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    double total = 0;
    for (int step = 1; step <= steps; step++) {
        MPI_Request requests[8];
        MPI_Irecv(old + 1, columns, MPI_DOUBLE, up, 0, grid, &requests[0]);
        MPI_Irecv(old + (rows + 1) * width + 1, columns, MPI_DOUBLE, down, 1, grid, &requests[1]);
        MPI_Irecv(old + width, 1, column, left, 2, grid, &requests[2]);
        MPI_Irecv(old + width + columns + 1, 1, column, right, 3, grid, &requests[3]);
        MPI_Isend(old + rows * width + 1, columns, MPI_DOUBLE, down, 0, grid, &requests[4]);
        MPI_Isend(old + width + 1, columns, MPI_DOUBLE, up, 1, grid, &requests[5]);
        MPI_Isend(old + width + columns, 1, column, right, 2, grid, &requests[6]);
        MPI_Isend(old + width + 1, 1, column, left, 3, grid, &requests[7]);
        for (int i = 0; i < 8; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        double change = 0;
        for (int row = 1; row <= rows; row++) {
            for (int at = row * width + 1; at <= row * width + columns; at++) {
                /* The whole plate is heated, and its rim is kept cold. */
                new[at] = 1 + (old[at - 1] + old[at + 1] + old[at - width] + old[at + width]) / 4;
                change += (new[at] - old[at]) / new[at];
            }
        }
        double *swapped = old;
        old = new;
        new = swapped;
        if (step % 10 == 0)
            MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, grid);
    }

    if (rank == 0)
        printf("change %g after %d steps\n", total, steps);
    MPI_Finalize();
    return 0;
}
