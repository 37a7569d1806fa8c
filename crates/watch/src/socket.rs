//! The local socket of `regatta watch`, through which any user gets an account of their own
//! processes, and `regatta top` its jobs. Messages are lines of JSON.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use regatta_probe::{MpiCall, Owner};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::{Monitor, Outcome, Request, Snapshot};

/// Changes when a message does. Runs and the daemon may be of different releases.
const PROTOCOL: u32 = 1;
const LONGEST_QUESTION: u64 = 1024;
const PATIENCE: Duration = Duration::from_secs(10);
/// How often MPI calls are passed on.
pub(crate) const CALL_INTERVAL: Duration = Duration::from_millis(50);
/// Connections of one user, so that none can shut out the others.
const MOST_PER_USER: usize = 256;

/// Where the socket is: `$REGATTA_WATCH_SOCKET`, or else `/run/regatta/watch.sock`.
pub fn path() -> PathBuf {
    let named = std::env::var_os("REGATTA_WATCH_SOCKET").filter(|path| !path.is_empty());
    named.map_or("/run/regatta/watch.sock".into(), PathBuf::from)
}

#[derive(Serialize, Deserialize)]
struct Question {
    protocol: u32,
    /// None asks for the jobs.
    account: Option<Request>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer {
    Refused(String),
    Jobs(Snapshot),
    /// The ticket comes with this. The account is open until the client stops writing.
    Opened,
    Calls(Vec<MpiCall>),
    Closed(Box<Outcome>),
}

/// A listening socket, whose file goes when this does.
pub struct Server(PathBuf);

impl Server {
    pub fn start(path: &Path, monitor: Monitor) -> io::Result<Self> {
        if let Some(folder) =
            path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        if path.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
            if UnixStream::connect(path).is_ok() {
                return Err(io::Error::new(
                    io::ErrorKind::AddrInUse,
                    "another `regatta watch` is serving it",
                ));
            }
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        let server = Self(path.into());
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        thread::Builder::new().name("socket".into()).spawn(move || accept(&listener, &monitor))?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The pid and user at the other end. rustix's own call cannot hold the pid 0 of another namespace.
fn peer(stream: &UnixStream) -> io::Result<(u32, u32)> {
    use std::os::fd::AsRawFd;
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `peer`.
    let status = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    };
    if status == 0 { Ok((peer.pid as u32, peer.uid)) } else { Err(io::Error::last_os_error()) }
}

fn accept(listener: &UnixListener, monitor: &Monitor) {
    // Each connection holds a clone of its user's token.
    let mut tokens: HashMap<u32, Arc<()>> = HashMap::new();
    for stream in listener.incoming() {
        let Ok(((pid, uid), stream)) = stream.and_then(|stream| Ok((peer(&stream)?, stream)))
        else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        tokens.retain(|_, token| Arc::strong_count(token) > 1);
        let token = tokens.entry(uid).or_default().clone();
        if Arc::strong_count(&token) > MOST_PER_USER + 1 {
            let _ = send(
                &stream,
                &Answer::Refused(format!("a user may have {MOST_PER_USER} connections")),
            );
            continue;
        }
        let monitor = monitor.clone();
        let _ = thread::Builder::new().spawn(move || {
            let _held = token;
            serve(&stream, &monitor, pid, uid)
        });
    }
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&line(message)?)
}

fn serve(stream: &UnixStream, monitor: &Monitor, pid: u32, uid: u32) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut question = Vec::new();
    BufReader::new(stream.take(LONGEST_QUESTION)).read_until(b'\n', &mut question)?;
    let refuse = |cause: String| send(stream, &Answer::Refused(cause));
    let request = match serde_json::from_slice(&question) {
        Ok(Question { protocol: PROTOCOL, account: Some(request) }) => request,
        Ok(Question { protocol: PROTOCOL, account: None }) => {
            return send(stream, &Answer::Jobs(monitor.snapshot(uid)));
        }
        _ => {
            return refuse(format!(
                "it speaks protocol {PROTOCOL}; use the same release of regatta"
            ));
        }
    };
    if !monitor.covers(pid) {
        return refuse("this process is outside the cgroups that it watches".into());
    }
    // A traced process stops until it is signalled, which we must therefore be allowed to do.
    let untraceable = request.spans
        && Pid::from_raw(pid as i32).is_none_or(|pid| test_kill_process(pid).is_err());
    let request = Request { spans: request.spans && !untraceable, ..request };
    let (owner, ticket) = match monitor.open(request, uid) {
        Ok(opened) => opened,
        Err(error) => return refuse(error.to_string()),
    };
    let served =
        send_ticket(stream, &ticket).and_then(|()| relay_calls(stream, monitor, owner, request));
    let mut outcome = monitor.close(owner);
    if untraceable {
        outcome.warnings.push("MPI calls were not traced: `regatta watch` lacks CAP_KILL".into());
    }
    served.and_then(|()| send(stream, &Answer::Closed(Box::new(outcome))))
}

fn send_ticket(stream: &UnixStream, ticket: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (fds, mut control) = ([ticket.as_fd()], SendAncillaryBuffer::new(&mut space));
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(stream, &[IoSlice::new(&line(&Answer::Opened)?)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Passes calls on until the client stops writing.
fn relay_calls(
    mut stream: &UnixStream,
    monitor: &Monitor,
    owner: Owner,
    request: Request,
) -> io::Result<()> {
    stream.set_read_timeout(request.spans.then_some(CALL_INTERVAL))?;
    loop {
        let waiting = [io::ErrorKind::WouldBlock, io::ErrorKind::Interrupted];
        let ended = !stream.read(&mut [0]).is_err_and(|error| waiting.contains(&error.kind()));
        let calls = monitor.take_calls(owner);
        if !calls.is_empty() {
            send(stream, &Answer::Calls(calls))?;
        }
        if ended {
            return Ok(());
        }
    }
}

/// The answers of a connection.
pub(crate) type Answers = BufReader<io::Chain<io::Cursor<Vec<u8>>, UnixStream>>;

pub(crate) fn next_answer(answers: &mut Answers) -> io::Result<Answer> {
    let mut line = Vec::new();
    if answers.read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
    }
    match serde_json::from_slice(&line)? {
        Answer::Refused(cause) => Err(io::Error::other(cause)),
        answer => Ok(answer),
    }
}

/// Asks a question. Returns the connection, its answers, and any descriptor that came with the first.
pub(crate) fn ask(account: Option<Request>) -> io::Result<(UnixStream, Answers, Option<OwnedFd>)> {
    let stream = UnixStream::connect(path())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    send(&stream, &Question { protocol: PROTOCOL, account })?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut start, mut control) = (vec![0; 64], RecvAncillaryBuffer::new(&mut space));
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(&stream, &mut [IoSliceMut::new(&mut start)], &mut control, RecvFlags::CMSG_CLOEXEC)
    });
    let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it did not answer");
    start.truncate(received.map_err(silent)?.bytes);
    let ticket = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok((stream.try_clone()?, BufReader::new(io::Cursor::new(start).chain(stream)), ticket))
}

/// The jobs that the daemon knows, with the paths that this user may see.
pub fn snapshot() -> io::Result<Snapshot> {
    match next_answer(&mut ask(None)?.1)? {
        Answer::Jobs(snapshot) => Ok(snapshot),
        _ => Err(io::Error::other("it answered another question")),
    }
}
