//! Collective calls. Arguments that the standard says a rank ignores are never looked at.

use crate::abi::{Abi, Handles, Word, bytes};
use crate::comms::Comm;
use crate::event::{ANY, Collective, Op};
use crate::recorder::Recorder;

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
    Out,
    In,
}

impl Comm {
    /// The other ranks whose blocks are not empty, with their bytes.
    fn others(&self, blocks: Blocks<'_>) -> Vec<(u32, u64)> {
        let others =
            self.peers.iter().enumerate().filter(|&(index, _)| self.inter || index != self.own);
        others.map(|(index, &peer)| (peer, blocks(index))).filter(|other| other.1 > 0).collect()
    }

    fn direct(&self, sends: Vec<(u32, u64)>, receives: Vec<(u32, u64)>) -> Op {
        self.exchange(sends, receives.into_iter().map(|(peer, _)| peer).collect())
    }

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

impl Recorder {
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
            let sends = is_root == (flow == Flow::Out);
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
    let (mut kind, mut ins, mut outs, mut other) = (0i32, 0i32, 0i32, 0i32);
    pmpi!(Topo_test(comm, &raw mut kind));
    let (graph, cartesian) =
        if abi.library == crate::event::Library::Mpich { (1, 2) } else { (2, 1) };
    if kind == cartesian {
        pmpi!(Cartdim_get(comm, &raw mut ins));
        let mut both = vec![0i32; 2 * ins as usize];
        for (axis, pair) in both.chunks_mut(2).enumerate() {
            pmpi!(Cart_shift(comm, axis, 1, &raw mut pair[0], &raw mut pair[1]));
        }
        return (both.clone(), both);
    } else if kind == graph {
        pmpi!(Comm_rank(comm, &raw mut other));
        pmpi!(Graph_neighbors_count(comm, other, &raw mut ins));
        let mut both = vec![0i32; ins as usize];
        pmpi!(Graph_neighbors(comm, other, ins, both.as_mut_ptr()));
        return (both.clone(), both);
    }
    pmpi!(Dist_graph_neighbors_count(comm, &raw mut ins, &raw mut outs, &raw mut other));
    let (mut sources, mut targets) = (vec![0i32; ins as usize], vec![0i32; outs as usize]);
    let mut weights = vec![0i32; 1 + ins.max(outs) as usize];
    let (from, to, weights) = (sources.as_mut_ptr(), targets.as_mut_ptr(), weights.as_mut_ptr());
    pmpi!(Dist_graph_neighbors(comm, ins, from, weights, outs, to, weights));
    (sources, targets)
}

/// Wraps the blocking and the nonblocking form of each collective.
macro_rules! collectives {
    ($family:ident $r:ident; $($blocking:ident $nonblocking:ident ($($args:tt)*) {$($plan:tt)*})*) => {
        $family! { $r; $(
            $blocking($($args)*) { $($plan)* } {}
            $nonblocking($($args)*, request: Handles)
                { $($plan)* let slot = $r.nonblocking(); } { $r.opened(request, slot); }
        )* }
    };
}

collectives! { mpi r;
    Barrier Ibarrier(comm: Word) { r.plan(comm, Comm::barrier); }
}

collectives! { counted r;
    Bcast Ibcast(data: Word, n: Count, of: Word, root: i32, comm: Word)
        { r.rooted((Some(Collective::Bcast), Flow::Out), (&each(n, of), &each(n, of)), root, comm); }
    Reduce Ireduce(data: Word, into: Word, n: Count, of: Word, op: Word, root: i32, comm: Word)
        { r.rooted((Some(Collective::Reduce), Flow::In), (&each(n, of), &each(n, of)), root, comm); }
    Gather Igather(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, root: i32, comm: Word)
        { r.rooted((Some(Collective::Gather), Flow::In), (&each(m, m_of), &each(n, of)), root, comm); }
    Scatter Iscatter(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, root: i32, comm: Word)
        { r.rooted((Some(Collective::Scatter), Flow::Out), (&each(n, of), &each(m, m_of)), root, comm); }
    Gatherv Igatherv(data: Word, n: Count, of: Word, into: Word, m: *const Count, at: Word, m_of: Word,
                     root: i32, comm: Word)
        { r.rooted((None, Flow::In), (&varied(m, m_of), &each(n, of)), root, comm); }
    Scatterv Iscatterv(data: Word, n: *const Count, at: Word, of: Word, into: Word, m: Count, m_of: Word,
                       root: i32, comm: Word)
        { r.rooted((None, Flow::Out), (&varied(n, of), &each(m, m_of)), root, comm); }
    Allreduce Iallreduce(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word)
        { r.plan(comm, |comm| comm.among_all(Collective::Allreduce, bytes(n, of))); }
    Scan Iscan(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word)
        { r.plan(comm, |comm| comm.among_all(Collective::Scan, bytes(n, of))); }
    Exscan Iexscan(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word)
        { r.plan(comm, |comm| comm.among_all(Collective::Scan, bytes(n, of))); }
    Allgather Iallgather(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, comm: Word)
        { r.regular(Collective::Allgather, &each(n, of), &each(m, m_of), comm); }
    Alltoall Ialltoall(data: Word, n: Count, of: Word, into: Word, m: Count, m_of: Word, comm: Word)
        { r.regular(Collective::Alltoall, &each(n, of), &each(m, m_of), comm); }
    Allgatherv Iallgatherv(data: Word, n: Count, of: Word, into: Word, m: *const Count, at: Word,
                           m_of: Word, comm: Word)
        { r.allgatherv(&each(n, of), &varied(m, m_of), comm); }
    Alltoallv Ialltoallv(data: Word, n: *const Count, from: Word, of: Word, into: Word, m: *const Count,
                         at: Word, m_of: Word, comm: Word)
        { r.all_pairs(data, &varied(n, of), &varied(m, m_of), comm); }
    Alltoallw Ialltoallw(data: Word, n: *const Count, from: Word, of: Handles, into: Word,
                         m: *const Count, at: Word, m_of: Handles, comm: Word)
        { let abi = r.abi; r.all_pairs(data, &typed(abi, n, of), &typed(abi, m, m_of), comm); }
    Reduce_scatter Ireduce_scatter(data: Word, into: Word, n: *const Count, of: Word, op: Word, comm: Word)
        { r.reduce_scatter(&varied(n, of), comm); }
    Reduce_scatter_block Ireduce_scatter_block(data: Word, into: Word, n: Count, of: Word, op: Word, comm: Word)
        { r.reduce_scatter(&each(n, of), comm); }
    Neighbor_allgather Ineighbor_allgather(data: Word, n: Count, of: Word, into: Word, m: Count,
                                           m_of: Word, comm: Word)
        { r.neighbours(&each(n, of), comm); }
    Neighbor_allgatherv Ineighbor_allgatherv(data: Word, n: Count, of: Word, into: Word, m: Word, at: Word,
                                             m_of: Word, comm: Word)
        { r.neighbours(&each(n, of), comm); }
    Neighbor_alltoall Ineighbor_alltoall(data: Word, n: Count, of: Word, into: Word, m: Count,
                                         m_of: Word, comm: Word)
        { r.neighbours(&each(n, of), comm); }
    Neighbor_alltoallv Ineighbor_alltoallv(data: Word, n: *const Count, from: Word, of: Word, into: Word,
                                           m: Word, at: Word, m_of: Word, comm: Word)
        { r.neighbours(&varied(n, of), comm); }
    Neighbor_alltoallw Ineighbor_alltoallw(data: Word, n: *const Count, from: Word, of: Handles, into: Word,
                                           m: Word, at: Word, m_of: Word, comm: Word)
        { let abi = r.abi; r.neighbours(&typed(abi, n, of), comm); }
}
