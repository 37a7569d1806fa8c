//! Events, logging and job control.

use regatta_pmix::{Event, Info, Infos, Proc, Range, Rank, Status, Value, keys};

use super::{Caller, DONE, Directive, Head, Served};
use crate::message::{Order, Stream};
use crate::session::Notice;
use crate::spec::JobId;

/// The priority that a log request asks for.
pub(crate) fn syslog_priority(directives: &[Info]) -> i32 {
    directives.integer(keys::LOG_SYSLOG_PRI).map_or(libc::LOG_ERR, |priority| (priority & 7) as i32)
}

impl Head {
    pub(super) fn notify(&mut self, caller: &Caller, event: Event) -> Served {
        let session = self.job_named(&caller.proc.nspace).map(|job| job.session);
        if let Some(session) = session.filter(|_| event.code == Status::CHECKPOINT_COMPLETE) {
            self.acknowledge(session, caller.proc.clone());
        }
        if event.range == Range::Local {
            self.order(caller.node, Order::Deliver(event, None));
            return DONE;
        }
        // A pool's sessions are strangers to each other.
        let own = session.filter(|_| self.is_pool && event.range != Range::Global);
        let audience = event.audience().or(own.map(|session| self.audience(session)));
        self.broadcast(Order::Deliver(event, audience));
        DONE
    }

    pub(super) fn log(&mut self, caller: &Caller, entries: &[Info], directives: &[Info]) -> Served {
        use keys::*;
        const CHANNELS: &[&str] = &[
            LOG_STDERR,
            LOG_STDOUT,
            LOG_SYSLOG,
            LOG_LOCAL_SYSLOG,
            LOG_GLOBAL_SYSLOG,
            LOG_JOB_RECORD,
        ];
        entries.require_only(CHANNELS)?;
        directives.require_only(&[LOG_SYSLOG_PRI, LOG_ONCE, LOG_SOURCE])?;
        let session = self.job_named(&caller.proc.nspace).map(|job| job.session);
        let served = entries.iter().filter(|entry| CHANNELS.contains(&entry.key.as_str()));
        let texts =
            served.filter_map(|entry| Some((entry.key.as_str(), entry.value.as_str()?.to_owned())));
        let mut outcome = Err(Status::NOT_SUPPORTED);
        for (channel, text) in texts.take(if directives.flag(LOG_ONCE) { 1 } else { usize::MAX }) {
            if channel == LOG_GLOBAL_SYSLOG {
                self.directives
                    .push_back(Directive::Syslog(syslog_priority(directives), text.clone()));
            }
            let stream = [(LOG_STDOUT, Stream::Out), (LOG_STDERR, Stream::Err)]
                .into_iter()
                .find(|pair| pair.0 == channel);
            if let Some(session) = session {
                self.inform(
                    session,
                    Notice::Log { rank: caller.proc.rank, text, stream: stream.map(|pair| pair.1) },
                );
            }
            outcome = DONE;
        }
        outcome
    }

    pub(super) fn control(
        &mut self,
        caller: &Caller,
        mut targets: Vec<Proc>,
        directives: &[Info],
    ) -> Served {
        use keys::*;
        const ACTIONS: &[&str] = &[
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
        directives.require_only(&[ACTIONS, &[JOB_CTRL_ID]].concat())?;
        if let Some(files) = directives.text(PRELOAD_FILES) {
            return self.want_files(caller, files);
        } else if !directives.iter().any(|info| ACTIONS.contains(&info.key.as_str())) {
            return Err(Status::NOT_SUPPORTED);
        } else if targets.is_empty() {
            targets.push(Proc::all(&*caller.proc.nspace));
        }
        let id_of = |target: &Proc| self.job_named(&target.nspace).map(|job| job.launch.job);
        let jobs: Vec<_> =
            targets.iter().map(id_of).collect::<Option<_>>().ok_or(Status::NOT_FOUND)?;
        let signal = signal_in(directives)?;
        for (target, id) in targets.iter().zip(jobs) {
            let ranks = Vec::from_iter(Some(target.rank).filter(|&rank| rank != Rank::WILDCARD));
            self.jobs.entry(id).and_modify(|job| {
                job.preemptible =
                    directives.value(JOB_CTRL_PREEMPTIBLE).map_or(job.preemptible, Value::is_true);
                if let Some(Value::Infos(methods)) = directives.value(JOB_CTRL_CHECKPOINT_METHOD) {
                    job.checkpoint_signal =
                        methods.integer(JOB_CTRL_CHECKPOINT_SIGNAL).map(|signal| signal as i32);
                }
            });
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

fn signal_in(directives: &[Info]) -> Result<Option<i32>, Status> {
    let flags = [
        (keys::JOB_CTRL_KILL, libc::SIGKILL),
        (keys::JOB_CTRL_TERMINATE, libc::SIGTERM),
        (keys::JOB_CTRL_PAUSE, libc::SIGSTOP),
        (keys::JOB_CTRL_RESUME, libc::SIGCONT),
    ];
    match directives.integer(keys::JOB_CTRL_SIGNAL) {
        Some(signal @ 1..=64) => Ok(Some(signal as i32)),
        Some(_) => Err(Status::BAD_PARAMETER),
        None => {
            Ok(flags.into_iter().find(|(key, _)| directives.flag(key)).map(|(_, signal)| signal))
        }
    }
}
