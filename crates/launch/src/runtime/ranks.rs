//! Starts the processes of a job's ranks.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use regatta_node::{Child, Observation, Program, Spawn, spawners, terminal};
use regatta_pmix::Rank;
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::event_loop::AgentRuntime;
use super::local_job::{LocalJob, RunningRank};
use super::pipes::output_pipe;
use super::plan::NodePlan;
use crate::agent::Event;
use crate::message::{JobReport, RankFailure, Report, Stream};
use crate::placement;
use crate::spec::JobId;

impl AgentRuntime {
    /// Starts the node's ranks, until one cannot be started. Meanwhile the streams of those that run
    /// are read, and all else waits in the inbox.
    pub(super) async fn start_ranks(
        &mut self,
        id: JobId,
        plan: NodePlan,
        observation: Observation,
    ) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        for text in observation.warnings() {
            self.report_at_once(id, JobReport::Warning(text.clone()));
        }
        job.observation = observation;
        let output = job.output.clone();
        job.observation
            .report_progress_to(Arc::new(move |seen| output.report(JobReport::Progress(seen))));
        let path_of = |program: &Program| program.path.to_string_lossy().into_owned();
        let programs = plan.programs.values().map(path_of).collect();
        let pids = match (job.ending_signal, plan.ranks.first()) {
            (Some(signal), Some(&rank)) => {
                self.report_at_once(id, JobReport::Failed(rank, RankFailure::Signalled(signal)));
                Vec::new()
            }
            _ => {
                self.report_bindings(&plan);
                self.start_processes(&mut job, Arc::new(plan)).await
            }
        };
        tracing::debug!(job = job.launch.nspace, ?pids, "started ranks");
        self.report_at_once(id, JobReport::Started { pids, programs });
        let has_ranks = !job.running.is_empty();
        self.jobs.insert(id, job);
        if !has_ranks {
            self.finish(id);
        }
    }

    /// Reports something ahead of what waits in the inbox, such as the ranks' first output.
    fn report_at_once(&mut self, id: JobId, report: JobReport) {
        self.agent.handle(Event::Local(Report::Job(id, report)));
    }

    fn report_bindings(&mut self, plan: &NodePlan) {
        if !plan.launch.spec.placement.report_bindings {
            return;
        }
        for (rank, binding) in plan.ranks.iter().zip(&plan.bindings) {
            let binding = placement::describe(&self.node.topology, binding.as_ref());
            let remark = format!("rank {rank} on {}: {binding}", plan.host);
            self.report_at_once(plan.launch.job, JobReport::Remark(remark));
        }
    }

    /// Starts and connects the ranks, and returns their pids in order, up to the first that failed.
    async fn start_processes(&mut self, job: &mut LocalJob, plan: Arc<NodePlan>) -> Vec<u32> {
        let observation = Arc::new(std::mem::take(&mut job.observation));
        let mut programs = plan.programs.clone();
        for program in programs.values_mut() {
            observation.adapt(program);
        }
        let spawner = RankSpawner {
            programs,
            plan: plan.clone(),
            observation: observation.clone(),
            server_uri: self.server.uri.clone(),
            runtime: Handle::current(),
        };
        let mut arriving = spawners::start_each(plan.ranks.len(), move |at| spawner.start(at));
        let mut outcomes = BTreeMap::new();
        let mut stdin_pipes = Vec::new();
        while let Some((position, result)) = arriving.recv().await {
            let outcome = match result {
                Ok(started) => {
                    let pid = started.process.pid();
                    let stdin_pipe = self.connect(job, plan.ranks[position], started);
                    stdin_pipes.extend(stdin_pipe);
                    Ok(pid)
                }
                Err(error) => Err(error),
            };
            outcomes.insert(position, outcome);
        }
        job.observation = Arc::into_inner(observation).expect("the spawner has been dropped");
        if !stdin_pipes.is_empty() {
            let (stdin, pieces) = mpsc::unbounded_channel();
            job.stdin = Some(stdin);
            tokio::spawn(job.output.clone().feed(stdin_pipes, pieces));
        }
        self.report_first_failure(&plan, outcomes)
    }

    /// Reports the first rank that could not be started, and returns the pids of those before it.
    /// `outcomes` has each pid or error by the rank's position.
    fn report_first_failure(
        &mut self,
        plan: &NodePlan,
        outcomes: BTreeMap<usize, io::Result<u32>>,
    ) -> Vec<u32> {
        let mut pids = Vec::new();
        for (&rank, outcome) in plan.ranks.iter().zip(outcomes.into_values()) {
            match outcome {
                Ok(pid) => pids.push(pid),
                Err(error) => {
                    let program = &plan.program_of(rank).path;
                    let failure = failed_to_execute(program, &error);
                    self.report_at_once(plan.launch.job, JobReport::Failed(rank, failure));
                    break;
                }
            }
        }
        pids
    }

    /// Makes a process one of the job's ranks, and returns the pipe to its input if it reads ours.
    fn connect(
        &mut self,
        job: &mut LocalJob,
        rank: Rank,
        started: StartedRank,
    ) -> Option<pipe::Sender> {
        let StartedRank { process, pmi, stdin, stdout, stderr } = started;
        job.pids.push(process.pid());
        job.running.insert(process.pid(), RunningRank { rank, process });
        let connection = self.agent.pmix.open_pmi(job.launch.proc(rank));
        self.server.attach(connection, pmi);
        for (stream, source) in [(Stream::Out, stdout), (Stream::Err, stderr)] {
            tokio::spawn(job.output.clone().forward(rank, stream, source, job.closing.subscribe()));
        }
        stdin
    }
}

/// A rank's process, with our ends of its socket and its streams.
struct StartedRank {
    process: Child,
    pmi: tokio::net::UnixStream,
    /// Absent if it reads none of our input.
    stdin: Option<pipe::Sender>,
    stdout: pipe::Receiver,
    stderr: pipe::Receiver,
}

/// What any thread needs in order to start one of a job's ranks.
struct RankSpawner {
    plan: Arc<NodePlan>,
    /// The plan's programs, as the observers have adapted them.
    programs: BTreeMap<usize, Program>,
    observation: Arc<Observation>,
    server_uri: String,
    /// The agent's tokio runtime, which will read the ranks' streams.
    runtime: Handle,
}

impl RankSpawner {
    /// Starts the rank at a position among the node's.
    fn start(&self, position: usize) -> io::Result<StartedRank> {
        let _within_runtime = self.runtime.enter();
        let plan = &self.plan;
        let spec = &plan.launch.spec;
        let rank = plan.ranks[position];
        let (pmi, its_pmi) = pmi_socket()?;
        let (stdin, its_stdin) = input_pipe(spec.stdin.includes(rank))?;
        let (stdout, its_stdout) = output_pipe(spec.line_buffered)?;
        let (stderr, its_stderr) = output_pipe(false)?;
        let cpus: Vec<u32> = plan.bindings[position].iter().flatten().copied().collect();
        let spawn = Spawn {
            streams: [&its_stdin, &its_stdout, &its_stderr].map(|end| Some(end.as_fd())),
            cwd: Some(spec.apps[plan.launch.app_of(rank)].cwd.as_ref()),
            leads_a_group: true,
            dies_with_thread: true,
            limits: &spec.limits,
            umask: Some(spec.umask),
            cpus: &cpus,
            inherited: Some(its_pmi.as_fd()),
            ..Spawn::default()
        };
        let own_env = plan.variables_of(position, &self.server_uri, its_pmi.as_raw_fd());
        let program = &self.programs[&plan.launch.app_of(rank)];
        let process = self.observation.start(rank.0, program, own_env, spawn)?;
        Ok(StartedRank { process, pmi, stdin, stdout, stderr })
    }
}

/// Our end and the rank's end of the socket on which it speaks PMI.
fn pmi_socket() -> io::Result<(tokio::net::UnixStream, UnixStream)> {
    let (ours, its) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, its))
}

/// Our end and the rank's end of its standard input. If it reads none of ours, we have no end.
fn input_pipe(reads_ours: bool) -> io::Result<(Option<pipe::Sender>, OwnedFd)> {
    if !reads_ours {
        return Ok((None, terminal::null_device()?.into()));
    }
    let (its, ours) = io::pipe()?;
    Ok((Some(pipe::Sender::from_owned_fd(ours.into())?), its.into()))
}

/// Why a program could not be executed, with the status that a shell would give.
fn failed_to_execute(program: &Path, error: &io::Error) -> RankFailure {
    let (code, reason) = match error.raw_os_error() {
        Some(libc::ENOENT) => {
            (127, format!("{}: its interpreter was not found", program.display()))
        }
        Some(libc::EMFILE) => (1, format!("{error}; each rank needs four within `ulimit -Hn`")),
        Some(libc::EAGAIN) => (1, format!("{error}; see `ulimit -u`")),
        _ => (126, format!("{}: {error}", program.display())),
    };
    RankFailure::NotStarted { code, reason }
}
