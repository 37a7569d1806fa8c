//! Collective calls. Arguments that the standard says a rank ignores are never looked at.

use super::abi::{Abi, Handles, Word, bytes};
use super::call::Payload::Block;
use super::call::elements;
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
        (kind, flow): (Option<Collective>, Flow),
        (at_root, elsewhere): (Blocks<'_>, Blocks<'_>),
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
    Bcast Ibcast Bcast_init(data: Word, n: Count, of: Word, root: i32, comm: Word) [Block(elements(n, of))]
        { tracer.rooted((Some(Collective::Bcast), Flow::FromRoot), (&each(n, of), &each(n, of)), root, comm); }
    Reduce Ireduce Reduce_init(data: Word, into: Word, n: Count, of: Word, op: Word, root: i32, comm: Word) [Block(elements(n, of))]
        { tracer.rooted((Some(Collective::Reduce), Flow::ToRoot), (&each(n, of), &each(n, of)), root, comm); }
    Gather Igather Gather_init(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, root: i32, comm: Word) []
        { tracer.rooted((Some(Collective::Gather), Flow::ToRoot), (&each(m, m_of), &each(n, of)), root, comm); }
    Scatter Iscatter Scatter_init(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, root: i32, comm: Word) []
        { tracer.rooted((Some(Collective::Scatter), Flow::FromRoot), (&each(n, of), &each(m, m_of)), root, comm); }
    Gatherv Igatherv Gatherv_init(data: Word, n: Count, of: Word, into: Word, m: *const Count, at: Word, m_of: Word,
                     root: i32, comm: Word) []
        { tracer.rooted((None, Flow::ToRoot), (&varied(m, m_of), &each(n, of)), root, comm); }
    Scatterv Iscatterv Scatterv_init(data: Word, n: *const Count, at: Word, of: Word, into: Word, m: Count, m_of: Word,
                       root: i32, comm: Word) []
        { tracer.rooted((None, Flow::FromRoot), (&varied(n, of), &each(m, m_of)), root, comm); }
    Allreduce Iallreduce Allreduce_init(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word) [Block(elements(n, of))]
        { tracer.plan(comm, |comm| comm.among_all(Collective::Allreduce, bytes(n, of))); }
    Scan Iscan Scan_init(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word) [Block(elements(n, of))]
        { tracer.plan(comm, |comm| comm.among_all(Collective::Scan, bytes(n, of))); }
    Exscan Iexscan Exscan_init(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word) [Block(elements(n, of))]
        { tracer.plan(comm, |comm| comm.among_all(Collective::Scan, bytes(n, of))); }
    Allgather Iallgather Allgather_init(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, comm: Word) [Block(elements(m, m_of))]
        { tracer.regular(Collective::Allgather, &each(n, of), &each(m, m_of), comm); }
    Alltoall Ialltoall Alltoall_init(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, comm: Word) [Block(elements(m, m_of))]
        { tracer.regular(Collective::Alltoall, &each(n, of), &each(m, m_of), comm); }
    Allgatherv Iallgatherv Allgatherv_init(data: Word, n: Count, of: Word, into: Word, m: *const Count, at: Word,
                           m_of: Word, comm: Word) []
        { tracer.allgatherv(&each(n, of), &varied(m, m_of), comm); }
    Alltoallv Ialltoallv Alltoallv_init(data: Word, n: *const Count, from: Word, of: Word, into: Word, m: *const Count,
                         at: Word, m_of: Word, comm: Word) []
        { tracer.all_pairs(data, &varied(n, of), &varied(m, m_of), comm); }
    Alltoallw Ialltoallw Alltoallw_init(data: Word, n: *const Count, from: Word, of: Handles, into: Word,
                         m: *const Count, at: Word, m_of: Handles, comm: Word) []
        { let abi = tracer.abi; tracer.all_pairs(data, &typed(abi, n, of), &typed(abi, m, m_of), comm); }
    Reduce_scatter Ireduce_scatter Reduce_scatter_init(data: Word, into: Word, n: *const Count, of: Word, op: Word, comm: Word) []
        { tracer.reduce_scatter(&varied(n, of), comm); }
    Reduce_scatter_block Ireduce_scatter_block Reduce_scatter_block_init(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word) [Block(elements(n, of))]
        { tracer.reduce_scatter(&each(n, of), comm); }
    Neighbor_allgather Ineighbor_allgather Neighbor_allgather_init(data: Word, n: Count, of: Word, into: Word, m: Count,
                                           m_of: Word, comm: Word) [Block(elements(n, of))]
        { tracer.neighbours(&each(n, of), comm); }
    Neighbor_allgatherv Ineighbor_allgatherv Neighbor_allgatherv_init(data: Word, n: Count, of: Word, into: Word, m: Word, at: Word,
                                             m_of: Word, comm: Word) [Block(elements(n, of))]
        { tracer.neighbours(&each(n, of), comm); }
    Neighbor_alltoall Ineighbor_alltoall Neighbor_alltoall_init(data: Word, n: Count, of: Word, into: Word, m: Count,
                                         m_of: Word, comm: Word) [Block(elements(n, of))]
        { tracer.neighbours(&each(n, of), comm); }
    Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallv_init(data: Word, n: *const Count, from: Word, of: Word, into: Word,
                                           m: Word, at: Word, m_of: Word, comm: Word) []
        { tracer.neighbours(&varied(n, of), comm); }
    Neighbor_alltoallw Ineighbor_alltoallw Neighbor_alltoallw_init(data: Word, n: *const Count, from: Word, of: Handles, into: Word,
                                           m: Word, at: Word, m_of: Word, comm: Word) []
        { let abi = tracer.abi; tracer.neighbours(&typed(abi, n, of), comm); }
}
