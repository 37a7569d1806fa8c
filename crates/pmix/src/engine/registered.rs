//! What the server knows of each job.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::interface::{Data, Describe, JobRegistration};
use super::peer::ReplyTo;
use crate::keys;
use crate::process::{Proc, Rank};
use crate::value::{Info, Value};
use crate::wire::{Encoding, RANK_BLOB, Writer};

/// A job of up to this many ranks is described to its ranks in full when they start. A larger one
/// tells them of their own node, and of other ranks when asked.
const DESCRIBED_IN_FULL: u32 = 4096;

/// One of a job's ranks on this node.
#[derive(Default)]
pub(super) struct LocalRank {
    /// Whether it has initialised and not yet finalised.
    pub(super) owes_finalize: bool,
    pub(super) has_exited: bool,
    /// What it has committed for ranks of this node, once it has committed.
    pub(super) local_data: Option<Vec<Info>>,
    /// What it has committed for ranks of other nodes, once it has committed.
    pub(super) remote_data: Option<Vec<Info>>,
    /// Whether a fence has carried its data to other nodes.
    pub(super) was_collected: bool,
    /// Whether it has committed since.
    pub(super) has_changed: bool,
}

/// A job's keys and values in PMI-1 and PMI-2.
#[derive(Default)]
pub(super) struct PmiStore {
    pub(super) values: HashMap<String, String>,
    /// What was put on this node since the last barrier.
    pub(super) unshared: Vec<Info>,
    /// The values that only this node's ranks share.
    pub(super) node_values: HashMap<String, String>,
    /// The requests that wait for such a value, with its key.
    pub(super) waiting: Vec<(String, ReplyTo)>,
}

/// A job that the host has made known, whether or not it has ranks on this node.
pub(super) struct RegisteredJob {
    pub(super) size: u32,
    pub(super) description: Arc<dyn Describe>,
    /// The description as clients are sent it, in each encoding that has been asked for.
    encoded: BTreeMap<Encoding, Vec<u8>>,
    pub(super) local: BTreeMap<Rank, LocalRank>,
    /// Remote ranks' data that was sent on demand, and is kept current.
    pub(super) learnt: BTreeMap<Rank, Vec<Info>>,
    /// What fences brought, oldest first.
    pub(super) collected: Vec<Arc<Data>>,
    /// The values that ranks gave when they formed groups.
    pub(super) group_values: BTreeMap<Rank, Vec<Info>>,
    /// The ranks, on any node, that have died and will join no collective.
    pub(super) gone: BTreeSet<Rank>,
    /// Whether any fence of its ranks has completed.
    pub(super) has_fenced: bool,
    pub(super) pmi: PmiStore,
}

impl RegisteredJob {
    pub(super) fn new(job: JobRegistration) -> Self {
        Self {
            size: job.size,
            description: job.description,
            encoded: BTreeMap::new(),
            local: job.local.into_iter().map(|rank| (rank, LocalRank::default())).collect(),
            learnt: BTreeMap::new(),
            collected: Vec::new(),
            group_values: BTreeMap::new(),
            gone: BTreeSet::new(),
            has_fenced: false,
            pmi: PmiStore::default(),
        }
    }

    /// The job's description as fields of keys and values.
    pub(super) fn encoded_description(&mut self, encoding: Encoding) -> &[u8] {
        if !self.encoded.contains_key(&encoding) {
            self.encoded.insert(encoding, self.encode_description(encoding));
        }
        &self.encoded[&encoding]
    }

    fn encode_description(&self, encoding: Encoding) -> Vec<u8> {
        let is_in_full = self.size <= DESCRIBED_IN_FULL;
        let ranks: Vec<_> = if is_in_full {
            (0..self.size).map(Rank).collect()
        } else {
            self.local.keys().copied().collect()
        };
        let mut infos = self.job_values(encoding, is_in_full);
        for rank in ranks {
            let blob = Writer::with(encoding)
                .field(&rank)
                .key_values(&self.description.rank(rank))
                .finish();
            infos.push(Info::new(RANK_BLOB, blob));
        }
        Writer::with(encoding).key_values(&infos).finish()
    }

    /// The values of the job as a whole. libpmix 3 knows no values of a node or a program, and looks
    /// for those of its own node among the job's.
    pub(super) fn job_values(&self, encoding: Encoding, every_node: bool) -> Vec<Info> {
        if encoding == Encoding::V41 {
            return self.description.job(every_node);
        }
        let flatten = |info: Info| match (info.key.as_str(), &info.value) {
            (keys::NODE_INFO_ARRAY, Value::Infos(of_node)) => of_node.clone(),
            (keys::APP_INFO_ARRAY, _) => Vec::new(),
            _ => vec![info],
        };
        self.description.job(false).into_iter().flat_map(flatten).collect()
    }

    /// A rank's committed data, if any is here.
    pub(super) fn data_of(&self, proc: &Proc) -> Option<&Vec<Info>> {
        match self.local.get(&proc.rank) {
            Some(local) => local.local_data.as_ref(),
            None => self
                .learnt
                .get(&proc.rank)
                .or_else(|| self.collected.iter().rev().find_map(|data| data.get(proc))),
        }
    }

    /// Whether all that a rank commits comes here without being asked for.
    pub(super) fn is_kept_current(&self, rank: Rank) -> bool {
        self.local.contains_key(&rank) || self.learnt.contains_key(&rank)
    }

    pub(super) fn has_ended(&self, rank: Rank) -> bool {
        self.gone.contains(&rank) || self.local.get(&rank).is_some_and(|local| local.has_exited)
    }
}
