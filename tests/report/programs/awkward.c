/*
 * Does what breaks preloaded libraries: threads, forks, a cancelled read, writes in a signal handler,
 * a small stack and bad arguments. It prints what it saw, and exits with status 7.
 *
 * `threads` gets 4 x 5000 x 10 bytes, `forked` 3 x 1000, and `killed` 500.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static const char zeros[1000];
static int shared_fd, signal_fd;

static int open_to_append(const char *name)
{
	return open(name, O_CREAT | O_WRONLY | O_APPEND, 0600);
}

static void *write_often(void *unused)
{
	for (int i = 0; i < 5000; i++)
		if (write(shared_fd, zeros, 10) != 10)
			abort();
	return unused;
}

static void on_alarm(int signal)
{
	if (write(signal_fd, zeros, 1) != 1)
		_exit(signal);
}

static void threads_and_signals(void)
{
	struct sigaction action = { .sa_handler = on_alarm, .sa_flags = SA_RESTART };
	struct itimerval often = { { 0, 200 }, { 0, 200 } }, never = { 0 };
	pthread_t threads[4];
	pthread_attr_t small;

	shared_fd = open_to_append("threads");
	signal_fd = open_to_append("signals");
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], &small, write_often, NULL);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	setitimer(ITIMER_REAL, &never, NULL);
}

static void *read_for_ever(void *fd)
{
	char byte;

	return (void *)read(*(int *)fd, &byte, 1);
}

static void cancelled_read(void)
{
	int ends[2];
	pthread_t thread;
	void *result;

	if (pipe(ends) != 0)
		abort();
	pthread_create(&thread, NULL, read_for_ever, &ends[0]);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	printf("cancelled %d\n", result == PTHREAD_CANCELED);
}

static void children(void)
{
	int status;

	fflush(stdout);
	for (int i = 0; i < 3; i++)
		if (fork() == 0)
			_exit(write(open_to_append("forked"), zeros, 1000) != 1000);
	if (fork() == 0 && write(open_to_append("killed"), zeros, 500) == 500)
		raise(SIGKILL);
	while (wait(&status) > 0)
		;
	printf("system %d\n", system("exit 3") >> 8);
}

static void errors(void)
{
	struct stat status;

	errno = EDOM;
	int fd = open_to_append("threads");
	int is_kept = write(fd, zeros, 0) == 0 && close(fd) == 0 && errno == EDOM;
	int is_absent = stat("absent/file", &status) < 0 && errno == ENOENT;
	int is_closed = write(fd, zeros, 1) < 0 && errno == EBADF;
	printf("errno %d %d %d, descriptor %d\n", is_kept, is_absent, is_closed, fd - signal_fd);
}

int main(void)
{
	threads_and_signals();
	cancelled_read();
	children();
	errors();
	return 7;
}
