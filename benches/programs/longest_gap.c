/*
 * Spins for as many seconds of processor time as its argument says. Then prints the wall time that
 * took, and the longest time for which it was stopped: not running, and not waiting for a processor.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double seconds_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* The seconds that this thread has been stopped, but for a constant. */
static double stopped(int schedstat)
{
	char text[100] = "";
	double running, queued;

	if (pread(schedstat, text, sizeof(text) - 1, 0) < 0 || sscanf(text, "%lf %lf", &running, &queued) != 2)
		exit(1);
	return seconds_on(CLOCK_MONOTONIC) - seconds_on(CLOCK_THREAD_CPUTIME_ID) - queued / 1e9;
}

int main(int argc, char **argv)
{
	int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
	double start = seconds_on(CLOCK_MONOTONIC), settled = stopped(schedstat), longest = 0;

	puts("spinning");
	fflush(stdout);
	while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < atof(argv[1])) {
		for (volatile int i = 0; i < 100000; i++) {}
		/* The lesser of two readings, since one may straddle a wait for a processor. */
		double first = stopped(schedstat), second = stopped(schedstat), now = first < second ? first : second;

		longest = now - settled > longest ? now - settled : longest;
		settled = now;
	}
	printf("%f %f\n", seconds_on(CLOCK_MONOTONIC) - start, longest);
	return 0;
}
