/*
 * In the style of IOR: each rank writes and reads back transfers of 1, 2, 4, 8 and 16 MiB, 31 MiB in
 * all, to its own part of one file.  Usage: transfers posix|mpiio FILE
 */
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIB = 1 << 20, LARGEST = 16 * MIB, PER_RANK = 31 * MIB };

int main(int argc, char **argv)
{
	int rank, fd = -1;
	MPI_File file;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);

	int posix = strcmp(argv[1], "posix") == 0;
	char *out = memset(malloc(LARGEST), 'a' + rank, LARGEST), *in = malloc(LARGEST);
	MPI_Offset at = (MPI_Offset)rank * PER_RANK;

	if (posix)
		fd = open(argv[2], O_CREAT | O_RDWR, 0600);
	else
		MPI_File_open(MPI_COMM_WORLD, argv[2], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
	for (int size = MIB; size <= LARGEST; at += size, size *= 2) {
		if (posix) {
			assert(pwrite(fd, out, size, at) == size && pread(fd, in, size, at) == size);
		} else {
			MPI_File_write_at_all(file, at, out, size / sizeof(double), MPI_DOUBLE, MPI_STATUS_IGNORE);
			MPI_Barrier(MPI_COMM_WORLD);
			MPI_File_read_at(file, at, in, size, MPI_BYTE, MPI_STATUS_IGNORE);
		}
		assert(memcmp(in, out, size) == 0);
	}
	if (!posix)
		MPI_File_close(&file);
	return MPI_Finalize();
}
