/*
 * Leaves two calls waiting for the file `data/leased` until its standard input ends: an open, which
 * waits inside its path walk, and a truncate, which waits after it. Three more wait for no file
 * system: for a pipe, a named pipe and a lock.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
	int file = open("data/leased", O_CREAT | O_RDWR, 0600), locked = open("data/locked", O_CREAT | O_RDWR, 0600);
	pid_t children[4];
	/* On the stack, since a path in a page that is not yet mapped cannot be copied as its call begins. */
	char byte, leased[] = "data/leased";

	signal(SIGIO, SIG_IGN);
	assert(fcntl(file, F_SETLEASE, F_WRLCK) == 0 && flock(locked, LOCK_EX) == 0 && mkfifo("data/pipe", 0600) == 0);
	if (!(children[0] = fork()))
		return open("data/leased", O_RDONLY);
	if (!(children[1] = fork()))
		return truncate(leased, 0);
	if (!(children[2] = fork()))
		return open("data/pipe", O_RDONLY);
	if (!(children[3] = fork()))
		return flock(open("data/locked", O_RDWR), LOCK_EX);
	puts("waiting");
	fflush(stdout);
	assert(read(0, &byte, 1) == 0);
	for (int i = 0; i < 4; i++)
		assert(kill(children[i], SIGKILL) == 0 && waitpid(children[i], NULL, 0) > 0);
	return 0;
}
