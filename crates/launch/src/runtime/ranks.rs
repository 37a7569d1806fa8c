//! Starts the processes of a job's ranks.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use regatta_node::{Observation, Spawn, terminal};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::event_loop::AgentRuntime;
use super::local_job::{LocalJob, RunningRank};
use super::pipes::output_pipe;
use super::plan::NodePlan;
use crate::message::{JobReport, RankFailure, Stream};
use crate::placement;
use crate::spec::JobId;

impl AgentRuntime {
    /// Starts the node's ranks, until one cannot be started.
    pub(super) fn start_ranks(&mut self, id: JobId, plan: &NodePlan, observation: Observation) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        for text in observation.warnings() {
            job.output.report(JobReport::Warning(text.clone()));
        }
        job.observation = observation;
        let output = job.output.clone();
        job.observation
            .report_progress_to(Arc::new(move |seen| output.report(JobReport::Progress(seen))));
        let mut stdin_pipes = Vec::new();
        for (position, &rank) in plan.ranks.iter().enumerate() {
            let program = &plan.programs[&plan.launch.app_of(rank)].path;
            let started = match job.ending_signal {
                Some(signal) => Err(RankFailure::Signalled(signal)),
                None => self
                    .start_rank(&mut job, plan, position)
                    .map_err(|error| failed_to_execute(program, &error)),
            };
            match started {
                Ok(stdin_pipe) => stdin_pipes.extend(stdin_pipe),
                Err(failure) => {
                    job.output.report(JobReport::Failed(rank, failure));
                    break;
                }
            }
        }
        if !stdin_pipes.is_empty() {
            let (stdin, pieces) = mpsc::unbounded_channel();
            job.stdin = Some(stdin);
            tokio::spawn(job.output.clone().feed(stdin_pipes, pieces));
        }
        tracing::debug!(job = plan.launch.nspace, pids = ?job.pids, "started ranks");
        let programs =
            plan.programs.values().map(|program| program.path.to_string_lossy().into_owned());
        job.output
            .report(JobReport::Started { pids: job.pids.clone(), programs: programs.collect() });
        let has_ranks = !job.running.is_empty();
        self.jobs.insert(id, job);
        if !has_ranks {
            self.finish(id);
        }
    }

    /// Starts the rank at a position, and returns the pipe to its input if it reads ours.
    fn start_rank(
        &mut self,
        job: &mut LocalJob,
        plan: &NodePlan,
        position: usize,
    ) -> io::Result<Option<pipe::Sender>> {
        let spec = &plan.launch.spec;
        let rank = plan.ranks[position];
        let binding = plan.bindings[position].as_ref();
        if spec.placement.report_bindings {
            let binding = placement::describe(&self.node.topology, binding);
            job.output
                .report(JobReport::Remark(format!("rank {rank} on {}: {binding}", plan.host)));
        }
        let (our_pmi, its_pmi) = pmi_socket()?;
        let (our_stdin, its_stdin) = input_pipe(spec.stdin.includes(rank))?;
        let (our_stdout, its_stdout) = output_pipe(spec.line_buffered)?;
        let (our_stderr, its_stderr) = output_pipe(false)?;
        let cpus: Vec<u32> = binding.into_iter().flatten().copied().collect();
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
        let program = plan.program_of(position, &self.server.uri, its_pmi.as_raw_fd());
        let process = job.observation.start(rank.0, program, spawn)?;
        job.pids.push(process.pid());
        job.running.insert(process.pid(), RunningRank { rank, process });

        let connection = self.agent.pmix.open_pmi(plan.launch.proc(rank));
        self.server.attach(connection, our_pmi);
        for (stream, source) in [(Stream::Out, our_stdout), (Stream::Err, our_stderr)] {
            tokio::spawn(job.output.clone().forward(rank, stream, source, job.closing.subscribe()));
        }
        Ok(our_stdin)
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
