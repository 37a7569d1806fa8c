//! Collective calls. Arguments that the standard says a rank ignores are never looked at.

use super::abi::{Abi, Handles, Word, bytes};
use super::call::Payload::Block;
use super::call::{Payload, Size, elements};
use crate::event::{ANY, Collective, Op};
use crate::trace::Tracer;
use crate::trace::comms::Comm;

/// The bytes of the block for each peer, by the peer's index.
type Blocks<'a> = &'a dyn Fn(usize) -> u64;

/// Blocks of one size, which is worked out only when it is asked for.
unsafe fn each(count: impl Into<i64> + Copy, datatype: Word) -> impl Fn(usize) -> u64 {
    move |_| bytes(count, datatype)
}

/// Blocks whose counts are in an array.
unsafe fn varied(counts: *const (impl Into<i64> + Copy), datatype: Word) -> impl Fn(usize) -> u64 {
    move |index| bytes(*counts.add(index), datatype)
}

/// Blocks whose counts and datatypes are in arrays.
unsafe fn typed(
    abi: Abi,
    counts: *const (impl Into<i64> + Copy),
    of: Handles,
) -> impl Fn(usize) -> u64 {
    move |index| bytes(*counts.add(index), abi.handle_at(of, index).1)
}

/// Between two groups, a rank that names no root takes no part, and its datatype may be invalid.
fn rooted_block(size: Size, root: i32) -> Payload {
    if root < 0 { Payload::Nothing } else { Block(size) }
}

/// Whether data flows from the root or to it.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    FromRoot,
    ToRoot,
}

impl Comm {
    /// The other ranks whose blocks are not empty, with their bytes.
    fn others(&self, blocks: Blocks<'_>) -> Vec<(u32, u64)> {
        let others =
            self.peers.iter().enumerate().filter(|&(index, _)| self.inter || index != self.own);
        others.map(|(index, &peer)| (peer, blocks(index))).filter(|other| other.1 > 0).collect()
    }

    /// A collective in which these blocks go straight to their ranks and come from theirs.
    fn direct(&self, sends: Vec<(u32, u64)>, receives: Vec<(u32, u64)>) -> Op {
        self.exchange(sends, receives.into_iter().map(|(peer, _)| peer).collect())
    }

    /// A collective in which each member has a block of its own size.
    fn sized(&self, kind: Collective, blocks: Blocks<'_>) -> Op {
        let sizes: Vec<_> = (0..self.peers.len()).map(blocks).collect();
        Op::Collective {
            kind,
            comm: self.number,
            root: ANY,
            bytes: sizes[self.own],
            sizes,
            request: 0,
        }
    }
}

impl Tracer {
    /// Plans one operation on a communicator.
    unsafe fn plan(&mut self, comm: Word, op: impl FnOnce(&Comm) -> Op) {
        let op = self.comm(comm).as_ref().map(op);
        self.ops.extend(op);
    }

    /// Plans a collective with a root, which sees `at_root` while the others see `elsewhere`.
    /// With no `kind`, or between two groups, the root deals with each rank directly.
    unsafe fn rooted(
        &mut self,
        kind: Option<Collective>,
        flow: Flow,
        at_root: Blocks<'_>,
        elsewhere: Blocks<'_>,
        root: i32,
        comm: Word,
    ) {
        let inter_root = self.abi.root;
        self.plan(comm, |comm| {
            let is_root = root == if comm.inter { inter_root } else { comm.own as i32 };
            if let (Some(kind), Some(root), false) = (kind, comm.peer(root), comm.inter) {
                return comm.collective(
                    kind,
                    root,
                    if is_root { at_root(0) } else { elsewhere(0) },
                );
            }
            let blocks = if is_root {
                comm.others(at_root)
            } else {
                comm.peer(root)
                    .map(|root| (root, elsewhere(0)))
                    .filter(|b| b.1 > 0)
                    .into_iter()
                    .collect()
            };
            let sends = is_root == (flow == Flow::FromRoot);
            if sends { comm.direct(blocks, Vec::new()) } else { comm.direct(Vec::new(), blocks) }
        });
    }

    /// Plans an exchange of blocks between every pair.
    unsafe fn all_pairs(&mut self, data: Word, sent: Blocks<'_>, received: Blocks<'_>, comm: Word) {
        let sent = if data == self.abi.in_place { received } else { sent };
        self.plan(comm, |comm| comm.direct(comm.others(sent), comm.others(received)));
    }

    /// Plans an `Allgather` or `Alltoall`.
    unsafe fn regular(
        &mut self,
        kind: Collective,
        sent: Blocks<'_>,
        received: Blocks<'_>,
        comm: Word,
    ) {
        self.plan(comm, |comm| {
            comm.among_all(kind, if comm.inter { sent(0) } else { received(0) })
        });
    }

    unsafe fn allgatherv(&mut self, sent: Blocks<'_>, received: Blocks<'_>, comm: Word) {
        self.plan(comm, |comm| match comm.inter {
            true => comm.direct(comm.others(sent), comm.others(received)),
            false => comm.sized(Collective::Allgather, received),
        });
    }

    unsafe fn reduce_scatter(&mut self, blocks: Blocks<'_>, comm: Word) {
        self.plan(comm, |comm| match comm.inter {
            true => comm.among_all(Collective::ReduceScatter, blocks(comm.own)),
            false => comm.sized(Collective::ReduceScatter, blocks),
        });
    }

    /// Plans an exchange with the neighbours in a communicator's topology.
    unsafe fn neighbours(&mut self, sent: Blocks<'_>, handle: Word) {
        let (sources, targets) = neighbours(self.abi, handle);
        self.plan(handle, |comm| {
            let sends =
                targets.iter().enumerate().filter_map(|(i, &to)| Some((comm.peer(to)?, sent(i))));
            comm.exchange(
                sends.collect(),
                sources.iter().filter_map(|&from| comm.peer(from)).collect(),
            )
        });
    }
}

/// The sources and the targets of this rank.
unsafe fn neighbours(abi: Abi, comm: Word) -> (Vec<i32>, Vec<i32>) {
    let mut kind = 0_i32;
    pmpi!(Topo_test(comm, &raw mut kind));
    if kind == abi.cartesian {
        let both = cartesian_neighbours(comm);
        (both.clone(), both)
    } else if kind == abi.graph {
        let both = graph_neighbours(comm);
        (both.clone(), both)
    } else {
        distributed_graph_neighbours(comm)
    }
}

unsafe fn cartesian_neighbours(comm: Word) -> Vec<i32> {
    let mut axes = 0_i32;
    pmpi!(Cartdim_get(comm, &raw mut axes));
    let mut ranks = vec![0_i32; 2 * axes as usize];
    for (axis, pair) in ranks.chunks_mut(2).enumerate() {
        pmpi!(Cart_shift(comm, axis, 1, &raw mut pair[0], &raw mut pair[1]));
    }
    ranks
}

unsafe fn graph_neighbours(comm: Word) -> Vec<i32> {
    let mut own = 0_i32;
    let mut count = 0_i32;
    pmpi!(Comm_rank(comm, &raw mut own));
    pmpi!(Graph_neighbors_count(comm, own, &raw mut count));
    let mut ranks = vec![0_i32; count as usize];
    pmpi!(Graph_neighbors(comm, own, count, ranks.as_mut_ptr()));
    ranks
}

unsafe fn distributed_graph_neighbours(comm: Word) -> (Vec<i32>, Vec<i32>) {
    let mut ins = 0_i32;
    let mut outs = 0_i32;
    let mut is_weighted = 0_i32;
    pmpi!(Dist_graph_neighbors_count(comm, &raw mut ins, &raw mut outs, &raw mut is_weighted));
    let mut sources = vec![0_i32; ins as usize];
    let mut targets = vec![0_i32; outs as usize];
    let mut weights = vec![0_i32; 1 + ins.max(outs) as usize];
    let weights = weights.as_mut_ptr();
    pmpi!(Dist_graph_neighbors(
        comm,
        ins,
        sources.as_mut_ptr(),
        weights,
        outs,
        targets.as_mut_ptr(),
        weights
    ));
    (sources, targets)
}

/// Wraps the blocking, the nonblocking and the persistent form of each collective.
macro_rules! collectives {
    ($family:ident $tracer:ident;
     $($blocking:ident $nonblocking:ident $persistent:ident ($($args:tt)*) $payload:tt {$($plan:tt)*})*) => {
        $family! { $tracer; $(
            $blocking($($args)*) $payload { $($plan)* } {}
            $nonblocking($($args)*, request: Handles) $payload
                { $($plan)* let slot = $tracer.nonblocking(); }
                { $tracer.opened(request, slot); }
            $persistent($($args)*, info: Word, request: Handles) []
                { $($plan)* let op = $tracer.ops.pop(); }
                { $tracer.persist(request, op, None); }
        )* }
    };
}

collectives! { mpi tracer;
    Barrier Ibarrier Barrier_init(comm: Word) [] { tracer.plan(comm, Comm::barrier); }
}

collectives! { counted tracer;
    Bcast Ibcast Bcast_init(data: Word, count: Count, datatype: Word, root: i32, comm: Word)
        [rooted_block(elements(count, datatype), root)]
        { let at_root = each(count, datatype);
          let elsewhere = each(count, datatype);
          tracer.rooted(Some(Collective::Bcast), Flow::FromRoot, &at_root, &elsewhere, root, comm); }
    Reduce Ireduce Reduce_init(data: Word, into: Word, count: Count, datatype: Word, op: Word,
            root: i32, comm: Word) [rooted_block(elements(count, datatype), root)]
        { let at_root = each(count, datatype);
          let elsewhere = each(count, datatype);
          tracer.rooted(Some(Collective::Reduce), Flow::ToRoot, &at_root, &elsewhere, root, comm); }
    Gather Igather Gather_init(data: Word, count: Count, datatype: Word, into: Word,
            other_count: Count, other_type: Word, root: i32, comm: Word) []
        { let at_root = each(other_count, other_type);
          let elsewhere = each(count, datatype);
          tracer.rooted(Some(Collective::Gather), Flow::ToRoot, &at_root, &elsewhere, root, comm); }
    Scatter Iscatter Scatter_init(data: Word, count: Count, datatype: Word, into: Word,
            other_count: Count, other_type: Word, root: i32, comm: Word) []
        { let at_root = each(count, datatype);
          let elsewhere = each(other_count, other_type);
          tracer.rooted(Some(Collective::Scatter), Flow::FromRoot, &at_root, &elsewhere, root, comm); }
    Gatherv Igatherv Gatherv_init(data: Word, count: Count, datatype: Word, into: Word,
            other_count: *const Count, at: Word, other_type: Word, root: i32, comm: Word) []
        { let at_root = varied(other_count, other_type);
          let elsewhere = each(count, datatype);
          tracer.rooted(None, Flow::ToRoot, &at_root, &elsewhere, root, comm); }
    Scatterv Iscatterv Scatterv_init(data: Word, count: *const Count, at: Word, datatype: Word,
            into: Word, other_count: Count, other_type: Word, root: i32, comm: Word) []
        { let at_root = varied(count, datatype);
          let elsewhere = each(other_count, other_type);
          tracer.rooted(None, Flow::FromRoot, &at_root, &elsewhere, root, comm); }
    Allreduce Iallreduce Allreduce_init(data: Word, into: Word, count: Count, datatype: Word,
            op: Word, comm: Word) [Block(elements(count, datatype))]
        { tracer.plan(comm, |comm| comm.among_all(Collective::Allreduce, bytes(count, datatype))); }
    Scan Iscan Scan_init(data: Word, into: Word, count: Count, datatype: Word, op: Word, comm: Word)
        [Block(elements(count, datatype))]
        { tracer.plan(comm, |comm| comm.among_all(Collective::Scan, bytes(count, datatype))); }
    Exscan Iexscan Exscan_init(data: Word, into: Word, count: Count, datatype: Word, op: Word,
            comm: Word) [Block(elements(count, datatype))]
        { tracer.plan(comm, |comm| comm.among_all(Collective::Scan, bytes(count, datatype))); }
    Allgather Iallgather Allgather_init(data: Word, count: Count, datatype: Word, into: Word,
            other_count: Count, other_type: Word, comm: Word)
                [Block(elements(other_count, other_type))]
        { tracer.regular(Collective::Allgather, &each(count, datatype), &each(other_count,
          other_type), comm); }
    Alltoall Ialltoall Alltoall_init(data: Word, count: Count, datatype: Word, into: Word,
            other_count: Count, other_type: Word, comm: Word)
                [Block(elements(other_count, other_type))]
        { tracer.regular(Collective::Alltoall, &each(count, datatype), &each(other_count,
          other_type), comm); }
    Allgatherv Iallgatherv Allgatherv_init(data: Word, count: Count, datatype: Word, into: Word,
            other_count: *const Count, at: Word, other_type: Word, comm: Word) []
        { tracer.allgatherv(&each(count, datatype), &varied(other_count, other_type), comm); }
    Alltoallv Ialltoallv Alltoallv_init(data: Word, count: *const Count, from: Word, datatype: Word,
            into: Word, other_count: *const Count, at: Word, other_type: Word, comm: Word) []
        { tracer.all_pairs(data, &varied(count, datatype), &varied(other_count, other_type), comm);
          }
    Alltoallw Ialltoallw Alltoallw_init(data: Word, count: *const Count, from: Word,
            datatype: Handles, into: Word, other_count: *const Count, at: Word, other_type: Handles,
                    comm: Word) []
        { let abi = tracer.abi;
          tracer.all_pairs(data, &typed(abi, count, datatype), &typed(abi, other_count, other_type),
                  comm); }
    Reduce_scatter Ireduce_scatter Reduce_scatter_init(data: Word, into: Word, count: *const Count,
            datatype: Word, op: Word, comm: Word) []
        { tracer.reduce_scatter(&varied(count, datatype), comm); }
    Reduce_scatter_block Ireduce_scatter_block Reduce_scatter_block_init(data: Word, into: Word,
            count: Count, datatype: Word, op: Word, comm: Word) [Block(elements(count, datatype))]
        { tracer.reduce_scatter(&each(count, datatype), comm); }
    Neighbor_allgather Ineighbor_allgather Neighbor_allgather_init(data: Word, count: Count,
            datatype: Word, into: Word, other_count: Count, other_type: Word, comm: Word)
                [Block(elements(count, datatype))]
        { tracer.neighbours(&each(count, datatype), comm); }
    Neighbor_allgatherv Ineighbor_allgatherv Neighbor_allgatherv_init(data: Word, count: Count,
            datatype: Word, into: Word, other_count: Word, at: Word, other_type: Word, comm: Word)
                [Block(elements(count, datatype))]
        { tracer.neighbours(&each(count, datatype), comm); }
    Neighbor_alltoall Ineighbor_alltoall Neighbor_alltoall_init(data: Word, count: Count,
            datatype: Word, into: Word, other_count: Count, other_type: Word, comm: Word)
                [Block(elements(count, datatype))]
        { tracer.neighbours(&each(count, datatype), comm); }
    Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallv_init(data: Word, count: *const Count,
            from: Word, datatype: Word, into: Word, other_count: Word, at: Word, other_type: Word,
                    comm: Word) []
        { tracer.neighbours(&varied(count, datatype), comm); }
    Neighbor_alltoallw Ineighbor_alltoallw Neighbor_alltoallw_init(data: Word, count: *const Count,
            from: Word, datatype: Handles, into: Word, other_count: Word, at: Word,
                    other_type: Word, comm: Word) []
        { let abi = tracer.abi; tracer.neighbours(&typed(abi, count, datatype), comm); }
}
