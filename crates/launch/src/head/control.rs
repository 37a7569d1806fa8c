//! Serves PMIx's events, logging and job control.

use regatta_pmix::keys::*;
use regatta_pmix::{Event, Info, Infos, Proc, Range, Rank, Status, Value};

use super::interface::{Caller, DONE, Directive, Served};
use super::state::{Head, Lifetime};
use super::tracked_job::TrackedJob;
use crate::message::{Order, Stream};
use crate::session::Notice;
use crate::spec::JobId;

const LOG_CHANNELS: &[&str] =
    &[LOG_STDERR, LOG_STDOUT, LOG_SYSLOG, LOG_LOCAL_SYSLOG, LOG_GLOBAL_SYSLOG, LOG_JOB_RECORD];
const CONTROL_ACTIONS: &[&str] = &[
    JOB_CTRL_SIGNAL,
    JOB_CTRL_PAUSE,
    JOB_CTRL_RESUME,
    JOB_CTRL_KILL,
    JOB_CTRL_TERMINATE,
    JOB_CTRL_CHECKPOINT,
    JOB_CTRL_CHECKPOINT_METHOD,
    JOB_CTRL_PREEMPTIBLE,
    JOB_CTRL_DEFINE_PSET,
    PRELOAD_FILES,
];

/// The priority that a log request asks for.
pub(crate) fn syslog_priority(directives: &[Info]) -> i32 {
    directives.integer(LOG_SYSLOG_PRI).map_or(libc::LOG_ERR, |priority| (priority & 7) as i32)
}

impl Head {
    pub(super) fn notify(&mut self, caller: &Caller, event: Event) -> Served {
        let session = self.session_of_caller(caller);
        if event.code == Status::CHECKPOINT_COMPLETE
            && let Some(session) = session
        {
            self.acknowledge(session, caller.proc.clone());
        }
        if event.range == Range::Local {
            self.order(caller.node, Order::Deliver(event, None));
            return DONE;
        }
        // A pool's sessions do not hear each other's events.
        let stays_in_session = self.lifetime == Lifetime::Pool && event.range != Range::Global;
        let own = if stays_in_session { session } else { None };
        let audience = event.audience().or(own.map(|session| self.audience(session)));
        self.broadcast(Order::Deliver(event, audience));
        DONE
    }

    pub(super) fn log(&mut self, caller: &Caller, entries: &[Info], directives: &[Info]) -> Served {
        entries.require_only(LOG_CHANNELS)?;
        directives.require_only(&[LOG_SYSLOG_PRI, LOG_ONCE, LOG_SOURCE])?;
        let mut outcome = Err(Status::NOT_SUPPORTED);
        for entry in entries.iter().filter(|entry| LOG_CHANNELS.contains(&entry.key.as_str())) {
            let Some(text) = entry.value.as_str() else { continue };
            if entry.key == LOG_GLOBAL_SYSLOG {
                self.direct(Directive::Syslog(syslog_priority(directives), text.to_owned()));
            }
            let stream = match entry.key.as_str() {
                LOG_STDOUT => Some(Stream::Out),
                LOG_STDERR => Some(Stream::Err),
                _ => None,
            };
            if let Some(session) = self.session_of_caller(caller) {
                self.inform(
                    session,
                    Notice::RankLog { rank: caller.proc.rank, text: text.to_owned(), stream },
                );
            }
            outcome = DONE;
            if directives.flag(LOG_ONCE) {
                break;
            }
        }
        outcome
    }

    pub(super) fn control(
        &mut self,
        caller: &Caller,
        mut targets: Vec<Proc>,
        directives: &[Info],
    ) -> Served {
        directives.require_only(&[CONTROL_ACTIONS, &[JOB_CTRL_ID]].concat())?;
        if let Some(files) = directives.text(PRELOAD_FILES) {
            return self.want_files(caller, files);
        } else if !directives.iter().any(|info| CONTROL_ACTIONS.contains(&info.key.as_str())) {
            return Err(Status::NOT_SUPPORTED);
        } else if targets.is_empty() {
            targets.push(Proc::all(&*caller.proc.nspace));
        }
        let id_of = |target: &Proc| self.job_named(&target.nspace).map(|job| job.launch.job);
        let jobs: Vec<_> =
            targets.iter().map(id_of).collect::<Option<_>>().ok_or(Status::NOT_FOUND)?;
        let signal = signal_in(directives)?;
        for (target, id) in targets.iter().zip(jobs) {
            if let Some(job) = self.jobs.get_mut(&id) {
                note_declarations(job, directives);
            }
            let ranks = if target.rank == Rank::WILDCARD { Vec::new() } else { vec![target.rank] };
            if let Some(signal) = signal {
                self.broadcast(Order::Signal { job: id, ranks, signal });
            } else if directives.value(JOB_CTRL_CHECKPOINT).is_some() {
                self.signal_checkpoint(id, ranks);
            }
        }
        if let Some(request) = directives.iter().find(|info| info.key == JOB_CTRL_CHECKPOINT) {
            self.raise(Status::CHECKPOINT, vec![request.clone()], targets.clone());
        }
        if let Some(name) = directives.text(JOB_CTRL_DEFINE_PSET) {
            self.psets.insert(name.to_owned(), targets.clone());
            let infos = vec![Info::new(PSET_NAME, name), Info::new(PSET_MEMBERS, targets.clone())];
            self.raise(Status::PROCESS_SET_DEFINED, infos, targets);
        }
        DONE
    }

    /// Sends the signal by which a job said it wants to be asked for a checkpoint.
    pub(super) fn signal_checkpoint(&mut self, job: JobId, ranks: Vec<Rank>) {
        if let Some(signal) = self.jobs.get(&job).and_then(|job| job.checkpoint_signal) {
            self.broadcast(Order::Signal { job, ranks, signal });
        }
    }
}

/// Remembers whether a job says it may be preempted, and how it wants to be asked for a checkpoint.
fn note_declarations(job: &mut TrackedJob, directives: &[Info]) {
    if let Some(value) = directives.value(JOB_CTRL_PREEMPTIBLE) {
        job.preemptible = value.is_true();
    }
    if let Some(Value::Infos(methods)) = directives.value(JOB_CTRL_CHECKPOINT_METHOD) {
        job.checkpoint_signal =
            methods.integer(JOB_CTRL_CHECKPOINT_SIGNAL).map(|signal| signal as i32);
    }
}

fn signal_in(directives: &[Info]) -> Result<Option<i32>, Status> {
    const FLAGS: [(&str, i32); 4] = [
        (JOB_CTRL_KILL, libc::SIGKILL),
        (JOB_CTRL_TERMINATE, libc::SIGTERM),
        (JOB_CTRL_PAUSE, libc::SIGSTOP),
        (JOB_CTRL_RESUME, libc::SIGCONT),
    ];
    match directives.integer(JOB_CTRL_SIGNAL) {
        Some(signal @ 1..=64) => Ok(Some(signal as i32)),
        Some(_) => Err(Status::BAD_PARAMETER),
        None => {
            Ok(FLAGS.into_iter().find(|(key, _)| directives.flag(key)).map(|(_, signal)| signal))
        }
    }
}
