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
use regatta_record::io::{Search, Source};
use rustix::fs::{Access, access};

use crate::monitor::Monitor;
use crate::outcome::{Outcome, Request};
use crate::socket::{self, Answer, CALL_INTERVAL, Connection};

/// How long a finished job waits for its account.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why there is no probe, and what would give one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}; {cure}")]
pub struct Unavailable {
    /// Why.
    pub cause: String,
    /// What the user can do about it.
    pub cure: String,
}

impl Unavailable {
    /// `own` is why this process has no probe, and `daemon` why a running daemon gave no account.
    fn new(own: &Error, daemon: Option<&io::Error>) -> Self {
        let cure = match (own, daemon) {
            (Error::Privilege, Some(_)) => {
                "run as root, or inside a job that `regatta watch` covers"
            }
            (Error::Privilege, None) => {
                "run as root, or ask an administrator to run `regatta watch` on the node"
            }
            (Error::NotBuilt, _) => "build it again with clang 14 or later",
            (Error::NoBtf, _) => "use a kernel built with CONFIG_DEBUG_INFO_BTF",
            _ => {
                "use Linux 5.10, RHEL 8.10 or later, outside a container that forbids bpf(2); REGATTA_BPF_LOG=1 shows more"
            }
        };
        let path = socket::path();
        let cause = match daemon {
            None => own.to_string(),
            Some(refusal) => {
                format!(
                    "{own}, and `regatta watch` at {} gave no account: {refusal}",
                    path.display()
                )
            }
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

/// Dropping this closes the account.
enum Closer {
    /// The account's thread waits for this channel to disconnect.
    Own {
        _sender: Sender<()>,
    },
    Daemon(UnixStream),
}

impl Drop for Closer {
    fn drop(&mut self) {
        if let Self::Daemon(stream) = self {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }
}

/// An open account.
pub struct Session {
    source: Source,
    closer: Closer,
    outcome: Receiver<io::Result<Outcome>>,
}

impl Session {
    /// Opens an account and returns its *enrolment file*: each process that writes a byte to that file is
    /// counted, with its descendants. `on_calls` gets MPI calls as they are made.
    pub fn open(
        request: Request,
        on_calls: impl FnMut(Vec<MpiCall>) + Send + 'static,
    ) -> Result<(Self, OwnedFd), Unavailable> {
        match Monitor::for_run(request) {
            Ok(monitor) => Self::own(monitor, request, on_calls)
                .map_err(|error| Unavailable::new(&error, None)),
            Err(own) => Self::of_daemon(request, on_calls).map_err(|error| {
                Unavailable::new(&own, (!socket::is_absent(&error)).then_some(&error))
            }),
        }
    }

    fn own(
        monitor: Monitor,
        request: Request,
        mut on_calls: impl FnMut(Vec<MpiCall>) + Send + 'static,
    ) -> Result<(Self, OwnedFd), Error> {
        let (owner, enrolment_file) = monitor.open(request, rustix::process::geteuid().as_raw())?;
        let (sender, closing) = mpsc::channel();
        let interval = if request.spans { CALL_INTERVAL } else { Duration::MAX };
        let outcome = in_thread(move || {
            loop {
                let is_open = closing.recv_timeout(interval) == Err(RecvTimeoutError::Timeout);
                on_calls(monitor.take_calls(owner));
                if !is_open {
                    return Ok(monitor.close(owner));
                }
            }
        });
        let outcome = outcome.map_err(Error::io("start a thread"))?;
        let closer = Closer::Own { _sender: sender };
        Ok((Self { source: Source::Ebpf, closer, outcome }, enrolment_file))
    }

    fn of_daemon(
        request: Request,
        mut on_calls: impl FnMut(Vec<MpiCall>) + Send + 'static,
    ) -> io::Result<(Self, OwnedFd)> {
        let mut connection = Connection::ask(Some(request))?;
        connection.next_answer()?;
        let enrolment_file = connection.enrolment_file.take();
        let enrolment_file =
            enrolment_file.ok_or_else(|| io::Error::other("it sent no enrolment file"))?;
        connection.stream.set_read_timeout(None)?;
        let closer = Closer::Daemon(connection.stream.try_clone()?);
        let outcome = in_thread(move || {
            loop {
                match connection.next_answer()? {
                    Answer::Calls(calls) => on_calls(calls),
                    Answer::Closed(outcome) => return Ok(*outcome),
                    _ => {}
                }
            }
        })?;
        Ok((Self { source: Source::Watch, closer, outcome }, enrolment_file))
    }

    /// Closes the account. If the daemon was lost, the outcome is empty and its gap says so.
    pub fn finish(self) -> Outcome {
        drop(self.closer);
        let mut outcome = Outcome::default();
        match self.outcome.recv_timeout(PATIENCE).map_err(io::Error::other).flatten() {
            Ok(received) => {
                outcome = received;
                outcome.io.source = self.source;
            }
            Err(error) => {
                outcome.io.gaps.push(format!("The probe was lost during the run: {error}."));
            }
        }
        for (program, search) in &mut outcome.io.searches {
            add_users_view(program, search);
        }
        outcome
    }
}

/// Adds what only the user's own process can tell of a program: whether she may rewrite it, and
/// whether the path by which it was started leads to it from here.
fn add_users_view(program: &str, search: &mut Search) {
    let program_and_folder = Path::new(program).ancestors().take(2);
    search.writable =
        program_and_folder.into_iter().all(|path| access(path, Access::WRITE_OK).is_ok());
    search.invoked = match std::path::absolute(&search.invoked) {
        Ok(invoked) if invoked.canonicalize().is_ok_and(|real| real == Path::new(program)) => {
            invoked.to_string_lossy().into()
        }
        _ => program.into(),
    };
}

fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Receiver<T>> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().name("account".into()).spawn(move || drop(sender.send(work())))?;
    Ok(result)
}
