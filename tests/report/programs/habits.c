/*
 * An MPI program with one bad habit, or with that habit mended. Each habit is in a function of its
 * own name.  Usage: habits HABIT [mended]
 */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20, VALUES = 20000 };
static int rank, ranks, mended;
static long values[VALUES];
static char block[16 * MIB];

/* Uses this much of the calling thread's processor time, however busy the machine is. */
static void compute(double seconds)
{
	struct timespec start, now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do {
		for (volatile int step = 0; step < 20000; step++)
			;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while (now.tv_sec - start.tv_sec + (now.tv_nsec - start.tv_nsec) / 1e9 < seconds);
}

static void small_io(void)
{
	char name[32];

	snprintf(name, sizeof(name), "out-%d", rank);
	FILE *out = fopen(name, "w");
	for (int i = 0; i < VALUES; i++) {
		fprintf(out, "%d\n", i);
		if (!mended)
			fflush(out); /* small_io is here */
	}
	fclose(out);
}

static void small_mpi_io(void)
{
	MPI_File file;
	MPI_Offset start = rank * sizeof(values);

	MPI_File_open(MPI_COMM_WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
	if (mended)
		MPI_File_write_at_all(file, start, values, VALUES, MPI_LONG, MPI_STATUS_IGNORE);
	for (int i = 0; i < VALUES && !mended; i++)
		MPI_File_write_at(file, start + i * sizeof(long), &values[i], 1, MPI_LONG, MPI_STATUS_IGNORE); /* small_mpi_io is here */
	MPI_File_close(&file);
}

/* The test makes `input`, of the size of `block`. */
static void reread(void)
{
	if (rank == 0 || !mended) {
		int fd = open("input", O_RDONLY);
		for (size_t at = 0; at < sizeof(block); at += MIB)
			assert(read(fd, block + at, MIB) == MIB); /* reread is here */
		close(fd);
	}
	if (mended)
		MPI_Bcast(block, sizeof(block), MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void metadata_heavy(void)
{
	struct stat status;

	for (int i = 0; i < (mended ? 1 : 30000); i++)
		stat("flag", &status); /* metadata_heavy is here */
}

/* Unless it is mended, the test holds a lease on `leased`, and lets go after more than a second. */
static void slow_operation(void)
{
	close(open(mended ? "free" : "leased", O_WRONLY | O_CREAT, 0600)); /* slow_operation is here */
}

static void imbalance(void)
{
	compute(mended ? 1.6 / ranks : rank == 1 ? 1.6 : 0);
	MPI_Barrier(MPI_COMM_WORLD); /* imbalance is here */
}

static void mpi_bound(void)
{
	double start = MPI_Wtime();

	for (int again = 1; again;) {
		block[0] = MPI_Wtime() - start < 1.5 && !mended;
		MPI_Bcast(block, MIB, MPI_BYTE, 0, MPI_COMM_WORLD); /* mpi_bound is here */
		again = block[0];
	}
	compute(mended ? 0.3 : 0);
}

static void small_messages(void)
{
	int count = mended ? VALUES : 1;

	for (int i = 0; i < 10 * VALUES; i += count) {
		if (rank == 0)
			MPI_Send(values, count, MPI_LONG, 1, 0, MPI_COMM_WORLD); /* small_messages is here */
		else
			MPI_Recv(values, count, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

static void *compute_share(void *seconds)
{
	compute(*(double *)seconds);
	return NULL;
}

static void in_threads(int count, double seconds_each)
{
	pthread_t threads[count];

	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, compute_share, &seconds_each); /* in_threads is here */
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

static void shared_cores(void)
{
	in_threads(mended ? 1 : 3, mended ? 1.2 : 0.5);
}

/* The test gives the rank two cores. */
static void idle_cores(void)
{
	in_threads(mended ? 2 : 1, 2.0);
}

int main(int argc, char **argv)
{
#define HABIT(function) { #function, function }
	const struct {
		const char *name;
		void (*function)(void);
	} habits[] = {
		HABIT(small_io), HABIT(small_mpi_io), HABIT(reread), HABIT(metadata_heavy), HABIT(slow_operation),
		HABIT(imbalance), HABIT(mpi_bound), HABIT(small_messages), HABIT(shared_cores), HABIT(idle_cores),
	};
	int level;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	mended = argc > 2;
	for (size_t i = 0; i < sizeof(habits) / sizeof(habits[0]); i++)
		if (strcmp(argv[1], habits[i].name) == 0)
			habits[i].function();
	return MPI_Finalize();
}
