//! Carries ranks' output and input, no faster than the other end takes it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use regatta_pmix::Rank;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Semaphore, watch};

use super::inbox::Inbox;
use crate::message::{JobReport, Report, Stream};
use crate::spec::JobId;

const PIPE_CAPACITY: usize = 64 << 10;

/// Sends the launcher all that this node's share of a job has to tell. Bytes cost credit, which the
/// launcher gives back as it writes them.
#[derive(Clone)]
pub(super) struct JobOutput {
    job: JobId,
    inbox: Inbox,
    /// How many more bytes may be sent.
    credit: Arc<Semaphore>,
    /// The most bytes that one report carries.
    piece: usize,
}

impl JobOutput {
    pub(super) fn new(job: JobId, inbox: Inbox, window: u32) -> Self {
        let window = window as usize;
        Self {
            job,
            inbox,
            credit: Arc::new(Semaphore::new(window)),
            piece: window.min(PIPE_CAPACITY),
        }
    }

    pub(super) fn report(&self, report: JobReport) {
        self.inbox.report(Report::Job(self.job, report));
    }

    pub(super) fn add_credit(&self, bytes: u32) {
        self.credit.add_permits(bytes as usize);
    }

    /// Lets a job that is being killed send what is left at once.
    pub(super) fn stop_waiting_for_credit(&self) {
        self.credit.close();
    }

    /// Waits until there is credit for so many bytes.
    async fn spend(&self, bytes: usize) {
        if let Ok(permits) = self.credit.acquire_many(bytes as u32).await {
            permits.forget();
        }
    }

    /// Forwards a stream to its end, or once `closing` is set until it is empty.
    pub(super) async fn forward(
        self,
        rank: Rank,
        stream: Stream,
        source: pipe::Receiver,
        mut closing: watch::Receiver<bool>,
    ) {
        loop {
            tokio::select! {
                biased;
                // Readiness is cleared first, since what follows reads until nothing is left.
                _ = source.readable() => clear_readiness(&source),
                _ = closing.wait_for(|&closing| closing) => {}
            }
            let has_ended = loop {
                let mut bytes = Vec::with_capacity(self.piece);
                match rustix::io::read(&source, rustix::buffer::spare_capacity(&mut bytes)) {
                    Err(rustix::io::Errno::AGAIN) => break *closing.borrow(),
                    Err(rustix::io::Errno::INTR) => {}
                    // A terminal ends with an error.
                    Ok(0) | Err(_) => break true,
                    Ok(length) => {
                        bytes.shrink_to_fit();
                        self.spend(length).await;
                        self.report(JobReport::Output { rank, stream, bytes });
                    }
                }
            };
            if has_ended {
                return self.report(JobReport::Output { rank, stream, bytes: Vec::new() });
            }
        }
    }

    /// Sends the files that observers left in a folder.
    pub(super) async fn send_files(&self, dir: &Path) -> io::Result<()> {
        let Ok(entries) = std::fs::read_dir(dir) else { return Ok(()) };
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let file = File::open(entry.path())?;
            loop {
                let mut bytes = Vec::new();
                let length = (&file).take(self.piece as u64).read_to_end(&mut bytes)?;
                self.spend(length).await;
                self.report(JobReport::File { name: name.clone(), bytes });
                if length == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Writes each piece of input to every rank that still reads, and then asks for the next.
    pub(super) async fn feed(
        self,
        mut ranks: Vec<pipe::Sender>,
        mut pieces: UnboundedReceiver<Vec<u8>>,
    ) {
        while let Some(bytes) = pieces.recv().await {
            for mut rank in std::mem::take(&mut ranks) {
                if !bytes.is_empty() && rank.write_all(&bytes).await.is_ok() {
                    ranks.push(rank);
                }
            }
            self.report(JobReport::StdinTaken { wants_more: !ranks.is_empty() });
        }
    }
}

fn clear_readiness(pipe: &pipe::Receiver) {
    let _: io::Result<()> = pipe.try_io(|| Err(io::ErrorKind::WouldBlock.into()));
}

/// Our end and the rank's end of one of its output streams. A terminal makes the C library write
/// each line at once.
pub(super) fn output_pipe(terminal: bool) -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (ours, theirs) = match terminal.then(pseudo_terminal) {
        Some(Ok(ends)) => ends,
        _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
    };
    rustix::io::ioctl_fionbio(&ours, true)?;
    Ok((pipe::Receiver::from_owned_fd_unchecked(ours)?, theirs))
}

fn pseudo_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    Ok((ours, theirs))
}
