/* Checks a collective and a ring, and prints the world's size. An argument makes rank 1 misbehave. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *fault = argc > 1 ? argv[1] : "";
    int rank, size, sum, left;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 1) {
        if (!strcmp(fault, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(fault, "crash")) raise(SIGKILL);
        if (!strcmp(fault, "leave")) return 0;
        if (!strcmp(fault, "hang")) {
            puts("hanging");
            fflush(stdout);
            for (;;) pause();
        }
    }
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &left, 1, MPI_INT,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (left != (rank + size - 1) % size) MPI_Abort(MPI_COMM_WORLD, 3);
    if (rank == 0) printf("size %d sum %d\n", size, sum);
    return MPI_Finalize();
}
