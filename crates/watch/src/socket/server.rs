//! The daemon's side of the socket: a thread for each connection.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use regatta_probe::Owner;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, test_kill_process};

use super::protocol::{Answer, CALL_INTERVAL, PATIENCE, Question, VERSION, line};
use crate::monitor::Monitor;
use crate::outcome::Request;

/// The most bytes in a question.
const LONGEST_QUESTION: u64 = 1024;
/// Connections of one user, so that none can shut out the others.
const MOST_PER_USER: usize = 256;

/// A listening socket, whose file goes when this does.
pub(crate) struct SocketServer {
    path: PathBuf,
}

impl SocketServer {
    pub(crate) fn start(path: &Path, monitor: Monitor) -> io::Result<Self> {
        let folder = regatta_host::whole_file::folder_of(path);
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        if path.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
            if UnixStream::connect(path).is_ok() {
                let cause = "another `regatta watch` is serving it";
                return Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
            }
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        let server = Self { path: path.into() };
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        thread::Builder::new().name("socket".into()).spawn(move || accept(&listener, &monitor))?;
        Ok(server)
    }
}

impl Drop for SocketServer {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn accept(listener: &UnixListener, monitor: &Monitor) {
    // Each connection holds a clone of its user's token, so the clones count the connections.
    let mut tokens: HashMap<u32, Arc<()>> = HashMap::new();
    for stream in listener.incoming() {
        let Ok(client) = stream.and_then(Client::new) else {
            // There may be no descriptor to spare just now.
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        tokens.retain(|_, token| Arc::strong_count(token) > 1);
        let token = tokens.entry(client.uid).or_default().clone();
        if Arc::strong_count(&token) > MOST_PER_USER + 1 {
            let _ = client.refuse(format!("a user may have {MOST_PER_USER} connections"));
            continue;
        }
        let monitor = monitor.clone();
        let _ = thread::Builder::new().spawn(move || {
            if let Err(error) = client.serve(&monitor) {
                tracing::debug!("the connection of process {} failed: {error}", client.pid);
            }
            drop(token);
        });
    }
}

/// A connection, and who the kernel says is at its other end.
struct Client {
    stream: UnixStream,
    pid: u32,
    uid: u32,
}

impl Client {
    /// rustix's own call for credentials cannot hold the pid 0 of another namespace.
    fn new(stream: UnixStream) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        let fd = stream.as_raw_fd();
        // SAFETY: the kernel writes at most `size` bytes, which is the size of `peer`.
        let status = unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut size,
            )
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, pid: peer.pid as u32, uid: peer.uid })
    }

    fn send(&self, answer: &Answer) -> io::Result<()> {
        (&self.stream).write_all(&line(answer)?)
    }

    fn refuse(&self, cause: String) -> io::Result<()> {
        self.send(&Answer::Refused(cause))
    }

    fn serve(&self, monitor: &Monitor) -> io::Result<()> {
        let mut question = Vec::new();
        BufReader::new((&self.stream).take(LONGEST_QUESTION)).read_until(b'\n', &mut question)?;
        match serde_json::from_slice(&question) {
            Ok(Question { protocol: VERSION, account: Some(request) }) => {
                self.serve_account(monitor, request)
            }
            Ok(Question { protocol: VERSION, account: None }) => {
                self.send(&Answer::Jobs(monitor.snapshot(self.uid)))
            }
            _ => self
                .refuse(format!("it speaks protocol {VERSION}; use the same release of regatta")),
        }
    }

    fn serve_account(&self, monitor: &Monitor, mut request: Request) -> io::Result<()> {
        if !monitor.covers(self.pid) {
            return self.refuse("this process is outside the cgroups that it watches".into());
        }
        // A traced process stops until it is signalled, which we must therefore be allowed to do.
        let may_signal =
            Pid::from_raw(self.pid as i32).is_some_and(|pid| test_kill_process(pid).is_ok());
        let is_untraceable = request.spans && !may_signal;
        request.spans &= may_signal;
        let (owner, enrolment_file) = match monitor.open(request, self.uid) {
            Ok(opened) => opened,
            Err(error) => return self.refuse(error.to_string()),
        };
        let served = self
            .send_enrolment_file(&enrolment_file)
            .and_then(|()| self.relay_calls(monitor, owner, request));
        let mut outcome = monitor.close(owner);
        served?;
        if is_untraceable {
            outcome
                .warnings
                .push("MPI calls were not traced: `regatta watch` lacks CAP_KILL".into());
        }
        self.send(&Answer::Closed(Box::new(outcome)))
    }

    fn send_enrolment_file(&self, enrolment_file: &OwnedFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let descriptors = [enrolment_file.as_fd()];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let opened = line(&Answer::Opened)?;
        sendmsg(&self.stream, &[IoSlice::new(&opened)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Passes MPI calls on until the client stops writing.
    fn relay_calls(&self, monitor: &Monitor, owner: Owner, request: Request) -> io::Result<()> {
        self.stream.set_read_timeout(request.spans.then_some(CALL_INTERVAL))?;
        loop {
            let read = (&self.stream).read(&mut [0]).map_err(|error| error.kind());
            let is_open =
                matches!(read, Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted));
            let calls = monitor.take_calls(owner);
            if !calls.is_empty() {
                self.send(&Answer::Calls(calls))?;
            }
            if !is_open {
                return Ok(());
            }
        }
    }
}
