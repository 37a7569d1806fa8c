/* Puts, gets, atomics, a reduction, and one call that the trace cannot describe. */
#include <assert.h>
#include <shmem.h>

static long counter, sum, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], sync[SHMEM_REDUCE_SYNC_SIZE];
static double half;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes(), right = (me + 1) % pes;
    long *block = shmem_malloc(8000), own[1000] = {me};
    for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++)
        sync[i] = SHMEM_SYNC_VALUE;
    shmem_long_put(block, own, 1000, right);
    shmem_double_p(&half, 0.5, right);
    shmem_barrier_all();
    shmem_getmem(own, block, 80, right);
    assert(own[0] == me && shmem_double_g(&half, right) == 0.5);
    shmem_long_atomic_fetch_add(&counter, 1, right);
    shmem_long_wait_until(&counter, SHMEM_CMP_EQ, 1);
    shmem_long_sum_to_all(&sum, &counter, 1, 0, 0, pes, work, sync);
    assert(sum == pes);
    shmem_finalize();
    return 0;
}
