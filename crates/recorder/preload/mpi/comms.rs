//! The calls that make and free communicators.

use super::abi::{Handles, Word};
use super::openings::world_group;
use crate::event::{Collective, Op};
use crate::trace::Tracer;
use crate::trace::comms::Comm;

impl Tracer {
    /// The job's ranks for the members of a group, unless some are of another job.
    pub unsafe fn members(&self, group: Word) -> Option<Vec<u32>> {
        let mut size = 0_i32;
        pmpi!(Group_size(group, &raw mut size));
        let indexes = Vec::from_iter(0..size);
        let mut ranks = vec![0_i32; size as usize];
        let mut world = world_group(&self.abi)?;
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
        let mut inter = 0_i32;
        let mut group: Word = 0;
        pmpi!(Comm_test_inter(handle, &raw mut inter));
        pmpi!(Comm_group(handle, &raw mut group));
        let members = self.members(group);
        pmpi!(Group_free(&raw mut group));
        let mut others = Some(Vec::new());
        if inter != 0 {
            pmpi!(Comm_remote_group(handle, &raw mut group));
            others = self.members(group);
            pmpi!(Group_free(&raw mut group));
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

    /// The same, for a communicator that its own members agreed on, with no parent.
    unsafe fn created_by_members(&mut self, new: Handles) {
        self.created(new);
        let handle = self.abi.handle(new);
        if handle != self.abi.null_comm {
            self.agree(handle);
        }
    }

    /// The same, for a duplicate that may not be asked about until its request ends.
    unsafe fn duplicating(&mut self, old: Word, new: Handles) {
        let comm = self.define_like(old);
        self.comms.by_handle.insert(self.abi.handle(new), comm);
    }
}

mpi! { tracer;
    Comm_dup(comm: Word, new: Handles) [] { tracer.agree(comm); } { tracer.created(new); }
    Comm_dup_with_info(comm: Word, info: Word, new: Handles) [] { tracer.agree(comm); }
        { tracer.created(new); }
    Comm_idup(comm: Word, new: Handles, request: Handles) []
        { tracer.agree(comm); let slot = tracer.nonblocking(); }
        { tracer.duplicating(comm, new); tracer.opened(request, slot); }
    Comm_create(comm: Word, group: Word, new: Handles) [] { tracer.agree(comm); }
        { tracer.created(new); }
    Comm_create_group(comm: Word, group: Word, tag: i32, new: Handles) []
        {} { tracer.created_by_members(new); }
    Comm_create_from_group(group: Word, tag: Word, info: Word, handler: Word, new: Handles) []
        {} { tracer.created_by_members(new); }
    Intercomm_create_from_groups(group: Word, leader: i32, other_group: Word, other_leader: i32,
            tag: Word, info: Word, handler: Word, new: Handles) []
        {} { tracer.created_by_members(new); }
    Comm_idup_with_info(comm: Word, info: Word, new: Handles, request: Handles) []
        { tracer.agree(comm); let slot = tracer.nonblocking(); }
        { tracer.duplicating(comm, new); tracer.opened(request, slot); }
    Comm_split(comm: Word, colour: i32, key: i32, new: Handles) [] { tracer.agree(comm); }
        { tracer.created(new); }
    Comm_split_type(comm: Word, kind: i32, key: i32, info: Word, new: Handles) []
        { tracer.agree(comm); } { tracer.created(new); }
    Cart_create(comm: Word, rank: i32, extents: Word, periods: Word, reorder: i32, new: Handles) []
        { tracer.agree(comm); } { tracer.created(new); }
    Cart_sub(comm: Word, kept: Word, new: Handles) [] { tracer.agree(comm); }
        { tracer.created(new); }
    Graph_create(comm: Word, nodes: i32, index: Word, edges: Word, reorder: i32, new: Handles) []
        { tracer.agree(comm); } { tracer.created(new); }
    Dist_graph_create(comm: Word, count: i32, sources: Word, degrees: Word, targets: Word,
            weights: Word, info: Word, reorder: i32, new: Handles) []
        { tracer.agree(comm); } { tracer.created(new); }
    Dist_graph_create_adjacent(comm: Word, ins: i32, sources: Word, in_weights: Word, outs: i32,
            targets: Word, out_weights: Word, info: Word, reorder: i32, new: Handles) []
        { tracer.agree(comm); } { tracer.created(new); }
    Intercomm_create(comm: Word, leader: i32, bridge: Word, other: i32, tag: i32, new: Handles) []
        {} { tracer.created_by_members(new); }
    Intercomm_merge(comm: Word, high: i32, new: Handles) [] { tracer.agree(comm); }
        { tracer.created(new); }
    Comm_free(comm: Handles) [] { let handle = tracer.abi.handle(comm); }
        { tracer.comms.by_handle.remove(&handle); }
    Comm_disconnect(comm: Handles) []
        { let handle = tracer.abi.handle(comm); } { tracer.comms.by_handle.remove(&handle); }
}
