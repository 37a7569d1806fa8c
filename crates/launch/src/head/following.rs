//! Follows a job, by its agents' reports, from its start to its end.

use std::time::Duration;

use regatta_node::log::Few;
use regatta_pmix::engine::Answer;
use regatta_pmix::{Info, Proc, Rank, Status, keys};

use super::interface::{Caller, ClientId, DONE, Served};
use super::session::{SessionId, Submitter};
use super::state::Head;
use super::tracked_job::TrackedJob;
use crate::message::{JobReport, Order, RankFailure, Stream};
use crate::session::{Notice, Origin, Source};
use crate::spec::JobId;
use crate::tree::NodeId;

/// A rank that fails after finalising leaves the others this long to finish.
const FINISHING_GRACE: Duration = Duration::from_secs(2);

impl Head {
    pub(super) fn follow(&mut self, id: JobId, node: NodeId, report: JobReport) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let session = job.session;
        let origin = Origin { job: id, node };
        match report {
            JobReport::Started { pids, programs } => self.node_started(id, node, pids, programs),
            JobReport::Output { rank, stream, bytes } => {
                self.pass_on_output(origin, rank, stream, bytes)
            }
            JobReport::File { name, bytes } => {
                self.inform(session, Notice::File(origin, name, bytes))
            }
            JobReport::Remark(text) => self.inform(session, Notice::Remark(text)),
            JobReport::Warning(text) => self.inform(session, Notice::Warning(text)),
            JobReport::Progress(seen) => self.inform(session, Notice::Progress(seen)),
            JobReport::StdinTaken { wants_more } => {
                if !wants_more {
                    job.stdin_readers.remove(&node);
                }
                job.stdin_pieces_under_way = job.stdin_pieces_under_way.saturating_sub(1);
                if job.stdin_pieces_under_way == 0 && !job.stdin_readers.is_empty() {
                    self.inform(session, Notice::StdinWanted);
                }
            }
            JobReport::Initialized => {
                job.is_initialized = true;
                self.check_all_initialize(id);
            }
            JobReport::LeftUninitialized(rank) if job.launch.spec.keep_going => {
                let proc = job.launch.proc(rank);
                self.broadcast(Order::Gone(proc));
            }
            JobReport::LeftUninitialized(rank) => {
                job.left_uninitialized.get_or_insert(rank);
                self.check_all_initialize(id);
            }
            JobReport::Failed(rank, failure) => self.rank_failed(id, rank, &failure),
            JobReport::Finished { ends, observed } => {
                job.ends.extend(ends.into_iter().map(|end| (end.rank, end)));
                job.unstarted.remove(&node);
                job.unfinished.remove(&node);
                if let Some(session) = self.sessions.get_mut(&session) {
                    session.outcome.observed.extend(observed);
                }
                if job.unfinished.is_empty() {
                    self.job_ended(id);
                }
            }
        }
    }

    fn node_started(&mut self, id: JobId, node: NodeId, pids: Vec<u32>, programs: Vec<String>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if let Some(session) = self.sessions.get_mut(&job.session) {
            for program in programs {
                if !session.outcome.programs.contains(&program) {
                    session.outcome.programs.push(program);
                }
            }
        }
        job.pids.insert(node, pids);
        job.unstarted.remove(&node);
        if job.unstarted.is_empty() {
            self.job_started(id);
        }
    }

    fn job_started(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        tracing::info!(job = job.launch.nspace, "every node has started its ranks");
        job.slow_start_due = None;
        if let Some(spawner) = job.spawner.take() {
            let nspace = job.launch.nspace.clone();
            self.answer(&spawner, Ok(Answer::Spawned(nspace)));
        } else if job.number == 1 {
            let session = job.session;
            let reads_stdin = !job.stdin_readers.is_empty();
            let ranks = job.ranks();
            self.inform(session, Notice::Started(ranks));
            if reads_stdin {
                self.inform(session, Notice::StdinWanted);
            }
        }
    }

    pub(super) fn warn_of_slow_jobs(&mut self) {
        let mut warnings = Vec::new();
        for job in self.jobs.values_mut() {
            if job.slow_start_due.take_if(|due| *due <= self.now).is_some()
                && !job.unstarted.is_empty()
            {
                let hosts = self.nodes.names_of(&job.unstarted);
                let text = format!(
                    "waiting for {}: the agent runs, and has not yet started its ranks",
                    Few(&hosts)
                );
                warnings.push((job.session, text));
            }
        }
        for (session, text) in warnings {
            self.inform(session, Notice::Warning(text));
        }
    }

    fn pass_on_output(&mut self, origin: Origin, rank: Rank, stream: Stream, bytes: Vec<u8>) {
        let job = &self.jobs[&origin.job];
        let source = Source { job_number: job.number, rank, stream };
        let Some(session) = self.sessions.get_mut(&job.session) else { return };
        session.last_output = self.now;
        let submitter = session.submitter.clone();
        self.copy_output_to_tools(origin.job, rank, stream, &bytes);
        match submitter {
            Submitter::Client(client) => self.tell(client, Notice::Output(origin, source, bytes)),
            // A tool does not say what it has read.
            Submitter::Tool(_) => self
                .order(origin.node, Order::Credit { job: origin.job, bytes: bytes.len() as u32 }),
        }
    }

    /// Gives a piece of a client's standard input to its first job.
    pub(super) fn feed_stdin(&mut self, client: ClientId, bytes: Vec<u8>) {
        let session = self.session_of(client);
        let is_first = |job: &&TrackedJob| Some(job.session) == session && job.number == 1;
        if let Some(job) = self.jobs.values().find(is_first) {
            self.send_stdin(job.launch.job, &bytes);
        }
    }

    pub(super) fn send_stdin(&mut self, id: JobId, bytes: &[u8]) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.stdin_pieces_under_way += job.stdin_readers.len();
        for node in job.stdin_readers.clone() {
            self.order(node, Order::Stdin { job: id, bytes: bytes.to_vec() });
        }
    }

    /// Fails a job in which some ranks wait in `MPI_Init` for one that has left.
    fn check_all_initialize(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.is_initialized
            && let Some(rank) = job.left_uninitialized
        {
            self.rank_failed(id, rank, &RankFailure::Uninitialized);
        }
    }

    pub(super) fn abort(&mut self, caller: &Caller, code: i32, message: String) -> Served {
        let job = self.job_named(&caller.proc.nspace).ok_or(Status::NOT_SUPPORTED)?.launch.job;
        self.rank_failed(job, caller.proc.rank, &RankFailure::Aborted { code, message });
        DONE
    }

    fn rank_failed(&mut self, id: JobId, rank: Rank, failure: &RankFailure) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.spawn_failed) else { return };
        if job.pmix_status == Status::SUCCESS {
            job.pmix_status = failure.job_status();
        }
        let session = job.session;
        let code = failure.exit_status();
        let message = job.describe_failure(rank, failure);
        tracing::debug!("{message}");
        let is_ending = self.sessions.get(&session).is_none_or(|session| session.ending.is_some());
        if job.number == 1
            && !is_ending
            && let Some(session) = self.sessions.get_mut(&session)
        {
            session.outcome.first_failed.get_or_insert(rank);
        }
        match failure {
            RankFailure::NotStarted { .. } if job.spawner.is_some() => {
                self.spawn_failed(id, message)
            }
            RankFailure::NotStarted { .. } | RankFailure::Aborted { .. } | RankFailure::Silent => {
                self.fail(session, code, message);
            }
            _ if job.launch.spec.keep_going && !is_ending => {
                let proc = job.launch.proc(rank);
                self.go_on_without(session, proc, code, message);
            }
            RankFailure::Exited { finalized: true, .. } => {
                self.fail_after(session, code, message, FINISHING_GRACE)
            }
            _ => self.fail(session, code, message),
        }
    }

    fn spawn_failed(&mut self, id: JobId, message: String) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.spawn_failed = true;
        let session = job.session;
        if let Some(spawner) = job.spawner.take() {
            self.answer(&spawner, Err(Status::JOB_FAILED_TO_LAUNCH));
        }
        self.inform(session, Notice::Warning(message));
        self.broadcast(Order::Kill(id));
    }

    /// Tells the user and the other ranks that a rank has died.
    fn go_on_without(&mut self, id: SessionId, proc: Proc, code: i32, message: String) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.note_status(code);
        }
        self.inform(id, Notice::Warning(message));
        self.broadcast(Order::Gone(proc.clone()));
        let infos =
            vec![Info::new(keys::EVENT_AFFECTED_PROC, proc), Info::new(keys::EXIT_CODE, code)];
        self.raise(Status::PROC_ABORTED, infos, self.audience(id));
    }

    /// Forgets a job that has ended on every node.
    pub(super) fn job_ended(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        tracing::info!(job = job.launch.nspace, "the job has ended");
        self.nodes.vacate(&job.launch.layout);
        self.forget_namespace(&job.launch.nspace);
        self.broadcast(Order::Forget(id));
        self.tell_parent_of_end(&job);
        if job.number == 1
            && let Some(session) = self.sessions.get_mut(&job.session)
        {
            session.outcome.ranks = job.ranks();
        }
        self.conclude_if_done(job.session);
        self.start_queued();
    }

    fn forget_namespace(&mut self, nspace: &str) {
        let is_other = |proc: &Proc| proc.nspace != nspace;
        self.published.forget(nspace);
        self.groups.retain(|_, members| members.iter().all(is_other));
        for members in self.psets.values_mut() {
            members.retain(is_other);
        }
        self.psets.retain(|_, members| !members.is_empty());
        self.output_readers.retain(|reader| reader.request.sources.iter().any(is_other));
    }

    fn tell_parent_of_end(&mut self, job: &TrackedJob) {
        if let Some(spawner) = &job.spawner {
            self.answer(spawner, Err(Status::JOB_FAILED_TO_LAUNCH));
        } else if job.notifies_parent
            && let Some(parent) = job.launch.parent.clone()
        {
            let code = job.ends.values().map(|end| end.exit.code()).find(|&code| code != 0);
            let infos = vec![
                Info::new(keys::EVENT_AFFECTED_PROC, job.launch.proc(Rank::WILDCARD)),
                Info::new(
                    keys::JOB_TERM_STATUS,
                    code.map_or(Status::SUCCESS, |_| Status::PROC_ABORTED),
                ),
                Info::new(keys::EXIT_CODE, code.unwrap_or(0)),
            ];
            self.raise(Status::JOB_END, infos, vec![parent]);
        }
    }
}
