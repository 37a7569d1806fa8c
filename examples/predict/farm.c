/* farm TASKS: rank 0 deals tasks to the other ranks in turn, and collects a result for each. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { TASK, RESULT, STOP, TASK_WORDS = 256, RESULT_WORDS = 2048, ROUNDS = 200 };

static double task[TASK_WORDS], result[RESULT_WORDS];

static void master(int workers, int tasks)
{
    double sum = 0;
    for (int next = 0; next < tasks + workers; next++) {
        int worker = 1 + next % workers;
        if (next >= workers) {
            MPI_Recv(result, RESULT_WORDS, MPI_DOUBLE, worker, RESULT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            sum += result[0];
        }
        task[0] = next;
        if (next < tasks)
            MPI_Send(task, TASK_WORDS, MPI_DOUBLE, worker, TASK, MPI_COMM_WORLD);
        else
            MPI_Send(task, 0, MPI_DOUBLE, worker, STOP, MPI_COMM_WORLD);
    }
    printf("sum %g of %d tasks\n", sum, tasks);
}

static void worker(void)
{
    for (;;) {
        MPI_Status status;
        MPI_Recv(task, TASK_WORDS, MPI_DOUBLE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        if (status.MPI_TAG == STOP)
            return;
        double x = 0.5 / (1 + task[0]);
        for (int round = 0; round < ROUNDS; round++)
            for (int i = 0; i < RESULT_WORDS; i++)
                result[i] = x = 3.7 * x * (1 - x);
        MPI_Send(result, RESULT_WORDS, MPI_DOUBLE, 0, RESULT, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2)
        MPI_Abort(MPI_COMM_WORLD, 2);
    if (rank == 0)
        master(ranks - 1, argc > 1 ? atoi(argv[1]) : 1000);
    else
        worker();
    MPI_Finalize();
    return 0;
}
