//! Communicators: who is in each, as ranks of the whole job.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::event::{ANY, Collective, Op};
use crate::mpi::abi::Word;

/// A communicator that the trace has defined.
#[derive(Clone)]
pub struct Comm {
    /// Its number in this rank's trace.
    pub number: u32,
    /// This rank's position in its own group.
    pub own: usize,
    /// The ranks that this one addresses: the remote group, in an intercommunicator.
    pub peers: Arc<[u32]>,
    /// Whether it is an intercommunicator, which joins two groups.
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
    pub by_handle: BTreeMap<Word, Option<Comm>>,
    /// The communicators of windows and files.
    pub attached: BTreeMap<Word, Comm>,
    /// How many the trace has defined.
    pub defined: u32,
}

impl Comms {
    pub fn new(handle: Word, rank: u32, ranks: u32) -> Self {
        let world =
            Comm { number: 0, own: rank as usize, peers: (0..ranks).collect(), inter: false };
        let by_handle = BTreeMap::from([(handle, Some(world.clone()))]);
        Self { world, by_handle, attached: BTreeMap::new(), defined: 0 }
    }
}
