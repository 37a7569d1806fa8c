//! Carries ranks' output and input, no faster than the other end takes it.

use std::io;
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

use super::Inbox;
use crate::message::{JobReport, Report, Stream};
use crate::spec::JobId;

/// A pipe's capacity.
const PIECE: usize = 64 << 10;

/// Sends a job's bytes to the launcher, which gives credit as it writes them.
#[derive(Clone)]
pub(super) struct Outlet {
    job: JobId,
    inbox: Inbox,
    pub(super) credit: Arc<Semaphore>,
    piece: usize,
}

impl Outlet {
    pub(super) fn new(job: JobId, inbox: Inbox, window: u32) -> Self {
        let window = window as usize;
        Self { job, inbox, credit: Arc::new(Semaphore::new(window)), piece: window.min(PIECE) }
    }

    pub(super) fn report(&self, report: JobReport) {
        self.inbox.report(Report::Job(self.job, report));
    }

    /// Waits for room. A job that is being killed has its credit closed, and waits for nothing.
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
                _ = source.readable() => drop(source.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()))),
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
            let (name, file) = (
                entry.file_name().to_string_lossy().into_owned(),
                std::fs::File::open(entry.path())?,
            );
            loop {
                let mut bytes = Vec::new();
                let length = io::Read::read_to_end(
                    &mut io::Read::take(&file, self.piece as u64),
                    &mut bytes,
                )?;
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
