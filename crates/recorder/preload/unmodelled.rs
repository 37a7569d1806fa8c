//! Calls that communicate in ways that the trace cannot describe. They are counted and named.

use crate::abi::Word;
use crate::event::Op;

/// No such call has more than thirteen arguments, all integers or pointers. Passing on more than
/// a function takes is harmless, so one signature serves them all.
macro_rules! unmodelled {
    ($($name:ident)*) => {
        mpi! { r; $(
            $name(a: Word, b: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, i: Word,
                  j: Word, k: Word, l: Word, m: Word) { r.ops.push(Op::Unmodelled); } {}
        )* }
    };
}

unmodelled! {
    Comm_spawn Comm_spawn_multiple Comm_accept Comm_connect Comm_join
    Comm_create_from_group Intercomm_create_from_groups Comm_idup_with_info
    Isendrecv Isendrecv_c Isendrecv_replace Isendrecv_replace_c Psend_init Precv_init
    Barrier_init Bcast_init Reduce_init Allreduce_init Scan_init Exscan_init
    Gather_init Gatherv_init Scatter_init Scatterv_init Allgather_init Allgatherv_init
    Alltoall_init Alltoallv_init Alltoallw_init Reduce_scatter_init Reduce_scatter_block_init
    Neighbor_allgather_init Neighbor_allgatherv_init Neighbor_alltoall_init
    Neighbor_alltoallv_init Neighbor_alltoallw_init
}
