//! A run's use of a probe: its own if it may load one, or else that of `regatta watch`.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use regatta_probe::{Error, MpiCall};
use regatta_record::io::Source;
use rustix::fs::{Access, access};

use crate::socket::{self, Answer, CALL_INTERVAL};
use crate::{Monitor, Outcome, Request};

/// How long a finished job waits for its account.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why there is no probe, and what would give one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}; {cure}")]
pub struct Unavailable {
    pub cause: String,
    pub cure: String,
}

impl Unavailable {
    fn new(own: &Error, daemon: &io::Error) -> Self {
        let absent = [io::ErrorKind::NotFound, io::ErrorKind::ConnectionRefused];
        let absent = absent.contains(&daemon.kind());
        let cure = match own {
            Error::Privilege if !absent => {
                "run as root, or inside a job that `regatta watch` covers"
            }
            Error::Privilege => {
                "run as root, or ask an administrator to run `regatta watch` on the node"
            }
            Error::NoBtf => "use a kernel built with CONFIG_DEBUG_INFO_BTF",
            _ => {
                "use Linux 5.13 or later, outside a container that forbids bpf(2); REGATTA_BPF_LOG=1 shows more"
            }
        };
        let cause = match absent {
            true => own.to_string(),
            false => format!(
                "{own}, and `regatta watch` at {} gave no account: {daemon}",
                socket::path().display()
            ),
        };
        Self { cause, cure: cure.into() }
    }
}

/// Says how a run would get its I/O account here, by opening one.
pub fn availability() -> Result<String, Unavailable> {
    let (session, _) = Session::open(Request::default(), drop)?;
    Ok(match session.source {
        Source::Watch => format!("through `regatta watch` at {}", socket::path().display()),
        _ => "eBPF loads".into(),
    })
}

/// Dropping this ends the account.
enum Line {
    Own { _closer: Sender<()> },
    Daemon(UnixStream),
}

impl Drop for Line {
    fn drop(&mut self) {
        if let Self::Daemon(stream) = self {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }
}

/// An open account.
pub struct Session {
    source: Source,
    line: Line,
    outcome: Receiver<io::Result<Outcome>>,
}

type Opened = (Session, OwnedFd);

impl Session {
    /// Opens an account and returns its ticket: each process that writes a byte to the ticket is
    /// counted, with its descendants. `on_calls` gets MPI calls as they are made.
    pub fn open(
        request: Request,
        on_calls: impl FnMut(Vec<MpiCall>) + Send + 'static,
    ) -> Result<Opened, Unavailable> {
        match Monitor::for_run(request) {
            Ok(monitor) => Self::own(monitor, request, on_calls)
                .map_err(|own| Unavailable::new(&own, &io::ErrorKind::NotFound.into())),
            Err(own) => {
                Self::of_daemon(request, on_calls).map_err(|daemon| Unavailable::new(&own, &daemon))
            }
        }
    }

    fn own(
        monitor: Monitor,
        request: Request,
        mut on_calls: impl FnMut(Vec<MpiCall>) + Send + 'static,
    ) -> Result<Opened, Error> {
        let (owner, ticket) = monitor.open(request, rustix::process::geteuid().as_raw())?;
        let (_closer, closing) = mpsc::channel();
        let interval = if request.spans { CALL_INTERVAL } else { Duration::MAX };
        let outcome = in_thread(move || {
            loop {
                let ended = closing.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
                on_calls(monitor.take_calls(owner));
                if ended {
                    return Ok(monitor.close(owner));
                }
            }
        });
        let outcome = outcome.map_err(|cause| Error::Io { action: "start a thread", cause })?;
        Ok((Self { source: Source::Ebpf, line: Line::Own { _closer }, outcome }, ticket))
    }

    fn of_daemon(
        request: Request,
        mut on_calls: impl FnMut(Vec<MpiCall>) + Send + 'static,
    ) -> io::Result<Opened> {
        let (stream, mut answers, ticket) = socket::ask(Some(request))?;
        socket::next_answer(&mut answers)?;
        let ticket = ticket.ok_or_else(|| io::Error::other("it sent no ticket"))?;
        stream.set_read_timeout(None)?;
        let outcome = in_thread(move || {
            loop {
                match socket::next_answer(&mut answers)? {
                    Answer::Calls(calls) => on_calls(calls),
                    Answer::Closed(outcome) => return Ok(*outcome),
                    _ => {}
                }
            }
        })?;
        Ok((Self { source: Source::Watch, line: Line::Daemon(stream), outcome }, ticket))
    }

    /// Closes the account. If the daemon was lost, the outcome is empty and its gap says so.
    pub fn finish(self) -> Outcome {
        drop(self.line);
        let received = self.outcome.recv_timeout(PATIENCE).map_err(io::Error::other).flatten();
        let mut outcome = received.unwrap_or_else(|error| {
            let mut outcome = Outcome::default();
            outcome.io.gaps.push(format!("The probe was lost during the run: {error}."));
            outcome
        });
        if !outcome.io.mounts.is_empty() || outcome.io.gaps.is_empty() {
            outcome.io.source = self.source;
        }
        // Only the user's own process can tell these.
        for (program, search) in &mut outcome.io.searches {
            search.writable = Path::new(program)
                .ancestors()
                .take(2)
                .all(|path| access(path, Access::WRITE_OK).is_ok());
            let invoked = std::path::absolute(&search.invoked).ok();
            let same = invoked
                .filter(|path| path.canonicalize().is_ok_and(|real| real == Path::new(program)));
            search.invoked = same.map_or(program.clone(), |path| path.to_string_lossy().into());
        }
        outcome
    }
}

fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Receiver<T>> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().name("account".into()).spawn(move || drop(sender.send(work())))?;
    Ok(result)
}
