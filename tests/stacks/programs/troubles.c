/* Gets rank 1 into the trouble that its argument names. Each guilty line ends with that name. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, value, total;
static volatile int forever = 1;
static int *volatile nowhere;

static inline void spin(void)
{
	while (forever) {} // loop
}

static __attribute__((noinline)) int recurse(int depth)
{
	return forever ? recurse(depth + 1) + forever : 0; // overflow
}

static __attribute__((noinline)) void step(const char *trouble)
{
#define IS(name) (strcmp(trouble, name) == 0)
	if (IS("cycle") && rank < 2)
		MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // cycle
	if (IS("tag") && rank == 0)
		MPI_Send(&value, 1, MPI_INT, 1, 7, MPI_COMM_WORLD);
	if (IS("tag") && rank == 1)
		MPI_Recv(&value, 1, MPI_INT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // tag
	if (IS("mismatch") && rank == 1)
		MPI_Barrier(MPI_COMM_WORLD); // mismatch
	if (IS("loop") && rank == 1)
		spin();
	if (IS("crash") && rank == 1) {
		fputs("about to fail\n", stderr);
		*nowhere = 1; // crash
	}
	if (IS("overflow") && rank == 1)
		value = recurse(0);
	while (IS("memory") && rank == 1)
		memset(nowhere = malloc(1 << 20), 1, 1 << 20);
	while (IS("healthy"))
		MPI_Allreduce(&value, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (!IS("skip") || rank != 1)
		MPI_Allreduce(&value, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); // others
	value++;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		puts("started");
		fflush(stdout);
	}
	step(argv[1]);
	MPI_Finalize(); // skip
	return 0;
}
