//! Launching a job, and following it to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use regatta_pmix::engine::Answer;
use regatta_pmix::{Info, Proc, Rank, Status, keys};

use super::sessions::{SessionId, Sink};
use super::{Caller, ClientId, DONE, Head, Served};
use crate::fabric::Fabric;
use crate::message::{Cause, JobReport, Order, RankEnd};
use crate::placement::{BindTo, Spread, Unplaced, spread};
use crate::session::{JobStatus, Notice, Origin, RankStatus};
use crate::spec::{JobId, JobSpec, Launch, StdinTo};
use crate::topology::Level;
use crate::tree::NodeId;
use regatta_node::signals;

/// The output that all of a job's nodes together may have on its way, and the bounds for one node.
const JOB_WINDOW: u32 = 64 << 20;
const NODE_WINDOW: (u32, u32) = (4 << 10, 512 << 10);
/// A rank that fails after finalising leaves the others this long to finish.
const FINISHING_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Job {
    pub(super) launch: Arc<Launch>,
    pub(super) session: SessionId,
    /// 1 for a session's first job.
    nth: u32,
    unstarted: BTreeSet<NodeId>,
    pub(super) unfinished: BTreeSet<NodeId>,
    pids: BTreeMap<NodeId, Vec<u32>>,
    ends: BTreeMap<Rank, RankEnd>,
    /// Who waits for it to start.
    spawner: Option<Caller>,
    /// Whether it could not start, which concerns its spawner alone.
    stillborn: bool,
    pub(super) notifies_parent: bool,
    joined: bool,
    bystander: Option<Rank>,
    /// The nodes that still read input, and those that have not yet taken the last piece.
    readers: BTreeSet<NodeId>,
    busy_readers: usize,
    pub(super) preemptible: bool,
    pub(super) checkpoint_signal: Option<i32>,
}

impl Job {
    pub(super) fn ranks(&self) -> Vec<RankStatus> {
        let mut ranks = Vec::new();
        for node in self.launch.layout.nodes() {
            let (host, pids) = (self.launch.host(node), self.pids.get(&node));
            for (position, rank) in self.launch.layout.ranks_on(node).into_iter().enumerate() {
                let pid = pids.and_then(|pids| pids.get(position)).copied();
                ranks.push(RankStatus {
                    rank,
                    host: host.clone(),
                    pid,
                    end: self.ends.get(&rank).cloned(),
                });
            }
        }
        ranks.sort_by_key(|status| status.rank);
        ranks
    }

    pub(super) fn status(&self) -> JobStatus {
        JobStatus {
            run: self.launch.spec.run.clone(),
            nspace: self.launch.nspace.clone(),
            command: self.launch.command_line(0),
            preemptible: self.preemptible,
            ranks: self.ranks(),
        }
    }

    /// The exit status and the message for a failed rank.
    fn verdict(&self, rank: Rank, cause: &Cause) -> (i32, String) {
        let host =
            self.launch.layout.node_of(rank).map(|node| self.launch.host(node)).unwrap_or_default();
        let job =
            if self.nth > 1 { format!(" of spawned job {}", self.nth) } else { String::new() };
        let (code, what) = match cause {
            Cause::NotStarted { code, reason } => (*code, format!("could not start: {reason}")),
            Cause::Exited { code, .. } => (*code, format!("exited with status {code}")),
            Cause::Signalled(signal) => {
                (128 + signal, format!("was ended by {}", signals::name(*signal)))
            }
            Cause::Aborted { code, message } => {
                let what = format!("aborted the job with status {code}: {message}");
                // A status such as 256 must not wrap round to success.
                let status = if code & 0xff == 0 { i32::from(*code != 0) } else { code & 0xff };
                (status, what.trim_end_matches("N/A").trim_end_matches([':', ' ', '\n']).to_owned())
            }
            Cause::Unfinalized => {
                (1, "exited without calling MPI_Finalize (or PMIx_Finalize)".to_owned())
            }
            Cause::Uninitialized => {
                (1, "exited without calling MPI_Init, which other ranks did".to_owned())
            }
            Cause::Silent => (1, "stopped sending its heartbeats".to_owned()),
        };
        (code, format!("rank {rank}{job} on {host} {what}"))
    }
}

impl Head {
    pub(super) fn job_named(&self, nspace: &str) -> Option<&Job> {
        self.jobs.values().find(|job| job.launch.nspace == nspace)
    }

    pub(super) fn launch(
        &mut self,
        id: SessionId,
        spec: &JobSpec,
        spawner: Option<&Caller>,
    ) -> Result<JobId, Unplaced> {
        let candidates = self.nodes.usable();
        let Spread { layout, counts } = spread(spec, &candidates, spawner.is_none())?;
        let (mut spec, nodes) = (spec.clone(), BTreeSet::from_iter(layout.nodes()));
        // Jobs that share nodes would all be bound to the same cores.
        if spec.placement.map.width.is_none()
            && spec.placement.pins.is_empty()
            && (self.is_pool || spawner.is_some())
        {
            spec.placement.bind.get_or_insert(BindTo { level: Level::Node, overload: false });
        }
        if let Some(fabric) = &mut spec.endpoints {
            let per_node = nodes.iter().map(|&node| layout.ranks_on(node).len() as u32).max();
            let running = Vec::from_iter(
                self.jobs.values().filter_map(|job| job.launch.spec.endpoints.as_ref()),
            );
            *fabric = fabric.reserve(per_node.unwrap_or(0), &running).map_err(Unplaced::Never)?;
        }
        let readers = match spec.stdin {
            StdinTo::Nobody => BTreeSet::new(),
            StdinTo::All => nodes.clone(),
            StdinTo::Rank(rank) => {
                let lacking =
                    || Unplaced::Never(format!("--stdin names rank {rank}, which the job lacks"));
                BTreeSet::from([layout.node_of(rank).ok_or_else(lacking)?])
            }
        };
        let job = JobId(self.next_serial());
        let slots = candidates.iter().map(|node| node.capacity(&Default::default(), None).0);
        let mut used = candidates.iter().filter(|node| nodes.contains(&node.id));
        let launch = Arc::new(Launch {
            job,
            nspace: format!("{}@{}", self.name, job.0),
            hosts: self.nodes.names.clone(),
            universe: slots.fold(0, u32::saturating_add).max(layout.size()),
            parent: spawner.map(|caller| caller.proc.clone()),
            plain_hardware: used.all(|node| !node.facts.fabric && node.facts.gpus == 0),
            window: (JOB_WINDOW / nodes.len() as u32).clamp(NODE_WINDOW.0, NODE_WINDOW.1),
            spec,
            layout,
            counts,
        });
        self.enrol(id, launch, readers, spawner.cloned());
        Ok(job)
    }

    fn enrol(
        &mut self,
        id: SessionId,
        launch: Arc<Launch>,
        readers: BTreeSet<NodeId>,
        spawner: Option<Caller>,
    ) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.launched += 1;
        session.time_limit =
            session.time_limit.or(launch.spec.timeout.map(|limit| (self.now + limit, limit)));
        let nodes = BTreeSet::from_iter(launch.layout.nodes());
        let job = Job {
            launch: launch.clone(),
            session: id,
            nth: session.launched,
            unstarted: nodes.clone(),
            unfinished: nodes,
            pids: BTreeMap::new(),
            ends: BTreeMap::new(),
            spawner,
            stillborn: false,
            notifies_parent: false,
            joined: false,
            bystander: None,
            readers,
            busy_readers: 0,
            preemptible: false,
            checkpoint_signal: None,
        };
        if job.nth == 1 {
            self.plan_looks(id, &launch.spec);
        }
        self.jobs.insert(launch.job, job);
        self.nodes.occupy(&launch.layout, true);
        let mut first = 0;
        for (app, count) in launch.spec.apps.iter().zip(&launch.counts) {
            if let Some(pset) = &app.pset {
                let members = (first..first + count).map(|rank| launch.proc(Rank(rank)));
                self.psets.entry(pset.clone()).or_default().extend(members);
            }
            first += count;
        }
        self.broadcast(Order::Launch(launch));
    }

    pub(super) fn follow(&mut self, id: JobId, node: NodeId, report: JobReport) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (session, origin) = (job.session, Origin { job: id, node });
        match report {
            JobReport::Started { pids, programs } => self.started(id, node, pids, programs),
            JobReport::Output { rank, stream, bytes } => {
                let (nth_job, source) = (job.nth, job.launch.proc(rank));
                if let Some(session) = self.sessions.get_mut(&session) {
                    session.last_output = self.now;
                }
                if let Some(Sink::Tool(tool)) =
                    self.sessions.get(&session).map(|session| session.sink.clone())
                {
                    self.order(node, Order::Credit { job: id, bytes: bytes.len() as u32 });
                    self.order(
                        tool.node,
                        Order::ToolOutput { tool: tool.proc, source, stream, bytes },
                    );
                } else {
                    self.inform(session, Notice::Output { origin, nth_job, rank, stream, bytes });
                }
            }
            JobReport::File { name, bytes } => {
                self.inform(session, Notice::File { origin, name, bytes })
            }
            JobReport::Remark(text) => self.inform(session, Notice::Remark(text)),
            JobReport::Warning(text) => self.inform(session, Notice::Warning(text)),
            JobReport::Progress(seen) => self.inform(session, Notice::Progress(seen)),
            JobReport::StdinTaken { wants_more } => {
                job.readers.retain(|&reader| wants_more || reader != node);
                job.busy_readers = job.busy_readers.saturating_sub(1);
                if job.busy_readers == 0 && !job.readers.is_empty() {
                    self.inform(session, Notice::StdinWanted);
                }
            }
            JobReport::Bystander(rank) if job.launch.spec.keep_going => {
                let proc = job.launch.proc(rank);
                self.broadcast(Order::Gone(proc));
            }
            JobReport::Joined | JobReport::Bystander(_) => {
                match report {
                    JobReport::Bystander(rank) => job.bystander = job.bystander.or(Some(rank)),
                    _ => job.joined = true,
                }
                if let Some(rank) = job.bystander.filter(|_| job.joined) {
                    self.rank_failed(id, rank, &Cause::Uninitialized);
                }
            }
            JobReport::Failed(rank, cause) => self.rank_failed(id, rank, &cause),
            JobReport::Finished { ends, observed } => {
                job.ends.extend(ends.into_iter().map(|end| (end.rank, end)));
                job.unfinished.remove(&node);
                self.sessions
                    .entry(session)
                    .and_modify(|session| session.outcome.observed.extend(observed));
                if job.unfinished.is_empty() {
                    self.retire(id);
                }
            }
        }
    }

    fn started(&mut self, id: JobId, node: NodeId, pids: Vec<u32>, programs: Vec<String>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if let Some(session) = self.sessions.get_mut(&job.session) {
            let known = &mut session.outcome.programs;
            known.extend(Vec::from_iter(
                programs.into_iter().filter(|program| !known.contains(program)),
            ));
        }
        job.pids.insert(node, pids);
        job.unstarted.remove(&node);
        if !job.unstarted.is_empty() {
            return;
        }
        let (session, nspace, reads) =
            (job.session, job.launch.nspace.clone(), !job.readers.is_empty());
        if let Some(spawner) = job.spawner.take() {
            self.answer(&spawner, Ok(Answer::Spawned(nspace)));
        } else if reads {
            self.inform(session, Notice::StdinWanted);
        }
    }

    pub(super) fn feed(&mut self, client: ClientId, bytes: Vec<u8>) {
        let session = self.session_of(client);
        let first =
            self.jobs.iter_mut().find(|(_, job)| Some(job.session) == session && job.nth == 1);
        let Some((&id, job)) = first else { return };
        job.busy_readers = job.readers.len();
        for node in job.readers.clone() {
            self.order(node, Order::Stdin { job: id, bytes: bytes.clone() });
        }
    }

    fn rank_failed(&mut self, id: JobId, rank: Rank, cause: &Cause) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.stillborn) else { return };
        let (session, proc, (code, message)) =
            (job.session, job.launch.proc(rank), job.verdict(rank, cause));
        let is_ending = self.sessions.get(&session).is_none_or(|session| session.is_ending());
        if let Some(session) =
            self.sessions.get_mut(&session).filter(|_| job.nth == 1 && !is_ending)
        {
            session.outcome.first_failed.get_or_insert(rank);
        }
        match cause {
            Cause::NotStarted { .. } if job.spawner.is_some() => {
                job.stillborn = true;
                job.spawner
                    .take()
                    .inspect(|spawner| self.answer(spawner, Err(Status::JOB_FAILED_TO_LAUNCH)));
                self.inform(session, Notice::Warning(message));
                self.broadcast(Order::Kill(id));
            }
            Cause::NotStarted { .. } | Cause::Aborted { .. } | Cause::Silent => {
                self.fail(session, code, message)
            }
            _ if job.launch.spec.keep_going && !is_ending => {
                let outcome = self.sessions.get_mut(&session).map(|session| &mut session.outcome);
                outcome
                    .filter(|outcome| outcome.code == 0)
                    .into_iter()
                    .for_each(|outcome| outcome.code = code);
                self.inform(session, Notice::Warning(message));
                self.broadcast(Order::Gone(proc.clone()));
                let infos = vec![
                    Info::new(keys::EVENT_AFFECTED_PROC, proc),
                    Info::new(keys::EXIT_CODE, code),
                ];
                self.raise(Status::PROC_ABORTED, infos, self.audience(session));
            }
            Cause::Exited { finalized: true, .. } => {
                self.fail_after(session, code, message, FINISHING_GRACE)
            }
            _ => self.fail(session, code, message),
        }
    }

    /// Forgets a job that has ended.
    pub(super) fn retire(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        let nspace = &job.launch.nspace;
        self.nodes.occupy(&job.launch.layout, false);
        self.board.forget(nspace);
        self.groups.retain(|_, members| members.iter().all(|member| member.nspace != *nspace));
        self.psets.retain(|_, members| {
            members.retain(|member| member.nspace != *nspace);
            !members.is_empty()
        });
        self.broadcast(Order::Forget(id));
        if let Some(spawner) = &job.spawner {
            self.answer(spawner, Err(Status::JOB_FAILED_TO_LAUNCH));
        } else if let Some(parent) = job.launch.parent.clone().filter(|_| job.notifies_parent) {
            let code = job.ends.values().map(|end| end.exit.code()).find(|&code| code != 0);
            let infos = vec![
                Info::new(keys::EVENT_AFFECTED_PROC, Proc::all(nspace)),
                Info::new(
                    keys::JOB_TERM_STATUS,
                    code.map_or(Status::SUCCESS, |_| Status::PROC_ABORTED),
                ),
                Info::new(keys::EXIT_CODE, code.unwrap_or(0)),
            ];
            self.raise(Status::JOB_END, infos, vec![parent]);
        }
        if let Some(session) = self.sessions.get_mut(&job.session).filter(|_| job.nth == 1) {
            session.outcome.ranks = job.ranks();
        }
        self.conclude_if_done(job.session);
        self.start_queued();
    }

    pub(super) fn abort(&mut self, caller: &Caller, code: i32, message: String) -> Served {
        let job = self.job_named(&caller.proc.nspace).ok_or(Status::NOT_SUPPORTED)?.launch.job;
        self.rank_failed(job, caller.proc.rank, &Cause::Aborted { code, message });
        DONE
    }
}
