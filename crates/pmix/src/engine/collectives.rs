//! The node's part of fences, connects and groups: gathering its members, and releasing them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::interface::{Answer, Collective, CollectiveKind, Data, Request};
use super::peer::{Protocol, ReplyTo};
use super::state::Engine;
use super::waiting::{LocalMembers, ReplyForm};
use crate::keys;
use crate::process::{Proc, Rank};
use crate::status::Status;
use crate::value::{Info, Infos, Value};
use crate::wire::{Blob, Reader, Size};

const SERVED: &[&str] =
    &[keys::COLLECT_DATA, keys::TIMEOUT, keys::GROUP_ASSIGN_CONTEXT_ID, keys::GROUP_INFO];

impl Engine {
    /// Reads the rest of a PMIx request to enter a collective.
    pub(super) fn enter(
        &mut self,
        reply_to: ReplyTo,
        from: &Proc,
        kind: CollectiveKind,
        reader: &mut Reader<'_>,
    ) -> Result<(), Status> {
        let listed: Vec<Proc> = match &kind {
            CollectiveKind::Destruct(group) if self.major_version(reply_to) < 5 => {
                vec![Proc::all(group)]
            }
            _ => reader.list()?,
        };
        let directives: Vec<Info> = reader.list()?;
        directives.require_only(SERVED)?;
        self.arrive(reply_to, from, kind, &listed, &directives)
    }

    /// Lets a process enter a collective. Once all local members have, the host is called.
    pub(super) fn arrive(
        &mut self,
        reply_to: ReplyTo,
        from: &Proc,
        kind: CollectiveKind,
        listed: &[Proc],
        directives: &[Info],
    ) -> Result<(), Status> {
        let listed: Vec<_> = listed.iter().flat_map(|proc| self.expand(proc)).collect();
        let collective = Collective { kind, members: self.normalize(&listed)? };
        // A process may have several alike under way, and they pair up in order.
        let awaits = |others: &LocalMembers| {
            others.collective == collective && others.missing.contains(from)
        };
        let index = match self.entering.iter().position(awaits) {
            Some(index) => index,
            None => {
                let local_members = self.begin(collective, listed, from)?;
                self.entering.push(local_members);
                self.entering.len() - 1
            }
        };
        let local_members = &mut self.entering[index];
        local_members.missing.remove(from);
        local_members.arrived.push((from.clone(), reply_to));
        local_members.collects_data |= directives.flag(keys::COLLECT_DATA);
        let limit = directives.seconds(keys::TIMEOUT).map(|limit| self.now + limit);
        local_members.deadline = local_members.deadline.or(limit);
        if let Some(Value::Infos(infos)) = directives.value(keys::GROUP_INFO) {
            local_members.data.insert(from.clone(), infos.clone());
        }
        if local_members.missing.is_empty() {
            let mut local_members = self.entering.remove(index);
            let data = self.contribution(&mut local_members);
            let request = Request::Collective(local_members.collective.clone(), data);
            self.call_host(from, request, ReplyForm::Release(local_members));
        }
        Ok(())
    }

    fn begin(
        &self,
        collective: Collective,
        listed: Vec<Proc>,
        first: &Proc,
    ) -> Result<LocalMembers, Status> {
        let mut missing = BTreeSet::new();
        for member in &collective.members {
            let job = self.jobs.get(&member.nspace).ok_or(Status::NOT_FOUND)?;
            let named = |rank: &Rank| [*rank, Rank::WILDCARD].contains(&member.rank);
            let locals = || job.local.iter().filter(|(rank, _)| named(rank));
            if job.gone.iter().any(named) || locals().any(|(_, local)| local.has_exited) {
                return Err(Status::PROC_ABORTED);
            }
            missing.extend(locals().map(|(&rank, _)| Proc::new(&*member.nspace, rank)));
        }
        if !missing.contains(first) {
            return Err(Status::BAD_PARAMETER);
        }

        Ok(LocalMembers {
            collective,
            listed,
            missing,
            arrived: Vec::new(),
            collects_data: false,
            data: Data::new(),
            deadline: None,
        })
    }

    /// Replaces the name of a group, or of one of its members, by the processes meant.
    fn expand(&self, proc: &Proc) -> Vec<Proc> {
        match self.groups.get(&proc.nspace) {
            Some(members) if proc.rank == Rank::WILDCARD => members.clone(),
            _ => vec![self.member_of_group(proc).unwrap_or_else(|| proc.clone())],
        }
    }

    /// The process that has a number within a group.
    pub(super) fn member_of_group(&self, alias: &Proc) -> Option<Proc> {
        let mut index = alias.rank.0;
        for member in self.groups.get(&alias.nspace)? {
            let whole = member.rank == Rank::WILDCARD;
            let count = if whole { self.jobs.get(&member.nspace)?.size } else { 1 };
            if index < count {
                let rank = if whole { Rank(index) } else { member.rank };
                return Some(Proc::new(&*member.nspace, rank));
            }
            index -= count;
        }
        None
    }

    /// Sorts members, and puts a wildcard for each job whose ranks are all among them.
    fn normalize(&self, listed: &[Proc]) -> Result<Vec<Proc>, Status> {
        let sorted = Vec::from_iter(BTreeSet::from_iter(listed));
        let mut members = Vec::new();
        for procs in sorted.chunk_by(|a, b| a.nspace == b.nspace) {
            let last = procs[procs.len() - 1];
            let size = self.jobs.get(&last.nspace).ok_or(Status::NOT_FOUND)?.size;
            if last.rank.0 >= size && last.rank != Rank::WILDCARD {
                return Err(Status::BAD_PARAMETER);
            } else if last.rank == Rank::WILDCARD || procs.len() == size as usize {
                members.push(Proc::all(&*last.nspace));
            } else {
                members.extend(procs.iter().copied().cloned());
            }
        }
        Ok(members)
    }

    /// The data that this node sends to the others.
    fn contribution(&mut self, local_members: &mut LocalMembers) -> Data {
        let mut data = std::mem::take(&mut local_members.data);
        for (proc, _) in &local_members.arrived {
            let Some(job) = self.jobs.get_mut(&proc.nspace) else { continue };
            match (&local_members.collective.kind, job.local.get_mut(&proc.rank)) {
                (CollectiveKind::Barrier, _) if !job.pmi.unshared.is_empty() => {
                    data.insert(proc.clone(), std::mem::take(&mut job.pmi.unshared));
                }
                // What an earlier fence spread must not stay behind as a stale copy.
                (CollectiveKind::Fence, Some(local))
                    if local_members.collects_data
                        || (local.was_collected && local.has_changed) =>
                {
                    local.was_collected = true;
                    local.has_changed = false;
                    data.extend(local.remote_data.clone().map(|infos| (proc.clone(), infos)));
                }
                _ => {}
            }
        }
        data
    }

    /// Lets the local members go on, now that the host has completed their collective.
    pub(super) fn release(&mut self, local_members: &LocalMembers, answer: Result<Answer, Status>) {
        let (data, context_id) = match answer {
            Ok(Answer::Released { data, context_id }) => (data, context_id),
            Ok(_) => (Arc::default(), 0),
            Err(status) => return self.refuse(local_members, status),
        };
        self.absorb(local_members, &data, context_id);
        for (proc, to) in &local_members.arrived {
            match local_members.collective.kind {
                CollectiveKind::Barrier => self.send_barrier_reply(*to),
                CollectiveKind::Connect => {
                    self.send_connect_reply(*to, proc, &local_members.collective.members)
                }
                CollectiveKind::Construct(_) => {
                    self.send_group_reply(*to, &local_members.listed, context_id)
                }
                _ => self.send_status(*to, Status::SUCCESS),
            }
        }
        self.retry_gets();
    }

    fn send_barrier_reply(&mut self, to: ReplyTo) {
        match self.protocol(to.connection) {
            Some(Protocol::Pmi2 { .. }) => self.send_pmi(to, &[("rc", "0")]),
            _ => self.send_pmi(to, &[]),
        }
    }

    /// Describes the jobs of the other members to one that has connected with them.
    fn send_connect_reply(&mut self, to: ReplyTo, proc: &Proc, members: &[Proc]) {
        let mut reply = self.success(to);
        let jobs: BTreeSet<_> = members.iter().map(|member| &member.nspace).collect();
        for other in jobs.into_iter().filter(|&job| *job != proc.nspace) {
            let mut description = self.message(to);
            reply.field(&Blob(self.describe_job(other, &mut description).finish()));
        }
        self.send(to, &mut reply);
    }

    fn send_group_reply(&mut self, to: ReplyTo, members: &[Proc], context_id: u64) {
        let mut reply = self.success(to);
        let id = Size(context_id);
        match self.major_version(to) {
            ..5 => reply.field(&id),
            5 => reply.list(members).field(&id),
            _ => reply.list(members).field(&true).field(&id).field(&Size(0)),
        };
        self.send(to, &mut reply);
    }

    /// Keeps what a completed collective brought.
    fn absorb(&mut self, local_members: &LocalMembers, data: &Arc<Data>, context_id: u64) {
        let Collective { kind, members } = &local_members.collective;
        for procs in members.chunk_by(|a, b| a.nspace == b.nspace) {
            let Some(job) = self.jobs.get_mut(&procs[0].nspace) else { continue };
            match kind {
                CollectiveKind::Barrier => {
                    let pair =
                        |info: &Info| Some((info.key.clone(), info.value.as_str()?.to_owned()));
                    job.pmi.values.extend(data.values().flatten().filter_map(pair));
                }
                CollectiveKind::Fence => {
                    job.has_fenced = true;
                    if !data.is_empty() {
                        job.collected.retain(|old| old.keys().any(|proc| !data.contains_key(proc)));
                        job.collected.push(data.clone());
                    }
                }
                CollectiveKind::Construct(_) => {
                    let context = Info::new(keys::GROUP_CONTEXT_ID, Value::Size(context_id));
                    let context = Info { flags: Info::QUALIFIER, ..context };
                    let qualify = |info: &Info| {
                        Info::new(keys::QUALIFIED_VALUE, vec![info.clone(), context.clone()])
                    };
                    for (proc, infos) in
                        data.iter().filter(|(proc, _)| proc.nspace == procs[0].nspace)
                    {
                        job.group_values
                            .entry(proc.rank)
                            .or_default()
                            .extend(infos.iter().map(qualify));
                    }
                }
                _ => {}
            }
        }
        match kind {
            CollectiveKind::Construct(name) => {
                self.groups.insert(name.clone(), local_members.listed.clone())
            }
            CollectiveKind::Destruct(name) => self.groups.remove(name),
            _ => None,
        };
    }

    fn refuse(&mut self, local_members: &LocalMembers, status: Status) {
        for &(_, reply_to) in &local_members.arrived {
            match local_members.collective.kind {
                // PMI has no way to fail a barrier.
                CollectiveKind::Barrier => self.hang_up(reply_to.connection),
                _ => self.send_status(reply_to, status),
            }
        }
    }

    fn refuse_all(&mut self, status: Status, is_failed: impl FnMut(&mut LocalMembers) -> bool) {
        for local_members in self.entering.extract_if(.., is_failed).collect::<Vec<_>>() {
            self.refuse(&local_members, status);
        }
    }

    pub(super) fn fail_collectives_awaiting(&mut self, proc: &Proc) {
        self.refuse_all(Status::PROC_ABORTED, |local_members| {
            local_members.collective.involves(proc)
        });
    }

    pub(super) fn expire_collectives(&mut self) {
        let now = self.now;
        self.refuse_all(Status::TIMEOUT, |local_members| {
            local_members.deadline.is_some_and(|at| at <= now)
        });
    }
}
