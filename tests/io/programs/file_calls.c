/* Makes a known number of each kind of file call in the empty folder it is given. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { MIB = 1 << 20 };
static char block[MIB];

/* 10 opens that create, 20 stats, 4 mkdirs of which one fails, 13 unlinks and 7 failed lookups. */
static void metadata(const char *dir)
{
	char path[4096];
	struct stat status;

	for (int i = 0; i < 10; i++) {
		snprintf(path, sizeof(path), "%s/made-%d", dir, i);
		int fd = open(path, O_CREAT | O_WRONLY, 0600);
		assert(fstat(fd, &status) == 0 && close(fd) == 0);
		assert(stat(path, &status) == 0 && unlink(path) == 0);
	}
	for (int i = 0; i < 3; i++) {
		assert(mkdir("folder", 0700) == 0);
		assert(i > 0 || mkdir("folder", 0700) < 0);
		assert(rmdir("folder") == 0);
	}
	/* 5 more opens and 2 more stats. */
	snprintf(path, sizeof(path), "%s/absent", dir);
	for (int i = 0; i < 5; i++)
		assert(open(path, O_RDONLY) < 0);
	assert(stat("absent-too", &status) < 0 && access("absent-too", F_OK) < 0);
}

/* 3 opens, 2 of which create; 4 MiB written in 5 calls and 3 MiB read in 4, one of each failing. */
static void data(void)
{
	struct iovec halves[] = { { block, MIB / 2 }, { block, MIB / 2 } };
	int source = open("source", O_CREAT | O_RDWR, 0600), copy = open("copy", O_CREAT | O_WRONLY, 0600);
	int readable = open("source", O_RDONLY);
	off_t from = 0;

	assert(write(source, block, MIB) == MIB && writev(source, halves, 2) == MIB);
	assert(readv(readable, halves, 2) == MIB);
	assert(sendfile(copy, source, &from, MIB) == MIB);
	assert(copy_file_range(source, &from, copy, NULL, MIB, 0) == MIB);
	assert(read(copy, block, 1) < 0 && write(readable, block, 1) < 0);

	/* 1 sync, then 2 MiB paged in. */
	assert(fsync(source) == 0 && posix_fadvise(source, 0, 0, POSIX_FADV_DONTNEED) == 0);
	volatile char *mapped = mmap(NULL, 2 * MIB, PROT_READ, MAP_SHARED, readable, 0);
	for (int at = 0; at < 2 * MIB; at += 4096)
		assert(mapped[at] == 0);

	/* Neither a pipe nor a device counts. */
	int ends[2], null = open("/dev/null", O_WRONLY);
	assert(pipe(ends) == 0 && write(ends[1], block, 100) == 100 && write(null, block, 100) == 100);
}

int main(int argc, char **argv)
{
	assert(argc == 2 && chdir(argv[1]) == 0);
	metadata(argv[1]);
	data();
	return 0;
}
