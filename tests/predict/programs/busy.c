/* busy ROUNDS [hang]: uses 10 ms of processor time between barriers. With `hang`, every rank then
 * waits for a message that nobody sends, and says so once it has spun in that call. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static void say_hung(int signal)
{
    write(1, "hung\n", 5);
}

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
    if (argc > 2) {
        signal(SIGVTALRM, say_hung);
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
        MPI_Recv(NULL, 0, MPI_BYTE, (rank + 1) % ranks, 42, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
