/* stats N: looks for N files that are not there, as a loader does on a long search path. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (int i = argc > 1 ? atoi(argv[1]) : 200; i > 0; i--) {
        char path[64];
        struct stat about;
        snprintf(path, sizeof path, "prefix%d/libm.so", i);
        stat(path, &about);
    }
    MPI_Finalize();
    return 0;
}
