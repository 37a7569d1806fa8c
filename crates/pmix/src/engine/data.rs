//! Committed data, and the gets that wait for it.

use super::interface::{Data, Output};
use super::peer::ReplyTo;
use super::registered::RegisteredJob;
use super::state::Engine;
use super::waiting::WaitingGet;
use crate::keys;
use crate::process::{Proc, Rank};
use crate::status::Status;
use crate::value::{Info, Infos};
use crate::wire::{Blob, Encoding, Reader, SCOPE_LOCAL};

/// How a get stands.
enum Lookup {
    /// These values answer it.
    Found(Vec<Info>),
    /// The value may yet be committed.
    NotYet,
    Never,
}

fn look_up(job: &RegisteredJob, get: &WaitingGet, encoding: Encoding) -> Lookup {
    let has_key = |infos: &&Vec<Info>| get.key.is_empty() || infos.value(&get.key).is_some();
    let rank = get.owner.rank;
    // A get that names no rank takes the job's value, or else that of any rank.
    if rank.0 >= job.size {
        let of_job = job.job_values(encoding, true);
        let of_ranks = job.local.values().filter_map(|local| local.local_data.as_ref());
        let found = [&of_job].into_iter().chain(of_ranks).chain(job.learnt.values()).find(has_key);
        return Lookup::Found(found.unwrap_or(&of_job).clone());
    }
    let committed = job.data_of(&get.owner);
    if let Some(committed) = committed.filter(has_key) {
        return Lookup::Found(committed.clone());
    }
    if get.key.starts_with("pmix.") {
        let of_groups = job.group_values.get(&rank).cloned().unwrap_or_default();
        return Lookup::Found([job.description.rank(rank), of_groups].concat());
    }
    // After a fence, a rank that has committed has said all it meant to, unless the caller shows by
    // a time limit that it expects more.
    let is_settled = committed.is_some() && job.has_fenced && get.deadline.is_none();
    if job.has_ended(rank) || (job.is_kept_current(rank) && (is_settled || get.is_immediate)) {
        Lookup::Never
    } else {
        Lookup::NotYet
    }
}

impl Engine {
    pub(super) fn commit(&mut self, from: &Proc, reader: &mut Reader<'_>) -> Result<(), Status> {
        let rank = self.local_rank(from).ok_or(Status::NOT_SUPPORTED)?;
        let local_data = rank.local_data.get_or_insert_default();
        let remote_data = rank.remote_data.get_or_insert_default();
        while !reader.rest().is_empty() {
            let scope: u8 = reader.field()?;
            let _buffer_type: u8 = reader.field()?;
            let Blob(buffer) = reader.item()?;
            let fresh = Reader::with(reader.encoding(), &buffer).key_values()?;
            let store = if scope == SCOPE_LOCAL { &mut *local_data } else { &mut *remote_data };
            store.retain(|old| fresh.value(&old.key).is_none());
            store.extend(fresh);
        }
        rank.has_changed = true;
        self.outputs.push_back(Output::Committed(from.clone()));
        self.retry_gets();
        Ok(())
    }

    pub(super) fn get(&mut self, reply_to: ReplyTo, reader: &mut Reader<'_>) -> Result<(), Status> {
        let alias = Proc::new(reader.field::<String>()?, reader.field()?);
        let directives: Vec<Info> = reader.list()?;
        let key = if reader.rest().is_empty() { String::new() } else { reader.field()? };
        directives.require_only(&[keys::TIMEOUT, keys::IMMEDIATE, keys::OPTIONAL])?;
        let get = WaitingGet {
            reply_to,
            owner: self.member_of_group(&alias).unwrap_or_else(|| alias.clone()),
            alias,
            key,
            is_immediate: directives.flag(keys::IMMEDIATE) || directives.flag(keys::OPTIONAL),
            deadline: directives.seconds(keys::TIMEOUT).map(|limit| self.now + limit),
        };
        if self.try_get(&get) {
            return Ok(());
        }
        if get.is_immediate {
            return Err(Status::NOT_FOUND);
        }
        if self.local_rank(&get.owner).is_none() {
            self.outputs.push_back(Output::Wanted(get.owner.clone()));
        }
        self.gets.push(get);
        Ok(())
    }

    pub(super) fn refresh(
        &mut self,
        reply_to: ReplyTo,
        reader: &mut Reader<'_>,
    ) -> Result<(), Status> {
        let proc = Proc::new(reader.field::<String>()?, reader.field()?);
        let job = self.jobs.get(&proc.nspace).ok_or(Status::NOT_FOUND)?;
        let mut reply = self.success(reply_to);
        reply.key_values(job.data_of(&proc).into_iter().flatten());
        self.send(reply_to, &mut reply);
        Ok(())
    }

    /// Answers a get if it can be, and says whether it was.
    fn try_get(&mut self, get: &WaitingGet) -> bool {
        let to = get.reply_to;
        let job = self.jobs.get(&get.owner.nspace);
        match job.map_or(Lookup::Never, |job| look_up(job, get, self.encoding(to))) {
            Lookup::NotYet => return false,
            Lookup::Never => self.send_status(to, Status::NOT_FOUND),
            Lookup::Found(values) => {
                let blob = Blob(self.message(to).field(&get.alias).key_values(&values).finish());
                self.send(to, self.success(to).field(&blob));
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
        let late = |get: &mut WaitingGet| get.deadline.is_some_and(|deadline| deadline <= now);
        for get in self.gets.extract_if(.., late).collect::<Vec<_>>() {
            self.send_status(get.reply_to, Status::TIMEOUT);
        }
    }

    /// What the local ranks that `procs` names have committed for other nodes. A rank that ended
    /// without committing has an empty entry.
    pub fn exports(&self, procs: &Proc) -> Data {
        let locals = self.jobs.get(&procs.nspace).into_iter().flat_map(|job| &job.local);
        locals
            .filter(|(rank, _)| [**rank, Rank::WILDCARD].contains(&procs.rank))
            .filter_map(|(&rank, local)| {
                let infos = local.remote_data.clone().or(local.has_exited.then(Vec::new))?;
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
