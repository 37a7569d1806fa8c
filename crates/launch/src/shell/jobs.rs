//! The life of a job's processes on this node: starting, signalling, reaping and cleaning up.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use regatta_pmix::Rank;
use regatta_stacks::{Capturer, DeathObserver, LocalRank};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::watch;

use super::pipes::{Outlet, output_pipe};
use super::ranks::{Plan, failed_to_execute};
use super::{Input, Shell};
use crate::agent::Event;
use crate::cache::Cache;
use crate::message::{Cause, JobReport, Order, RankEnd, Report, Stream};
use crate::placement;
use crate::spec::{JobId, Launch};
use crate::tree::NodeId;
use regatta_node::{Child, Ended, Leftover, Observation, Program, Spawn, Workload, trees};

/// How long descendants that outlive the ranks, such as a `tee`, get to finish their output.
const LINGER: Duration = Duration::from_millis(500);

pub(super) struct Job {
    launch: Arc<Launch>,
    outlet: Outlet,
    /// The ranks that have not been reaped, by pid.
    running: BTreeMap<u32, (Rank, Child)>,
    /// The process group of every rank.
    groups: Vec<u32>,
    ends: Vec<RankEnd>,
    /// Tells the readers of output to finish. Each holds a receiver, so it closes when all have.
    closing: watch::Sender<bool>,
    stdin: Option<UnboundedSender<Vec<u8>>>,
    observation: Observation,
    capturer: Capturer,
    leftovers: Vec<Leftover>,
    /// The last signal that came before the ranks existed.
    early_signal: Option<i32>,
    is_swept: bool,
}

/// A job whose observers are in place.
pub(super) struct Prepared {
    plan: Plan,
    observation: Observation,
}

impl Job {
    /// Signals the process groups of some ranks, or with none of all.
    pub(super) fn signal(&self, ranks: &[Rank], signal: i32) {
        for (_, (_, child)) in
            self.running.iter().filter(|(_, (rank, _))| ranks.is_empty() || ranks.contains(rank))
        {
            child.signal_group(signal);
        }
    }

    fn local_ranks(&self, me: NodeId) -> Vec<LocalRank> {
        let pids = BTreeMap::from_iter(self.running.iter().map(|(&pid, (rank, _))| (*rank, pid)));
        let ranks = self.launch.layout.ranks_on(me).into_iter();
        ranks.map(|rank| LocalRank { rank: rank.0, pid: pids.get(&rank).copied() }).collect()
    }

    /// Whether an orphan descends from this job, as far as that can be told.
    fn claims(&self, process: &regatta_host::Process) -> bool {
        let mark = trees::Mark { name: "PMIX_NAMESPACE", value: self.launch.nspace.clone() };
        self.groups.contains(&process.group) || mark.is_on(process)
    }
}

impl Shell {
    pub(super) fn perform(&mut self, order: &Order) {
        match (order, order.job().and_then(|job| self.jobs.get_mut(&job))) {
            (Order::Launch(launch), _) => self.prepare(launch.clone()),
            (Order::Signal { ranks, signal, .. }, Some(job)) => {
                job.early_signal = Some(*signal)
                    .filter(|&s| regatta_node::signals::terminates(s))
                    .or(job.early_signal);
                job.signal(ranks, *signal);
            }
            (Order::Kill(_), Some(job)) => {
                job.early_signal = Some(libc::SIGKILL);
                job.signal(&[], libc::SIGKILL);
                job.outlet.credit.close();
            }
            (Order::Credit { bytes, .. }, Some(job)) => {
                job.outlet.credit.add_permits(*bytes as usize)
            }
            (Order::Stdin { bytes, .. }, Some(job)) => {
                let is_read =
                    job.stdin.as_ref().is_some_and(|stdin| stdin.send(bytes.clone()).is_ok());
                if !is_read {
                    job.outlet.report(JobReport::StdinTaken { wants_more: false });
                }
            }
            (&Order::Stacks { look, compares, .. }, Some(job)) => {
                let inbox = self.inbox.clone();
                let deliver = move |capture| inbox.report(Report::Stacks(look, capture));
                job.capturer.capture(job.local_ranks(self.me), compares, deliver);
            }
            (Order::Forget(id), Some(job)) => {
                job.leftovers.iter().for_each(Leftover::remove);
                self.jobs.remove(id);
            }
            (Order::Stock(stock), _) => {
                self.inbox.report(Report::Stocked(Cache::beside(self.guard.folder()).stock(stock)))
            }
            (Order::Meter, _) => {
                let [sent, received] = [0, 1].map(|direction| self.uplink[direction].load(Relaxed));
                self.inbox.report(Report::Traffic { sent, received });
            }
            _ => {}
        }
    }

    pub(super) fn clean_up_later(&mut self, job: JobId, path: PathBuf, recursive: bool) {
        let leftover = if recursive { Leftover::Tree(path) } else { Leftover::Entry(path) };
        if !leftover.path().starts_with(self.guard.shared_memory()) {
            self.guard.note_leftover(&leftover);
        }
        self.jobs.entry(job).and_modify(|job| job.leftovers.push(leftover));
    }

    /// A private folder for a job's shared-memory files. Open MPI does without if there is none.
    fn shared_memory(&self, job: JobId) -> PathBuf {
        let (parent, mut private) = (self.guard.shared_memory(), DirBuilder::new());
        let _ = private.mode(0o700).create(&parent);
        // Its name can be read off /tmp, so another user might have been first.
        let is_ours =
            |data: fs::Metadata| data.is_dir() && data.uid() == rustix::process::geteuid().as_raw();
        let dir = parent.join(job.0.to_string());
        if fs::symlink_metadata(&parent).is_ok_and(is_ours) && private.create(&dir).is_ok() {
            dir
        } else {
            PathBuf::new()
        }
    }

    fn prepare(&mut self, launch: Arc<Launch>) {
        let (id, folder, shared_memory) =
            (launch.job, self.details.job_folder(launch.job), self.shared_memory(launch.job));
        let plan = Plan::new(&launch, self.me, &self.details, &shared_memory);
        let job = Job {
            launch: launch.clone(),
            outlet: Outlet::new(id, self.inbox.clone(), launch.window),
            running: BTreeMap::new(),
            groups: Vec::new(),
            ends: Vec::new(),
            closing: watch::Sender::new(false),
            stdin: None,
            observation: Observation::default(),
            capturer: Capturer::default(),
            leftovers: vec![Leftover::Tree(folder.clone()), Leftover::Tree(shared_memory)],
            early_signal: None,
            is_swept: false,
        };
        let job = self.jobs.entry(id).or_insert(job);
        let plan = match plan {
            Ok(plan) if launch.spec.observe.is_empty() && !launch.spec.diagnoses => {
                return self
                    .start_ranks(id, Prepared { plan, observation: Observation::default() });
            }
            Ok(plan) => plan,
            Err(cause) => {
                job.outlet.report(JobReport::Failed(launch.layout.ranks_on(self.me)[0], cause));
                return self.finish(id);
            }
        };
        let (make, inbox, host) = (self.observers, self.inbox.clone(), launch.host(self.me));
        let oversubscribed = self.details.is_oversubscribed(plan.ranks.len());
        tokio::task::spawn_blocking(move || {
            let programs =
                Vec::from_iter(plan.programs.values().map(|program| program.path.clone()));
            let env = Vec::from_iter(
                plan.programs.values().take(1).flat_map(|program| program.env.clone()),
            );
            let job = Workload {
                run: &launch.spec.run,
                host: &host,
                dir: &folder,
                programs: &programs,
                env: &env,
                oversubscribed,
            };
            let mut observers = make(&launch.spec.observe);
            if launch.spec.diagnoses {
                observers.push(Box::new(DeathObserver::default()));
            }
            let observation = Observation::prepare(observers, &job);
            inbox.send(Input::Prepared(id, Prepared { plan, observation }));
        });
    }

    pub(super) fn start_ranks(&mut self, id: JobId, Prepared { plan, observation }: Prepared) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        let programs = plan
            .programs
            .values()
            .map(|program| program.path.to_string_lossy().into_owned())
            .collect();
        for text in observation.warnings() {
            job.outlet.report(JobReport::Warning(text.clone()));
        }
        job.observation = observation;
        let outlet = job.outlet.clone();
        job.observation
            .report_progress_to(Arc::new(move |seen| outlet.report(JobReport::Progress(seen))));
        let mut inputs = Vec::new();
        for (position, &rank) in plan.ranks.iter().enumerate() {
            let started = match job.early_signal {
                Some(signal) => Err(Cause::Signalled(signal)),
                None => self.start_rank(&mut job, &plan, position).map_err(|error| {
                    failed_to_execute(&plan.programs[&job.launch.app_of(rank).0].path, &error)
                }),
            };
            match started {
                Ok(input) => inputs.extend(input),
                Err(cause) => {
                    job.outlet.report(JobReport::Failed(rank, cause));
                    break;
                }
            }
        }
        if !inputs.is_empty() {
            let (stdin, pieces) = mpsc::unbounded_channel();
            job.stdin = Some(stdin);
            tokio::spawn(job.outlet.clone().feed(inputs, pieces));
        }
        job.outlet.report(JobReport::Started { pids: job.groups.clone(), programs });
        let has_ranks = !job.running.is_empty();
        self.jobs.insert(id, job);
        if !has_ranks {
            self.finish(id);
        }
    }

    /// Starts the rank at a position, and gives the pipe to its input if it reads ours.
    fn start_rank(
        &mut self,
        job: &mut Job,
        plan: &Plan,
        position: usize,
    ) -> io::Result<Option<pipe::Sender>> {
        let (launch, rank, binding) =
            (&job.launch, plan.ranks[position], plan.bindings[position].as_ref());
        let (spec, host) = (&launch.spec, launch.host(self.me));
        if spec.placement.report_bindings {
            let binding = placement::describe(&self.details.topology, binding);
            job.outlet.report(JobReport::Remark(format!("rank {rank} on {host}: {binding}")));
        }
        let (pmi, their_pmi) = UnixStream::pair()?;
        let ((out, their_out), (err, their_err)) =
            (output_pipe(spec.terminal)?, output_pipe(false)?);
        let (their_input, input) = spec.stdin.includes(rank).then(io::pipe).transpose()?.unzip();
        let their_input = match their_input {
            Some(reader) => OwnedFd::from(reader),
            None => fs::File::open("/dev/null")?.into(),
        };
        let env =
            plan.environment(launch, position, &host, &self.server.uri, their_pmi.as_raw_fd());
        let cpus = Vec::from_iter(binding.into_iter().flatten().copied());
        let index = launch.app_of(rank).0;
        let spawn = Spawn {
            streams: [&their_input, &their_out, &their_err].map(|end| Some(end.as_fd())),
            cwd: Some(spec.apps[index].cwd.as_ref()),
            leads_a_group: true,
            dies_with_thread: true,
            limits: &spec.limits,
            umask: Some(spec.umask),
            cpus: &cpus,
            inherited: Some(their_pmi.as_fd()),
            enrolments: &[],
        };
        pmi.set_nonblocking(true)?;
        let pmi = tokio::net::UnixStream::from_std(pmi)?;
        let input =
            input.map(|input| pipe::Sender::from_owned_fd(OwnedFd::from(input))).transpose()?;

        let program = Program {
            path: plan.programs[&index].path.clone(),
            argv: spec.apps[index].argv.clone(),
            env,
        };
        let child = job.observation.start(rank.0, program, spawn)?;
        job.groups.push(child.pid());
        job.running.insert(child.pid(), (rank, child));
        let connection = self.agent.pmix.open_pmi1(launch.proc(rank));
        self.server.attach(connection, pmi, self.inbox.clone());
        for (stream, source) in [(Stream::Out, out), (Stream::Err, err)] {
            tokio::spawn(job.outlet.clone().forward(rank, stream, source, job.closing.subscribe()));
        }
        Ok(input)
    }

    /// Collects every child that has ended: ranks, starters, and orphans that we inherited.
    pub(super) fn reap(&mut self) {
        while let Some(pid) = Child::any_ended() {
            self.starter_ended(pid);
            let owner = self
                .jobs
                .iter_mut()
                .find_map(|(&id, job)| Some((id, job.running.remove(&pid)?, job)));
            let Some((id, (rank, child), job)) = owner else {
                Child::collect_orphan(pid);
                continue;
            };
            let Ok(Ended { exit, usage }) = child.wait() else { return };
            job.ends.push(RankEnd { rank, exit, usage });
            // Through the queue, so that it comes after the job's start and the rank's last request.
            self.inbox.send(Input::Agent(Event::Exited(id, rank, exit)));
            if job.running.is_empty() {
                let (readers, inbox) = (job.closing.clone(), self.inbox.clone());
                tokio::spawn(async move {
                    let _ = tokio::time::timeout(LINGER, readers.closed()).await;
                    inbox.send(Input::Lingered(id));
                });
            }
        }
    }

    /// Ends what the ranks left running, and reports the job finished once its output has gone.
    pub(super) fn finish(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let others = Vec::from_iter(
            self.jobs.values().filter(|other| !other.is_swept && other.launch.job != id),
        );
        let is_rank = |pid| others.iter().any(|other| other.running.contains_key(&pid));
        trees::kill(trees::Search::OwnChildren, |process| {
            let pid = process.pid;
            !self.children.is_starter(pid)
                && !is_rank(pid)
                && (others.is_empty() || job.claims(process))
        });

        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.is_swept = true;
        job.closing.send_replace(true);
        let (ends, observers) =
            (std::mem::take(&mut job.ends), std::mem::take(&mut job.observation));
        let (outlet, readers, kept) =
            (job.outlet.clone(), job.closing.clone(), self.details.job_folder(id).join("keep"));
        tokio::spawn(async move {
            readers.closed().await;
            let mut observed = Vec::new();
            if !observers.is_empty() {
                let finish = move || observers.finish();
                observed = tokio::task::spawn_blocking(finish).await.unwrap_or_default();
                if let Err(error) = outlet.send_files(&kept).await {
                    outlet.report(JobReport::Warning(format!("{}: {error}", kept.display())));
                }
            }
            outlet.report(JobReport::Finished { ends, observed });
        });
    }
}
