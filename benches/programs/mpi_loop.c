/*
 * Prints the nanoseconds that one MPI call takes: the fastest quartile of 40 batches, in which a rank
 * sends small messages to itself with MPI_Irecv, MPI_Isend and two calls of MPI_Wait.
 * Usage: mpi_loop CALLS
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 40, CALLS_PER_MESSAGE = 4 };

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
	long messages = atol(argv[1]) / BATCHES / CALLS_PER_MESSAGE, received;
	double batches[BATCHES];
	MPI_Request receive, send;

	MPI_Init(&argc, &argv);
	for (int batch = 0; batch < BATCHES; batch++) {
		double start = MPI_Wtime();

		for (long message = 0; message < messages; message++) {
			MPI_Irecv(&received, 1, MPI_LONG, 0, 0, MPI_COMM_SELF, &receive);
			MPI_Isend(&message, 1, MPI_LONG, 0, 0, MPI_COMM_SELF, &send);
			MPI_Wait(&send, MPI_STATUS_IGNORE);
			MPI_Wait(&receive, MPI_STATUS_IGNORE);
		}
		batches[batch] = (MPI_Wtime() - start) * 1e9 / (messages * CALLS_PER_MESSAGE);
	}
	qsort(batches, BATCHES, sizeof(double), ascending);
	printf("%.1f\n", batches[BATCHES / 4]);
	return MPI_Finalize();
}
