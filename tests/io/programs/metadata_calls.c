/*
 * Run in a folder that holds two mounts, `near` and `far`. From inside `near` it makes a known
 * number of calls on `far`, by every kind of path.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static char top[1024], text[4096];

/* 3 stats and 1 open, of which 1 each fail. */
static void look_in(const char *folder)
{
	struct stat status;

	snprintf(text, sizeof(text), "%s/file", folder);
	assert(stat(text, &status) == 0 && access(text, R_OK) == 0);
	snprintf(text, sizeof(text), "%s/absent/deeper", folder);
	assert(stat(text, &status) < 0 && open(text, O_RDONLY) < 0);
}

/* 5 ways to look in `far`, and 3 stats more: 18 stats, 5 opens and 10 failed lookups. */
static void lookups(void)
{
	char absolute[2048], winding[256] = "";
	struct stat status;

	snprintf(absolute, sizeof(absolute), "%s/near/link", top);
	assert(symlink("../far", "link") == 0 && symlink("link/", "twice") == 0 && symlink("/", "root") == 0);
	look_in(absolute);
	look_in("../far");
	look_in(".//twice/../far/.");
	snprintf(absolute, sizeof(absolute), "root%s/far", top);
	look_in(absolute);

	/* A folder so crowded that its first child lies deep in the kernel's list. */
	assert(mkdir("crowd", 0700) == 0 && symlink("../../far", "crowd/first") == 0);
	for (int i = 0; i < 200; i++) {
		snprintf(text, sizeof(text), "crowd/%d", i);
		assert(symlink("nothing", text) == 0);
	}
	look_in("crowd/first");

	/* The link itself is on `near`, its target is not. A long link's text is not kept in memory. */
	assert(lstat("link", &status) == 0 && stat("link", &status) == 0);
	for (int i = 0; i < 100; i++)
		strcat(winding, "./");
	assert(symlink(strcat(winding, "../far"), "long") == 0);
	assert(stat("long/file", &status) == 0 && stat("../far", &status) == 0);
}

/* 2 opens, 2 readdirs, 2 renames, 7 setattrs, 4 locks and 2 readlinks, one of which fails. */
static void other_calls(void)
{
	int folder = open("link", O_RDONLY), file = open("link/file", O_RDWR);
	struct flock lock = { F_WRLCK };

	assert(getdents64(folder, text, sizeof(text)) > 0 && getdents64(folder, text, sizeof(text)) == 0);
	assert(rename("link/file", "link/moved") == 0 && renameat(folder, "moved", folder, "file") == 0);
	assert(chmod("link/file", 0640) == 0 && fchmod(file, 0600) == 0 && lchown("link/file", 0, 0) == 0);
	assert(futimens(file, NULL) == 0 && truncate("link/file", 1) == 0 && ftruncate(file, 0) == 0);
	snprintf(text, sizeof(text), "/proc/self/fd/%d", file);
	assert(chmod(text, 0644) == 0);
	assert(flock(file, LOCK_EX) == 0 && fcntl(file, F_SETLKW, &lock) == 0);
	assert(fcntl(file, F_OFD_GETLK, &lock) == 0 && flock(file, LOCK_UN) == 0 && fcntl(file, F_GETFL) >= 0);
	assert(symlink("file", "link/alias") == 0 && readlink("link/alias", text, 9) == 4);
	assert(readlinkat(folder, "file", text, 9) < 0);
}

/* On `near`: 1 MiB written by a call, and 2 MiB dirtied through a mapping. */
static void mapped_writes(void)
{
	enum { MIB = 1 << 20 };
	static char block[MIB];
	int mapped = open("mapped", O_CREAT | O_RDWR, 0600), written = open("written", O_CREAT | O_RDWR, 0600);

	assert(write(written, block, MIB) == MIB && ftruncate(mapped, 2 * MIB) == 0);
	memset(mmap(NULL, 2 * MIB, PROT_WRITE, MAP_SHARED, mapped, 0), 1, 2 * MIB);
}

int main(void)
{
	assert(getcwd(top, sizeof(top)) && chdir("near") == 0 && mknod("../far/file", S_IFREG | 0600, 0) == 0);
	lookups();
	other_calls();
	mapped_writes();
	return 0;
}
