/* corner-turn N: the heart of a radar pipeline. Each rank filters its pulses of an N by N frame of
 * complex samples along range; the frame is transposed; then each filters its ranges across pulses. */
#include <complex.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { FRAMES = 4 };

static void filter(float complex *samples, size_t count)
{
    for (size_t i = 1; i < count; i++)
        samples[i] = 0.5f * (samples[i] + samples[i - 1]);
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double start = MPI_Wtime();
    size_t rows = (argc > 1 ? atoi(argv[1]) : 1024) / ranks, n = rows * ranks, count = rows * n;
    float complex *pulses = calloc(count, sizeof *pulses), *turned = calloc(count, sizeof *turned);
    if (rows < 1 || !pulses || !turned)
        MPI_Abort(MPI_COMM_WORLD, 2);

    for (int frame = 0; frame < FRAMES; frame++) {
        for (size_t i = 0; i < count; i++)
            pulses[i] = (i + frame) % 13;
        filter(pulses, count);
        for (size_t pulse = 0; pulse < rows; pulse++)
            for (size_t range = 0; range < n; range++)
                turned[range * rows + pulse] = pulses[pulse * n + range];
        MPI_Alltoall(turned, 2 * rows * rows, MPI_FLOAT, pulses, 2 * rows * rows, MPI_FLOAT, MPI_COMM_WORLD);
        filter(pulses, count);
    }

    if (rank == 0)
        printf("sample %g after %.6f s\n", crealf(pulses[count - 1]), MPI_Wtime() - start);
    MPI_Finalize();
    return 0;
}
