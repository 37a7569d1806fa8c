/* busy ROUNDS [hang]: uses 10 ms of processor time between barriers. With `hang`, every rank then
 * waits for a message that nobody sends. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int round = atoi(argv[1]); round > 0; round--) {
        for (clock_t end = clock() + CLOCKS_PER_SEC / 100; clock() < end;)
            continue;
        MPI_Barrier(MPI_COMM_WORLD);
        printf("%d to go\n", round - 1);
        fflush(stdout);
    }
    if (argc > 2)
        MPI_Recv(NULL, 0, MPI_BYTE, (rank + 1) % ranks, 42, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
