/* Each rank reads its part of a mesh. It dies, because nobody checks that the part exists. */
#include <mpi.h>
#include <stdio.h>

static int count_cells(int rank)
{
    char name[32];
    int cells = 0;
    snprintf(name, sizeof name, "mesh-%d.txt", rank);
    printf("reading %s\n", name);
    FILE *part = fopen(name, "r");
    if (fscanf(part, "%d", &cells) != 1)
        MPI_Abort(MPI_COMM_WORLD, 2);
    fclose(part);
    return cells;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int total, cells = count_cells(rank);
    MPI_Allreduce(&cells, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d cells\n", total);
    return MPI_Finalize();
}
