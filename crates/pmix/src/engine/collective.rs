//! The node's part of fences, connects and groups: gathering its members, and releasing them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::call::Expects;
use super::{Answer, Asker, Collective, CollectiveKind, Data, Engine, Request};
use crate::wire::{Reader, Size, Writer};
use crate::{Info, Infos, Proc, Rank, Status, Value, keys};

const SERVED: &[&str] =
    &[keys::COLLECT_DATA, keys::TIMEOUT, keys::GROUP_ASSIGN_CONTEXT_ID, keys::GROUP_INFO];

/// The local members that have entered a collective.
pub(super) struct Gathering {
    pub(super) collective: Collective,
    /// The members in the order that the first of them gave, which numbers those of a group.
    listed: Vec<Proc>,
    missing: BTreeSet<Proc>,
    arrived: Vec<(Proc, Asker)>,
    collects: bool,
    data: Data,
    pub(super) deadline: Option<Duration>,
}

impl Engine {
    pub(super) fn enter(
        &mut self,
        asker: Asker,
        from: &Proc,
        kind: CollectiveKind,
        r: &mut Reader<'_>,
    ) -> Result<(), Status> {
        let listed: Vec<Proc> = match &kind {
            CollectiveKind::Destruct(group) if self.major_version(asker.connection) < 5 => {
                vec![Proc::all(group)]
            }
            _ => r.list()?,
        };
        let directives: Vec<Info> = r.list()?;
        directives.require_only(SERVED)?;
        self.arrive(asker, from, kind, &listed, &directives)
    }

    pub(super) fn arrive(
        &mut self,
        asker: Asker,
        from: &Proc,
        kind: CollectiveKind,
        listed: &[Proc],
        directives: &[Info],
    ) -> Result<(), Status> {
        let listed: Vec<_> = listed.iter().flat_map(|proc| self.expand(proc)).collect();
        let collective = Collective { kind, members: self.normalize(&listed)? };
        // A process may have several alike under way, and they pair up in order.
        let awaits = |g: &Gathering| g.collective == collective && g.missing.contains(from);
        let index = match self.gathering.iter().position(awaits) {
            Some(index) => index,
            None => {
                let gathering = self.begin(collective, listed, from)?;
                self.gathering.push(gathering);
                self.gathering.len() - 1
            }
        };
        let gathering = &mut self.gathering[index];
        gathering.missing.remove(from);
        gathering.arrived.push((from.clone(), asker));
        gathering.collects |= directives.flag(keys::COLLECT_DATA);
        let limit = directives.seconds(keys::TIMEOUT).map(|limit| self.now + limit);
        gathering.deadline = gathering.deadline.or(limit);
        if let Some(Value::Infos(infos)) = directives.value(keys::GROUP_INFO) {
            gathering.data.insert(from.clone(), infos.clone());
        }
        if gathering.missing.is_empty() {
            let mut gathering = self.gathering.remove(index);
            let data = self.contribution(&mut gathering);
            let request = Request::Collective(gathering.collective.clone(), data);
            self.call(from, request, Expects::Release(gathering));
        }
        Ok(())
    }

    fn begin(
        &self,
        collective: Collective,
        listed: Vec<Proc>,
        first: &Proc,
    ) -> Result<Gathering, Status> {
        let mut missing = BTreeSet::new();
        for member in &collective.members {
            let job = self.jobs.get(&member.nspace).ok_or(Status::NOT_FOUND)?;
            let named = |rank: &Rank| [*rank, Rank::WILDCARD].contains(&member.rank);
            let locals = || job.local.iter().filter(|(rank, _)| named(rank));
            if job.gone.iter().any(named) || locals().any(|(_, local)| local.exited) {
                return Err(Status::PROC_ABORTED);
            }
            missing.extend(locals().map(|(&rank, _)| Proc::new(&*member.nspace, rank)));
        }
        if !missing.contains(first) {
            return Err(Status::BAD_PARAMETER);
        }
        let (arrived, data) = (Vec::new(), Data::new());
        Ok(Gathering {
            collective,
            listed,
            missing,
            arrived,
            collects: false,
            data,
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
    fn contribution(&mut self, gathering: &mut Gathering) -> Data {
        let mut data = std::mem::take(&mut gathering.data);
        for (proc, _) in &gathering.arrived {
            let Some(job) = self.jobs.get_mut(&proc.nspace) else { continue };
            match (&gathering.collective.kind, job.local.get_mut(&proc.rank)) {
                (CollectiveKind::Barrier, _) => data.extend(job.pmi1.take_news(proc)),
                // What an earlier fence spread must not stay behind as a stale copy.
                (CollectiveKind::Fence, Some(local))
                    if gathering.collects || (local.collected && local.changed) =>
                {
                    (local.collected, local.changed) = (true, false);
                    data.extend(local.far.clone().map(|infos| (proc.clone(), infos)));
                }
                _ => {}
            }
        }
        data
    }

    pub(super) fn release(&mut self, gathering: Gathering, answer: Result<Answer, Status>) {
        let (data, context_id) = match answer {
            Ok(Answer::Released { data, context_id }) => (data, context_id),
            Ok(_) => (Arc::default(), 0),
            Err(status) => return self.refuse(&gathering, status),
        };
        self.absorb(&gathering, &data, context_id);
        for (proc, asker) in &gathering.arrived {
            let mut reply = Writer::new();
            reply.field(&Status::SUCCESS);
            match gathering.collective.kind {
                CollectiveKind::Barrier => {
                    self.send_line(asker.connection, "barrier_out");
                    continue;
                }
                CollectiveKind::Connect => {
                    let jobs = gathering.collective.members.iter().map(|member| &member.nspace);
                    for other in jobs.filter(|job| **job != proc.nspace).collect::<BTreeSet<_>>() {
                        self.introduction(other).iter().fold(&mut reply, Writer::field);
                    }
                }
                CollectiveKind::Construct(_) => {
                    let id = Size(context_id);
                    match self.major_version(asker.connection) {
                        ..5 => reply.field(&id),
                        5 => reply.list(&gathering.listed).field(&id),
                        _ => reply.list(&gathering.listed).field(&true).field(&id).field(&Size(0)),
                    };
                }
                _ => {}
            }
            self.send(*asker, &mut reply);
        }
        self.retry_gets();
    }

    /// Keeps what a completed collective brought.
    fn absorb(&mut self, gathering: &Gathering, data: &Arc<Data>, context_id: u64) {
        let Collective { kind, members } = &gathering.collective;
        for procs in members.chunk_by(|a, b| a.nspace == b.nspace) {
            let Some(job) = self.jobs.get_mut(&procs[0].nspace) else { continue };
            match kind {
                CollectiveKind::Barrier => job.pmi1.absorb(data),
                CollectiveKind::Fence => {
                    job.fenced = true;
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
                    for (proc, infos) in data.iter().filter(|(p, _)| p.nspace == procs[0].nspace) {
                        job.grouped.entry(proc.rank).or_default().extend(infos.iter().map(qualify));
                    }
                }
                _ => {}
            }
        }
        match kind {
            CollectiveKind::Construct(name) => {
                self.groups.insert(name.clone(), gathering.listed.clone())
            }
            CollectiveKind::Destruct(name) => self.groups.remove(name),
            _ => None,
        };
    }

    fn refuse(&mut self, gathering: &Gathering, status: Status) {
        for &(_, asker) in &gathering.arrived {
            match gathering.collective.kind {
                // PMI-1 has no way to fail a barrier.
                CollectiveKind::Barrier => self.hang_up(asker.connection),
                _ => self.send_status(asker, status),
            }
        }
    }

    fn refuse_all(&mut self, status: Status, doomed: impl FnMut(&mut Gathering) -> bool) {
        for gathering in self.gathering.extract_if(.., doomed).collect::<Vec<_>>() {
            self.refuse(&gathering, status);
        }
    }

    pub(super) fn abandon_gatherings(&mut self, proc: &Proc) {
        self.refuse_all(Status::PROC_ABORTED, |gathering| gathering.collective.involves(proc));
    }

    pub(super) fn expire_collectives(&mut self) {
        let now = self.now;
        self.refuse_all(Status::TIMEOUT, |gathering| {
            gathering.deadline.is_some_and(|at| at <= now)
        });
    }
}
