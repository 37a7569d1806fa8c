/*
 * Prints the nanoseconds of a cached 4 KiB read through whatever is preloaded, and then straight
 * through libc. Batches of the two alternate, and each figure is the fastest quartile of its own.
 * Usage: read_loop FILE
 */
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 201, CALLS = 300, BYTES = 4096 };
typedef ssize_t reader(int fd, void *data, size_t size, off_t at);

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
	static _Alignas(4096) char buffer[BYTES];
	reader *ways[] = { pread, (reader *)dlsym(dlopen("libc.so.6", RTLD_LAZY), "pread") };
	double batches[2][BATCHES];
	int fd = open(argv[1], O_RDONLY);

	for (int batch = 0; batch < BATCHES; batch++) {
		for (int way = 0; way < 2; way++) {
			double start = now();

			for (int call = 0; call < CALLS; call++)
				assert(ways[way](fd, buffer, BYTES, 0) == BYTES);
			batches[way][batch] = (now() - start) / CALLS;
		}
	}
	for (int way = 0; way < 2; way++) {
		qsort(batches[way], BATCHES, sizeof(double), ascending);
		printf("%.1f\n", batches[way][BATCHES / 4]);
	}
	return 0;
}
