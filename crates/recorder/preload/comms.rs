//! Communicators: who is in each, as ranks of the whole job.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::abi::{Handles, Word};
use crate::event::{ANY, Collective, Op};
use crate::recorder::Recorder;

/// A communicator that the trace has defined.
#[derive(Clone)]
pub struct Comm {
    pub number: u32,
    /// This rank's position in its own group.
    pub own: usize,
    /// The ranks that this one addresses: the remote group, in an intercommunicator.
    pub peers: Arc<[u32]>,
    pub inter: bool,
}

impl Comm {
    /// The job's rank for `index`, or `None` for `MPI_PROC_NULL` and the like.
    pub fn peer(&self, index: i32) -> Option<u32> {
        self.peers.get(usize::try_from(index).ok()?).copied()
    }

    /// A collective in which every member has a block of `bytes`.
    pub fn collective(&self, kind: Collective, root: u32, bytes: u64) -> Op {
        Op::Collective { kind, comm: self.number, root, bytes, sizes: Vec::new(), request: 0 }
    }

    /// A blocking exchange of single messages.
    pub fn exchange(&self, sends: Vec<(u32, u64)>, sources: Vec<u32>) -> Op {
        Op::Exchange { comm: self.number, sends, sources, request: 0 }
    }

    /// A collective with no root. Between two groups, each member sends to all of the other.
    pub fn among_all(&self, kind: Collective, bytes: u64) -> Op {
        if self.inter {
            self.exchange(
                self.peers.iter().map(|&peer| (peer, bytes)).collect(),
                self.peers.to_vec(),
            )
        } else {
            self.collective(kind, ANY, bytes)
        }
    }

    pub fn barrier(&self) -> Op {
        self.among_all(Collective::Barrier, 0)
    }
}

/// What the handles of the program stand for.
pub struct Comms {
    pub world: Comm,
    /// `None` stands for a communicator that reaches outside the job.
    by_handle: BTreeMap<Word, Option<Comm>>,
    /// The communicators of windows and files.
    pub attached: BTreeMap<Word, Comm>,
    defined: u32,
}

impl Comms {
    pub fn new(handle: Word, rank: u32, ranks: u32) -> Self {
        let world =
            Comm { number: 0, own: rank as usize, peers: (0..ranks).collect(), inter: false };
        let by_handle = BTreeMap::from([(handle, Some(world.clone()))]);
        Self { world, by_handle, attached: BTreeMap::new(), defined: 0 }
    }
}

impl Recorder {
    /// The job's ranks for the members of a group, unless some are of another job.
    pub unsafe fn members(&self, group: Word) -> Option<Vec<u32>> {
        let (mut size, mut world) = (0i32, 0 as Word);
        pmpi!(Group_size(group, &raw mut size));
        let (indexes, mut ranks): (Vec<i32>, _) = ((0..size).collect(), vec![0i32; size as usize]);
        pmpi!(Comm_group(self.abi.world, &raw mut world));
        pmpi!(Group_translate_ranks(group, size, indexes.as_ptr(), world, ranks.as_mut_ptr()));
        pmpi!(Group_free(&raw mut world));
        ranks.into_iter().map(|rank| rank.try_into().ok()).collect()
    }

    /// Adds a communicator to the trace.
    pub fn define_comm(&mut self, local: Vec<u32>, remote: Vec<u32>) -> Option<Comm> {
        let own = local.iter().position(|&rank| rank as usize == self.comms.world.own)?;
        let inter = !remote.is_empty();
        let peers = if inter { &remote } else { &local }.as_slice().into();
        self.define(&Op::Comm { local, remote });
        self.comms.defined += 1;
        Some(Comm { number: self.comms.defined, own, peers, inter })
    }

    /// Defines a new communicator with the groups of `handle`.
    unsafe fn define_like(&mut self, handle: Word) -> Option<Comm> {
        let (mut inter, mut local, mut remote) = (0i32, 0 as Word, 0 as Word);
        pmpi!(Comm_test_inter(handle, &raw mut inter));
        pmpi!(Comm_group(handle, &raw mut local));
        let (members, mut others) = (self.members(local), Some(Vec::new()));
        pmpi!(Group_free(&raw mut local));
        if inter != 0 {
            pmpi!(Comm_remote_group(handle, &raw mut remote));
            others = self.members(remote);
            pmpi!(Group_free(&raw mut remote));
        }
        self.define_comm(members?, others?)
    }

    /// The communicator behind a handle. If it cannot be described, the call is marked so.
    pub unsafe fn comm(&mut self, handle: Word) -> Option<Comm> {
        let handle = self.abi.key(handle);
        let comm = match self.comms.by_handle.get(&handle) {
            Some(known) => known.clone(),
            None if handle == self.abi.null_comm => None,
            None => {
                let comm = self.define_like(handle);
                self.comms.by_handle.insert(handle, comm.clone());
                comm
            }
        };
        if comm.is_none() {
            self.ops.push(Op::Unmodelled);
        }
        comm
    }

    /// Plans the round in which the members of `handle` agree on a new context.
    pub unsafe fn agree(&mut self, handle: Word) {
        let op = self.comm(handle).map(|comm| comm.among_all(Collective::Allreduce, 4));
        self.ops.extend(op);
    }

    /// Notes the communicator that a call left at `new`.
    unsafe fn created(&mut self, new: Handles) {
        let handle = self.abi.handle(new);
        self.comms.by_handle.remove(&handle);
        if handle != self.abi.null_comm {
            self.comm(handle);
        }
    }

    /// The same, for a duplicate that may not be asked about until its request ends.
    unsafe fn duplicating(&mut self, old: Word, new: Handles) {
        let comm = self.define_like(old);
        self.comms.by_handle.insert(self.abi.handle(new), comm);
    }
}

mpi! { r;
    Comm_dup(comm: Word, new: Handles) { r.agree(comm); } { r.created(new); }
    Comm_dup_with_info(comm: Word, info: Word, new: Handles) { r.agree(comm); } { r.created(new); }
    Comm_idup(comm: Word, new: Handles, request: Handles)
        { r.agree(comm); let slot = r.nonblocking(); }
        { r.duplicating(comm, new); r.opened(request, slot); }
    Comm_create(comm: Word, group: Word, new: Handles) { r.agree(comm); } { r.created(new); }
    Comm_create_group(comm: Word, group: Word, tag: i32, new: Handles)
        {} { r.created(new); let made = r.abi.handle(new); if made != r.abi.null_comm { r.agree(made); } }
    Comm_split(comm: Word, colour: i32, key: i32, new: Handles) { r.agree(comm); } { r.created(new); }
    Comm_split_type(comm: Word, kind: i32, key: i32, info: Word, new: Handles)
        { r.agree(comm); } { r.created(new); }
    Cart_create(comm: Word, rank: i32, extents: Word, periods: Word, reorder: i32, new: Handles)
        { r.agree(comm); } { r.created(new); }
    Cart_sub(comm: Word, kept: Word, new: Handles) { r.agree(comm); } { r.created(new); }
    Graph_create(comm: Word, nodes: i32, index: Word, edges: Word, reorder: i32, new: Handles)
        { r.agree(comm); } { r.created(new); }
    Dist_graph_create(comm: Word, n: i32, sources: Word, degrees: Word, targets: Word, weights: Word,
                      info: Word, reorder: i32, new: Handles)
        { r.agree(comm); } { r.created(new); }
    Dist_graph_create_adjacent(comm: Word, ins: i32, sources: Word, in_weights: Word, outs: i32,
                               targets: Word, out_weights: Word, info: Word, reorder: i32, new: Handles)
        { r.agree(comm); } { r.created(new); }
    Intercomm_create(comm: Word, leader: i32, bridge: Word, other: i32, tag: i32, new: Handles)
        {} { r.created(new); let made = r.abi.handle(new); r.agree(made); }
    Intercomm_merge(comm: Word, high: i32, new: Handles) { r.agree(comm); } { r.created(new); }
    Comm_free(comm: Handles) { let handle = r.abi.handle(comm); } { r.comms.by_handle.remove(&handle); }
    Comm_disconnect(comm: Handles)
        { let handle = r.abi.handle(comm); } { r.comms.by_handle.remove(&handle); }
}
