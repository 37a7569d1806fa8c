/* Makes every kind of call that the recorder models, on four ranks, and checks that the recorder
 * left the results alone. ../recording.rs knows what this sends. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>

static int rank, left, right, out[40000], in[40000];
#define WORLD MPI_COMM_WORLD

static void modes(void)
{
    static char attached[4096];
    MPI_Request requests[4];
    MPI_Status status;
    int index, flag = 0, count;
    MPI_Buffer_attach(attached, sizeof attached);
    for (int tag = 0; tag < 4; tag++)
        MPI_Irecv(in + 10 * tag, 10, MPI_INT, left, tag, WORLD, &requests[tag]);
    MPI_Barrier(WORLD);
    MPI_Send(out, 1, MPI_INT, right, 0, WORLD);
    MPI_Ssend(out, 2, MPI_INT, right, 1, WORLD);
    MPI_Bsend(out, 3, MPI_INT, right, 2, WORLD);
    MPI_Rsend(out, 4, MPI_INT, right, 3, WORLD);
    MPI_Waitany(4, requests, &index, MPI_STATUS_IGNORE);
    while (!flag)
        MPI_Testall(4, requests, &flag, MPI_STATUSES_IGNORE);

    /* Small sends may all get one handle; the wildcards are learned from the status. */
    for (int i = 0; i < 3; i++)
        MPI_Isend(out, 5, MPI_INT, right, 7, WORLD, &requests[i]);
    MPI_Irecv(in, 100, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    MPI_Probe(MPI_ANY_SOURCE, 7, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    assert(status.MPI_SOURCE == left && count == 5);
    MPI_Recv(in, 100, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Message message;
    MPI_Mprobe(left, 7, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 100, MPI_INT, &message, MPI_STATUS_IGNORE);
    assert(in[0] == left);

    MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, 99, WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
}

static void persistent_and_derived(void)
{
    MPI_Datatype column;
    MPI_Request requests[2];
    MPI_Type_vector(10000, 1, 4, MPI_INT, &column);
    MPI_Type_commit(&column);
    MPI_Recv_init(in, 1, column, left, 8, WORLD, &requests[0]);
    MPI_Send_init(out, 1, column, right, 8, WORLD, &requests[1]);
    for (int i = 0; i < 3; i++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void collectives(MPI_Comm comm)
{
    int size, own, counts[4] = {1, 2, 3, 4}, offsets[4] = {0, 10, 20, 30};
    MPI_Request request;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &own);
    int each[4] = {own + 1, own + 1, own + 1, own + 1};
    MPI_Bcast(in, 30000, MPI_INT, size - 1, comm);
    MPI_Reduce(out, in, 100, MPI_INT, MPI_SUM, 1, comm);
    MPI_Allreduce(MPI_IN_PLACE, in, 30000, MPI_INT, MPI_MAX, comm);
    MPI_Gather(out, 2, MPI_INT, in, 2, own == 0 ? MPI_INT : MPI_DATATYPE_NULL, 0, comm);
    MPI_Scatter(out, 2, MPI_INT, in, 2, MPI_INT, 1, comm);
    MPI_Gatherv(out, own + 1, MPI_INT, in, own ? NULL : counts, offsets, MPI_INT, 0, comm);
    MPI_Scatterv(out, counts, offsets, MPI_INT, in, own + 1, MPI_INT, 0, comm);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 3, MPI_INT, comm);
    MPI_Allgatherv(out, own + 1, MPI_INT, in, counts, offsets, MPI_INT, comm);
    MPI_Alltoall(out, 5, MPI_INT, in, 5, MPI_INT, comm);
    MPI_Alltoallv(out, counts, offsets, MPI_INT, in, each, offsets, MPI_INT, comm);
    MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, comm);
    MPI_Exscan(out, in, 1, MPI_INT, MPI_SUM, comm);
    MPI_Iallreduce(out, in, 1, MPI_INT, MPI_SUM, comm, &request);
    MPI_Barrier(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void communicators(void)
{
    MPI_Comm half, copy, ring, between;
    int four = 4, no = 0;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    collectives(half);
    MPI_Comm_dup(WORLD, &copy);
    collectives(copy);
    MPI_Comm_free(&copy);
    MPI_Cart_create(WORLD, 1, &four, &no, 0, &ring);
    MPI_Neighbor_allgather(out, 2, MPI_INT, in, 2, MPI_INT, ring);
    MPI_Intercomm_create(half, 0, WORLD, 3 - rank % 2, 5, &between);
    /* Ranks 2 and 3 lead their halves, so this pairs 0 with 1 and 2 with 3. */
    MPI_Sendrecv(out, 6, MPI_INT, rank < 2, 0, in, 6, MPI_INT, rank < 2, 0, between, MPI_STATUS_IGNORE);
    assert(in[0] == (rank ^ 1));
    MPI_Bcast(in, 9, MPI_INT, rank % 2 ? 0 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, between);
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, between);
}

static void windows_and_files(void)
{
    MPI_Win window;
    MPI_File file;
    int *base;
    MPI_Win_allocate(4000, 4, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 100, MPI_INT, right, 0, 100, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
    MPI_Get(in, 50, MPI_INT, right, 0, 50, MPI_INT, window);
    MPI_Win_unlock(right, window);
    assert(in[0] == rank);
    MPI_Win_free(&window);

    MPI_File_open(WORLD, "calls.data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 4000 * rank, out, 1000, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, 4000 * rank, in, 500, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    struct stat about;
    assert(stat("calls.data", &about) == 0 && stat("calls.none", &about) != 0);
    FILE *stream = fopen("calls.data", "r");
    assert(fread(in, 1, 123, stream) == 123 && fclose(stream) == 0);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 3) % 4, right = (rank + 1) % 4, out[0] = rank;
    modes();
    persistent_and_derived();
    communicators();
    windows_and_files();
    MPI_Finalize();
    return 0;
}
