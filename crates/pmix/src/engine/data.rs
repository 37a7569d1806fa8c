//! Committed data, and the gets that wait for it.

use std::time::Duration;

use super::job::Registered;
use super::{Asker, Data, Engine, Output};
use crate::wire::{Blob, Reader, SCOPE_LOCAL, Writer};
use crate::{Info, Infos, Proc, Rank, Status, keys};

/// A get that cannot be answered yet.
pub(super) struct Get {
    pub(super) asker: Asker,
    /// The name it was asked by, which for a member of a group is not its own.
    alias: Proc,
    owner: Proc,
    /// Empty for all keys.
    key: String,
    immediate: bool,
    pub(super) deadline: Option<Duration>,
}

impl Registered {
    /// A rank's committed data, and whether it is certain to be its latest.
    fn data_of(&self, proc: &Proc) -> (Option<&Vec<Info>>, bool) {
        if let Some(local) = self.local.get(&proc.rank) {
            return (local.near.as_ref(), true);
        }
        match self.learnt.get(&proc.rank) {
            Some(infos) => (Some(infos), true),
            None => (self.collected.iter().rev().find_map(|data| data.get(proc)), false),
        }
    }

    fn has_ended(&self, rank: Rank) -> bool {
        self.gone.contains(&rank) || self.local.get(&rank).is_some_and(|local| local.exited)
    }

    /// The values that answer a get; none if it has to wait.
    fn values_for(&self, get: &Get) -> Option<Result<Vec<Info>, Status>> {
        let holds = |infos: &[Info]| get.key.is_empty() || infos.value(&get.key).is_some();
        let rank = get.owner.rank;
        if rank.0 >= self.size {
            let values = self.description.job(true);
            let committed = self.local.values().filter_map(|local| local.near.as_ref());
            let anyone = committed.chain(self.learnt.values()).find(|infos| holds(infos));
            return Some(Ok(anyone.filter(|_| !holds(&values)).cloned().unwrap_or(values)));
        }
        let (committed, current) = self.data_of(&get.owner);
        if let Some(committed) = committed.filter(|infos| holds(infos)) {
            return Some(Ok(committed.clone()));
        }
        if get.key.starts_with("pmix.") {
            let grouped = self.grouped.get(&rank).cloned().unwrap_or_default();
            return Some(Ok([self.description.rank(rank), grouped].concat()));
        }
        // After a fence, a rank that has committed has said all it meant to, unless the caller
        // shows by a time limit that it expects more.
        let settled = committed.is_some() && current && self.fenced && get.deadline.is_none();
        let hopeless = settled || self.has_ended(rank) || (get.immediate && current);
        hopeless.then_some(Err(Status::NOT_FOUND))
    }
}

impl Engine {
    pub(super) fn commit(&mut self, from: &Proc, r: &mut Reader<'_>) -> Result<(), Status> {
        let local = self.local(from).ok_or(Status::NOT_SUPPORTED)?;
        let (near, far) = (local.near.get_or_insert_default(), local.far.get_or_insert_default());
        while !r.rest().is_empty() {
            let scope: u8 = r.field()?;
            let _count_and_type = (r.signed()?, r.byte()?);
            let store = if scope == SCOPE_LOCAL { &mut *near } else { &mut *far };
            let fresh = Reader::new(&r.item::<Blob>()?.0).key_values()?;
            store.retain(|old| fresh.value(&old.key).is_none());
            store.extend(fresh);
        }
        local.changed = true;
        self.outputs.push_back(Output::Committed(from.clone()));
        self.retry_gets();
        Ok(())
    }

    pub(super) fn get(&mut self, asker: Asker, r: &mut Reader<'_>) -> Result<(), Status> {
        let alias = Proc::new(r.field::<String>()?, r.field()?);
        let directives: Vec<Info> = r.list()?;
        let key = if r.rest().is_empty() { String::new() } else { r.field()? };
        directives.require_only(&[keys::TIMEOUT, keys::IMMEDIATE, keys::OPTIONAL])?;
        let get = Get {
            asker,
            owner: self.member_of_group(&alias).unwrap_or_else(|| alias.clone()),
            alias,
            key,
            immediate: directives.flag(keys::IMMEDIATE) || directives.flag(keys::OPTIONAL),
            deadline: directives.seconds(keys::TIMEOUT).map(|limit| self.now + limit),
        };
        if self.try_get(&get) {
            return Ok(());
        }
        if get.immediate {
            return Err(Status::NOT_FOUND);
        }
        if self.local(&get.owner).is_none() {
            self.outputs.push_back(Output::Wanted(get.owner.clone()));
        }
        self.gets.push(get);
        Ok(())
    }

    pub(super) fn refresh(&mut self, asker: Asker, r: &mut Reader<'_>) -> Result<(), Status> {
        let proc = Proc::new(r.field::<String>()?, r.field()?);
        let job = self.jobs.get(&proc.nspace).ok_or(Status::NOT_FOUND)?;
        let mut reply = Writer::new();
        reply.field(&Status::SUCCESS).key_values(job.data_of(&proc).0.into_iter().flatten());
        self.send(asker, &mut reply);
        Ok(())
    }

    /// Answers a get if it can be.
    fn try_get(&mut self, get: &Get) -> bool {
        let job = self.jobs.get(&get.owner.nspace);
        match job.map_or(Some(Err(Status::NOT_FOUND)), |job| job.values_for(get)) {
            None => return false,
            Some(Err(status)) => self.send_status(get.asker, status),
            Some(Ok(values)) => {
                let blob = Blob(Writer::new().field(&get.alias).key_values(&values).finish());
                self.send(get.asker, Writer::new().field(&Status::SUCCESS).field(&blob));
            }
        }
        true
    }

    pub(super) fn retry_gets(&mut self) {
        let mut gets = std::mem::take(&mut self.gets);
        gets.retain(|get| !self.try_get(get));
        self.gets = gets;
    }

    pub(super) fn expire_gets(&mut self) {
        let now = self.now;
        let late = |get: &mut Get| get.deadline.is_some_and(|deadline| deadline <= now);
        for get in self.gets.extract_if(.., late).collect::<Vec<_>>() {
            self.send_status(get.asker, Status::TIMEOUT);
        }
    }

    /// What the local ranks that `procs` names have committed for other nodes. A rank that ended
    /// without committing has an empty entry.
    pub fn exports(&self, procs: &Proc) -> Data {
        let locals = self.jobs.get(&procs.nspace).into_iter().flat_map(|job| &job.local);
        locals
            .filter(|(rank, _)| [**rank, Rank::WILDCARD].contains(&procs.rank))
            .filter_map(|(&rank, local)| {
                let infos = local.far.clone().or(local.exited.then(Vec::new))?;
                Some((Proc::new(&*procs.nspace, rank), infos))
            })
            .collect()
    }

    /// Takes remote ranks' data. From then on, the host must bring their later commits too.
    pub fn learn(&mut self, data: Data) {
        for (proc, infos) in data {
            if let Some(job) = self.jobs.get_mut(&proc.nspace) {
                job.learnt.insert(proc.rank, infos);
            }
        }
        self.retry_gets();
    }
}
