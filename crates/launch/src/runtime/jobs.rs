//! The life of a job on this node: preparing it, obeying orders about it, and cleaning up after it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use regatta_node::{Child, Ended, Leftover, Observation, Workload, signals, trees};
use regatta_stacks::DeathObserver;

use super::cache;
use super::event_loop::AgentRuntime;
use super::inbox::Input;
use super::local_job::{LocalJob, RunningRank};
use super::pipes::JobOutput;
use super::plan::{NodeContext, NodePlan};
use crate::agent::Event;
use crate::message::{JobReport, Order, RankEnd, Report};
use crate::spec::{JobId, Launch};

/// How long descendants that outlive the ranks, such as a `tee`, get to finish their output.
const DESCENDANTS_GRACE: Duration = Duration::from_millis(500);

impl AgentRuntime {
    /// Carries out an order that concerns this node's processes or files.
    pub(super) fn perform(&mut self, order: &Order) {
        match order {
            Order::Launch(launch) => self.prepare(launch.clone()),
            Order::Signal { job, .. }
            | Order::Kill(job)
            | Order::Credit { job, .. }
            | Order::Stdin { job, .. } => {
                if let Some(job) = self.jobs.get_mut(job) {
                    act_on(job, order);
                }
            }
            &Order::Stacks { job, snapshot, compares } => {
                let Some(job) = self.jobs.get_mut(&job) else { return };
                let inbox = self.inbox.clone();
                let deliver = move |capture| inbox.report(Report::Stacks(snapshot, capture));
                job.capturer.capture(job.local_ranks(self.me), compares, deliver);
            }
            Order::Forget(job) => {
                for leftover in self.jobs.remove(job).into_iter().flat_map(|job| job.leftovers) {
                    leftover.remove();
                }
            }
            Order::Cache(piece) => {
                let folder = self.guard.folder();
                let in_words = |error| format!("{}: {error}", cache::folder(folder).display());
                self.inbox
                    .report(Report::Cached(cache::add_piece(folder, piece).map_err(in_words)));
            }
            Order::CheckNode(paths) => self.check_node(paths.clone()),
            Order::CountTraffic => {
                self.inbox.report(Report::Traffic(self.links.traffic_with_parent()))
            }
            _ => {}
        }
    }

    /// Removes a file or folder when a job is forgotten, or when this agent ends.
    pub(super) fn clean_up_later(&mut self, job: JobId, leftover: Leftover) {
        if !leftover.path().starts_with(self.guard.shared_memory()) {
            self.guard.note_leftover(&leftover);
        }
        if let Some(job) = self.jobs.get_mut(&job) {
            job.leftovers.push(leftover);
        }
    }

    /// Makes a private folder for a job's shared-memory files. Open MPI does without if there is
    /// none.
    fn make_shared_memory_folder(&self, job: JobId) -> Option<PathBuf> {
        let make_private = |path: &PathBuf| DirBuilder::new().mode(0o700).create(path);
        let parent = self.guard.shared_memory();
        // An earlier job may have made it. But its name can be read off /tmp, so may another user.
        let _ = make_private(&parent);
        let found = fs::symlink_metadata(&parent).ok()?;
        let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        let folder = parent.join(job.0.to_string());
        (is_ours && make_private(&folder).is_ok()).then_some(folder)
    }

    fn prepare(&mut self, launch: Arc<Launch>) {
        let id = launch.job;
        let shared_memory = self.make_shared_memory_folder(id);
        let here = NodeContext {
            me: self.me,
            node: &self.node,
            starter: &self.starter,
            shared_memory: shared_memory.as_deref(),
        };
        let plan = NodePlan::new(launch.clone(), &here);
        let folders = [self.node.job_folder(id)].into_iter().chain(shared_memory);
        let output = JobOutput::new(id, self.inbox.clone(), launch.output_window);
        self.jobs.insert(
            id,
            LocalJob::new(launch.clone(), output, folders.map(Leftover::Tree).collect()),
        );
        if let Some(warning) = cache::why_no_programs(&self.node.folder, &launch.spec) {
            self.jobs[&id].output.report(JobReport::Warning(warning));
        }
        match plan {
            Ok(plan) if !launch.spec.has_observers() => {
                self.inbox.send(Input::Prepared(id, plan, Observation::default()));
            }
            Ok(plan) => self.prepare_observers(plan),
            Err(failure) => {
                let first_rank = launch.layout.ranks_on(self.me)[0];
                self.jobs[&id].output.report(JobReport::Failed(first_rank, failure));
                self.finish(id);
            }
        }
    }

    /// Sets the observers up on a thread of their own, since that may block.
    fn prepare_observers(&self, mut plan: NodePlan) {
        let tree_server = self.tree_server(&plan.launch);
        let make_observers = self.make_observers;
        let inbox = self.inbox.clone();
        let node = self.node.clone();
        tokio::task::spawn_blocking(move || {
            let Launch { job, spec, .. } = &*plan.launch;
            let programs: Vec<_> =
                plan.programs.values().map(|program| program.path.clone()).collect();
            let env: Vec<_> =
                plan.programs.values().take(1).flat_map(|program| program.env.clone()).collect();
            let workload = Workload {
                run: &spec.run,
                host: &plan.host,
                dir: &node.job_folder(*job),
                programs: &programs,
                env: &env,
                oversubscribed: node.is_oversubscribed(plan.ranks.len()),
                namespace: None,
            };
            // It comes first, so that the others can read the programs from its mirror.
            let mut observers = Vec::from_iter(tree_server.map(|server| Box::new(server) as _));
            observers.extend(make_observers(&spec.observe));
            if spec.diagnoses {
                observers.push(Box::new(DeathObserver::default()));
            }
            let observation = Observation::prepare(observers, &workload);
            let job = *job;
            if spec.served.is_some() {
                plan.advise(observation.namespace());
            }
            inbox.send(Input::Prepared(job, plan, observation));
        });
    }

    /// Collects every child that has ended: ranks, starters, and orphans that we inherited.
    pub(super) fn collect_children(&mut self) {
        // Ranks may be the children of other threads, which the search for any child does not see.
        let mut ended = Vec::new();
        for (&id, job) in &self.jobs {
            let ranks = job.running.values().filter(|rank| rank.process.has_ended());
            ended.extend(ranks.map(|rank| (id, rank.process.pid())));
        }
        for (id, pid) in ended {
            self.rank_ended(id, pid);
        }
        while let Some(pid) = Child::any_ended() {
            if let Some(job) = self.jobs.values().find(|job| job.running.contains_key(&pid)) {
                self.rank_ended(job.launch.job, pid);
            } else if self.starters.has_pid(pid) {
                self.starter_ended(pid);
            } else {
                Child::collect_orphan(pid);
            }
        }
    }

    fn rank_ended(&mut self, id: JobId, pid: u32) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(RunningRank { rank, process }) = job.running.remove(&pid) else { return };
        let Ok(Ended { exit, usage }) = process.wait() else { return };
        job.ends.push(RankEnd { rank, exit, usage });
        // It goes through the queue, so that it comes after the job's start and the rank's last request.
        self.inbox.send(Input::Agent(Event::Exited(id, rank, exit)));
        if job.running.is_empty() {
            let readers = job.closing.clone();
            let inbox = self.inbox.clone();
            tokio::spawn(async move {
                let _ = tokio::time::timeout(DESCENDANTS_GRACE, readers.closed()).await;
                inbox.send(Input::RanksEnded(id));
            });
        }
    }

    /// Ends what the ranks left running, and reports the job finished once its output has gone.
    pub(super) fn finish(&mut self, id: JobId) {
        self.kill_descendants(id);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.is_finished = true;
        job.closing.send_replace(true);
        let ends = std::mem::take(&mut job.ends);
        let observation = std::mem::take(&mut job.observation);
        let output = job.output.clone();
        let readers = job.closing.clone();
        let kept = self.node.job_folder(id).join(Workload::KEPT_FOLDER);
        tokio::spawn(async move {
            readers.closed().await;
            let mut observed = Vec::new();
            if !observation.is_empty() {
                observed =
                    tokio::task::spawn_blocking(|| observation.finish()).await.unwrap_or_default();
                if let Err(error) = output.send_files(&kept).await {
                    output.report(JobReport::Warning(format!("{}: {error}", kept.display())));
                }
            }
            output.report(JobReport::Finished { ends, observed });
        });
    }

    fn kill_descendants(&self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let is_other = |other: &&LocalJob| !other.is_finished && other.launch.job != id;
        let others: Vec<_> = self.jobs.values().filter(is_other).collect();
        trees::kill(trees::Search::OwnChildren, |process| {
            let is_rank = others.iter().any(|other| other.running.contains_key(&process.pid));
            let is_orphan = !is_rank && !self.starters.has_pid(process.pid);
            is_orphan && (others.is_empty() || job.is_ancestor_of(process))
        });
    }
}

fn act_on(job: &mut LocalJob, order: &Order) {
    match order {
        Order::Signal { ranks, signal, .. } => {
            if signals::terminates(*signal) {
                job.ending_signal = Some(*signal);
            }
            job.signal(ranks, *signal);
        }
        Order::Kill(_) => {
            job.ending_signal = Some(libc::SIGKILL);
            job.signal(&[], libc::SIGKILL);
            job.output.stop_waiting_for_credit();
        }
        Order::Credit { bytes, .. } => job.output.add_credit(*bytes),
        Order::Stdin { bytes, .. } => {
            let is_read = job.stdin.as_ref().is_some_and(|stdin| stdin.send(bytes.clone()).is_ok());
            if !is_read {
                job.output.report(JobReport::StdinTaken { wants_more: false });
            }
        }
        _ => {}
    }
}
