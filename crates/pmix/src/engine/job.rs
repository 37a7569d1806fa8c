//! The jobs that the server knows, and the state of their ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Data, Engine, Output};
use crate::wire::{Writer, rank_blob};
use crate::{Info, Proc, Rank, Status};

/// A job of up to this many ranks is described to its ranks in full when they start. A larger one
/// tells them of their own node, and of other ranks when asked.
const DESCRIBED_IN_FULL: u32 = 4096;

/// Tells what a job looks like. It is asked only when a client needs to know.
pub trait Describe: Send + Sync {
    /// The values of the job, of its programs and of this node, or with `every_node` of them all.
    fn job(&self, every_node: bool) -> Vec<Info>;

    /// The values of one rank.
    fn rank(&self, rank: Rank) -> Vec<Info>;

    /// Which node each rank is on, in PMI-1's notation.
    fn process_mapping(&self) -> Option<String>;
}

/// A job as the host registers it.
pub struct Job {
    pub nspace: String,
    pub size: u32,
    /// The ranks on this node.
    pub local: Vec<Rank>,
    pub description: Arc<dyn Describe>,
}

#[derive(Default)]
pub(super) struct Local {
    /// Whether it has initialised and not yet finalised.
    joined: bool,
    pub(super) exited: bool,
    /// What it committed for this node, and for others.
    pub(super) near: Option<Vec<Info>>,
    pub(super) far: Option<Vec<Info>>,
    /// Whether a fence has carried its data to other nodes, and whether it has changed since.
    pub(super) collected: bool,
    pub(super) changed: bool,
}

pub(super) struct Registered {
    pub(super) size: u32,
    pub(super) description: Arc<dyn Describe>,
    packed: Option<Vec<u8>>,
    pub(super) local: BTreeMap<Rank, Local>,
    /// Remote ranks' data that was sent on demand, and is kept current.
    pub(super) learnt: BTreeMap<Rank, Vec<Info>>,
    /// What fences brought, oldest first.
    pub(super) collected: Vec<Arc<Data>>,
    /// Values that members gave when they formed groups.
    pub(super) grouped: BTreeMap<Rank, Vec<Info>>,
    /// Ranks, on any node, that ended and will join no collective.
    pub(super) gone: BTreeSet<Rank>,
    pub(super) fenced: bool,
    pub(super) pmi1: super::pmi1::Store,
}

impl Registered {
    /// The job's description as fields of keys and values.
    pub(super) fn packed(&mut self) -> &[u8] {
        self.packed.get_or_insert_with(|| {
            let full = self.size <= DESCRIBED_IN_FULL;
            let ranks: Vec<_> = if full {
                (0..self.size).map(Rank).collect()
            } else {
                self.local.keys().copied().collect()
            };
            let mut infos = self.description.job(full);
            infos.extend(ranks.iter().map(|&rank| rank_blob(rank, &self.description.rank(rank))));
            Writer::new().key_values(&infos).finish()
        })
    }
}

impl Engine {
    /// Makes a job known, whether or not it has ranks here.
    pub fn register(&mut self, job: Job) {
        let registered = Registered {
            size: job.size,
            description: job.description,
            packed: None,
            local: job.local.into_iter().map(|rank| (rank, Local::default())).collect(),
            learnt: BTreeMap::new(),
            collected: Vec::new(),
            grouped: BTreeMap::new(),
            gone: BTreeSet::new(),
            fenced: false,
            pmi1: Default::default(),
        };
        self.jobs.insert(job.nspace, registered);
    }

    /// Drops all that concerns a finished job.
    pub fn forget(&mut self, nspace: &str) {
        self.gone(&Proc::all(nspace));
        self.jobs.remove(nspace);
        self.calls.retain(|_, call| call.from.nspace != nspace);
        self.groups.retain(|_, members| members.iter().all(|member| member.nspace != nspace));
        self.kept_events.retain(|kept| !kept.is_only_for(nspace));
        self.retry_gets();
    }

    pub(super) fn local(&mut self, proc: &Proc) -> Option<&mut Local> {
        self.jobs.get_mut(&proc.nspace)?.local.get_mut(&proc.rank)
    }

    pub(super) fn join(&mut self, proc: &Proc) -> Result<(), Status> {
        self.local(proc).filter(|local| !local.exited).ok_or(Status::NOT_FOUND)?.joined = true;
        self.outputs.push_back(Output::Joined(proc.clone()));
        Ok(())
    }

    pub(super) fn finalize(&mut self, proc: &Proc) {
        self.monitors.retain(|monitor| monitor.proc != *proc);
        if let Some(local) = self.local(proc) {
            local.joined = false;
        }
    }

    /// Whether a rank has initialised and not yet finalised.
    pub fn owes_finalize(&self, proc: &Proc) -> bool {
        let local = self.jobs.get(&proc.nspace).and_then(|job| job.local.get(&proc.rank));
        local.is_some_and(|local| local.joined)
    }

    /// A rank of this node has ended. Its data stays, and nobody waits for it any longer.
    pub fn exited(&mut self, proc: &Proc) {
        self.finalize(proc);
        if let Some(local) = self.local(proc) {
            local.exited = true;
        }
        self.abandon_gatherings(proc);
        self.retry_gets();
    }

    /// A rank on any node, or a whole job, has died: what involves it fails, now and later.
    pub fn gone(&mut self, proc: &Proc) {
        if let Some(job) = self.jobs.get_mut(&proc.nspace) {
            job.gone.insert(proc.rank);
        }
        self.abandon_gatherings(proc);
        self.abandon_calls(proc);
        self.retry_gets();
    }
}
