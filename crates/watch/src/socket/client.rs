//! Asking the daemon.

use std::io::{self, BufRead, BufReader, Cursor, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::protocol::{Answer, PATIENCE, Question, VERSION, line, path};
use crate::outcome::Request;
use crate::snapshot::Snapshot;

/// A connection on which a question has been asked.
pub(crate) struct Connection {
    pub(crate) stream: UnixStream,
    /// The descriptor that came with the first answer, if any did.
    pub(crate) enrolment_file: Option<OwnedFd>,
    /// The bytes that were read to get that descriptor, and then the rest.
    answers: BufReader<io::Chain<Cursor<Vec<u8>>, UnixStream>>,
}

impl Connection {
    /// Asks for an account, or with none for the jobs.
    pub(crate) fn ask(account: Option<Request>) -> io::Result<Self> {
        let mut stream = UnixStream::connect(path())?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&line(&Question { protocol: VERSION, account })?)?;

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut start = vec![0; 64];
        let received = rustix::io::retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut start)];
            recvmsg(&stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it did not answer");
        start.truncate(received.map_err(silent)?.bytes);
        let enrolment_file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let answers = BufReader::new(Cursor::new(start).chain(stream.try_clone()?));
        Ok(Self { stream, enrolment_file, answers })
    }

    /// Waits for the next answer. A refusal is an error.
    pub(crate) fn next_answer(&mut self) -> io::Result<Answer> {
        let mut line = Vec::new();
        if self.answers.read_until(b'\n', &mut line)? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        match serde_json::from_slice(&line)? {
            Answer::Refused(cause) => Err(io::Error::other(cause)),
            answer => Ok(answer),
        }
    }
}

/// Whether an error of connecting means that no daemon is running.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// The jobs that the daemon knows, with the paths that this user may see.
pub(crate) fn snapshot() -> io::Result<Snapshot> {
    match Connection::ask(None)?.next_answer()? {
        Answer::Jobs(snapshot) => Ok(snapshot),
        _ => Err(io::Error::other("it answered another question")),
    }
}
