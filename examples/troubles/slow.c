/* slow [--buffered]: each rank writes the path of a falling body. It is slow, because it flushes
 * every line, unless it is told --buffered. */
#include <mpi.h>
#include <stdio.h>

static void write_path(int rank, int is_buffered)
{
    char name[32];
    snprintf(name, sizeof name, "path-%d.txt", rank);
    FILE *path = fopen(name, "w");
    if (!path)
        MPI_Abort(MPI_COMM_WORLD, 2);
    for (long step = 0; step < 500000; step++) {
        fprintf(path, "%ld %ld\n", step, step * step / 2);
        if (!is_buffered)
            fflush(path);
    }
    fclose(path);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    write_path(rank, argc > 1);
    return MPI_Finalize();
}
