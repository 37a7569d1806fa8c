/* table BITS: updates a distributed table of 2^BITS words at random places, once a word on average,
 * through a small substitution table. Updates go to their owners in batches. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 4096, SUBSTITUTES = 512 };

static uint64_t next(uint64_t *state)
{
    *state ^= *state << 13, *state ^= *state >> 7, *state ^= *state << 17;
    return *state;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double start = MPI_Wtime();
    uint64_t words = UINT64_C(1) << (argc > 1 ? atoi(argv[1]) : 20), share = (words + ranks - 1) / ranks;
    uint64_t *table = calloc(share, 8), *out = malloc(8 * BATCH * ranks), *in = malloc(8 * BATCH * ranks);
    uint64_t state = 0x9e3779b97f4a7c15 * (rank + 1), substitute[SUBSTITUTES], sum = 0, total;
    int sent[ranks], received[ranks], offsets[ranks];
    if (!table || !out || !in)
        MPI_Abort(MPI_COMM_WORLD, 2);
    for (int i = 0; i < SUBSTITUTES; i++)
        substitute[i] = next(&state);
    MPI_Bcast(substitute, SUBSTITUTES, MPI_UINT64_T, 0, MPI_COMM_WORLD);

    for (uint64_t done = 0; done < share; done += BATCH) {
        for (int peer = 0; peer < ranks; peer++)
            sent[peer] = 0, offsets[peer] = peer * BATCH;
        for (int i = 0; i < BATCH; i++) {
            uint64_t update = next(&state);
            int owner = (update & (words - 1)) / share;
            out[offsets[owner] + sent[owner]++] = update;
        }
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
        MPI_Alltoallv(out, sent, offsets, MPI_UINT64_T, in, received, offsets, MPI_UINT64_T, MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++)
            for (uint64_t *update = in + offsets[peer]; received[peer]--; update++)
                table[(*update & (words - 1)) - rank * share] ^= substitute[*update >> 55];
    }

    for (uint64_t i = 0; i < share; i++)
        sum += table[i];
    MPI_Reduce(&sum, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("sum %" PRIx64 " after %.6f s\n", total, MPI_Wtime() - start);
    MPI_Finalize();
    return 0;
}
