/*
 * Prints the nanoseconds that one call takes: the fastest quartile of 41 batches, on one processor.
 * Usage: call_loop read|write|getppid BYTES FILE
 */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 41 };

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
	assert(argc == 4);
	long bytes = atol(argv[2]), calls = bytes < 1 << 20 ? 1000 : (16 << 20) / bytes;
	char *buffer = memset(aligned_alloc(4096, bytes), 1, bytes), kind = argv[1][0];
	int fd = open(argv[3], O_RDWR);
	double batches[BATCHES];
	cpu_set_t one = { 0 };

	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now();

		for (long call = 0; call < calls; call++) {
			if (kind == 'g')
				getppid();
			else
				assert((kind == 'r' ? pread(fd, buffer, bytes, 0) : pwrite(fd, buffer, bytes, 0)) == bytes);
		}
		batches[batch] = (now() - start) / calls;
	}
	qsort(batches, BATCHES, sizeof(double), ascending);
	printf("%.1f\n", batches[BATCHES / 4]);
	return 0;
}
