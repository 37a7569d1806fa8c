//! Messages and files between two of our processes, over a pair of pipes or an encrypted link.

use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use regatta_node::link;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::transfer::{Checksum, Piece, Transfer, Unpacker, pack};

/// A quiet link says this often that it is alive, which also keeps firewalls from forgetting it.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// A link that is silent for this long is lost. That is long enough for a stalled file system to come back.
const MAX_SILENCE: Duration = Duration::from_secs(300);
/// The largest frame. An attempt with a million inputs is smaller.
const MAX_FRAME_BYTES: u32 = 1 << 30;

/// What is written to the connection at one time.
#[derive(Serialize, Deserialize)]
enum Frame<T> {
    Message(T),
    /// A piece of the transfer with this number.
    Piece(u64, Piece),
    /// The end of the transfer with this number, and the message that it belongs to.
    EndOfTransfer(u64, Checksum, T),
    Heartbeat,
}

/// A frame that has not been written yet.
struct QueuedFrame<T> {
    frame: Frame<T>,
    /// Dropping this wakes a sender who waits until the frame has been written.
    written: Option<SyncSender<()>>,
}

impl<T> QueuedFrame<T> {
    /// A frame that nobody waits for.
    fn new(frame: Frame<T>) -> Self {
        Self { frame, written: None }
    }
}

/// What an [`Inbox`] delivers.
pub(super) enum Received<T> {
    /// A message, and the files that were to come with it.
    Message(T, Option<Transfer>),
    /// The connection has ended, for this reason.
    Closed(String),
}

/// Sends messages of type `T` to the other process, by way of an [`Outbox`]. The connection closes
/// when the last clone is dropped.
pub(super) struct Wire<T>(UnboundedSender<QueuedFrame<T>>);

/// The queue behind a [`Wire`]. A thread or task of its own writes it to the connection.
pub(super) struct Outbox<T>(UnboundedReceiver<QueuedFrame<T>>);

impl<T> Clone for Wire<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Wire<T> {
    pub(super) fn new() -> (Self, Outbox<T>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), Outbox(receiver))
    }

    /// Never blocks. A broken connection is noticed by its reader.
    pub(super) fn send(&self, message: T) {
        let _ = self.0.send(QueuedFrame::new(Frame::Message(message)));
    }

    /// Sends files and then a message. Each file is given by its path here, and its name within the
    /// transfer. This blocks while the connection is busy.
    pub(super) fn send_with_files(&self, files: &[(PathBuf, PathBuf)], message: T) {
        static TRANSFERS: AtomicU64 = AtomicU64::new(0);
        let number = TRANSFERS.fetch_add(1, Relaxed);
        let checksum = pack(files, &mut |piece| {
            let (written, wait) = sync_channel(0);
            let frame = Frame::Piece(number, piece);
            let queued = self.0.send(QueuedFrame { frame, written: Some(written) });
            queued.map_err(|_| io::ErrorKind::BrokenPipe)?;
            let _ = wait.recv();
            Ok(())
        });
        let _ = self.0.send(QueuedFrame::new(Frame::EndOfTransfer(number, checksum, message)));
    }
}

impl<T: Serialize> Outbox<T> {
    /// Blocks until the wire is dropped or the pipe breaks.
    pub(super) fn write_to(mut self, pipe: impl Write) -> io::Result<()> {
        let mut pipe = BufWriter::new(pipe);
        while let Some(QueuedFrame { frame, written }) = self.0.blocking_recv() {
            let bytes = postcard::to_stdvec(&frame).map_err(io::Error::other)?;
            pipe.write_all(&(bytes.len() as u32).to_le_bytes())?;
            pipe.write_all(&bytes)?;
            if self.0.is_empty() {
                pipe.flush()?;
            }
            drop(written);
        }
        Ok(())
    }

    /// Runs until the wire is dropped or the link breaks, and sends heartbeats while it is quiet.
    pub(super) async fn send_over(mut self, mut link: link::Sender) -> io::Result<()> {
        loop {
            let queued = match timeout(HEARTBEAT_INTERVAL, self.0.recv()).await {
                Ok(Some(queued)) => queued,
                Ok(None) => return Ok(()),
                Err(_) => QueuedFrame::new(Frame::Heartbeat),
            };
            let QueuedFrame { frame, written } = queued;
            timeout(MAX_SILENCE, link.send(&frame)).await??;
            drop(written);
        }
    }
}

/// Reads what the other process sends. It writes files to disk as they come, so a slow disk slows
/// their sender.
pub(super) struct Inbox<F> {
    root: PathBuf,
    /// The transfers that have begun and not ended, by their numbers.
    transfers: FxHashMap<u64, Unpacker>,
    /// Is called with each [`Received`].
    deliver: F,
}

impl<F> Inbox<F> {
    /// Transfers become directories in `root`.
    pub(super) fn new(root: PathBuf, deliver: F) -> Self {
        Self { root, transfers: FxHashMap::default(), deliver }
    }

    fn take<T>(&mut self, frame: Frame<T>)
    where
        F: Fn(Received<T>),
    {
        let new = || Unpacker::new(&self.root);
        match frame {
            Frame::Message(message) => (self.deliver)(Received::Message(message, None)),
            Frame::Piece(number, piece) => {
                self.transfers.entry(number).or_insert_with(new).add(piece)
            }
            Frame::EndOfTransfer(number, checksum, message) => {
                let unpacker = self.transfers.remove(&number).unwrap_or_else(new);
                let transfer = unpacker.finish(checksum);
                (self.deliver)(Received::Message(message, Some(transfer)));
            }
            Frame::Heartbeat => {}
        }
    }

    pub(super) fn close<T>(self, cause: &io::Error)
    where
        F: Fn(Received<T>),
    {
        (self.deliver)(Received::Closed(match cause.kind() {
            io::ErrorKind::UnexpectedEof => "the connection was closed".into(),
            io::ErrorKind::TimedOut => format!("nothing was heard for {} s", MAX_SILENCE.as_secs()),
            _ => cause.to_string(),
        }));
    }

    /// Blocks until the pipe closes.
    pub(super) fn read_from<T: DeserializeOwned>(mut self, mut pipe: impl Read)
    where
        F: Fn(Received<T>),
    {
        loop {
            match read_frame(&mut pipe) {
                Ok(frame) => self.take(frame),
                Err(cause) => return self.close(&cause),
            }
        }
    }

    pub(super) async fn receive_from<T: DeserializeOwned>(mut self, mut link: link::Receiver)
    where
        F: Fn(Received<T>),
    {
        loop {
            match timeout(MAX_SILENCE, link.receive()).await {
                Ok(Ok(frame)) => self.take(frame),
                Ok(Err(cause)) => return self.close(&cause),
                Err(silence) => return self.close(&silence.into()),
            }
        }
    }
}

fn read_frame<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<Frame<T>> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length).min(MAX_FRAME_BYTES);
    let mut bytes = Vec::new();
    pipe.take(length.into()).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Reads one message that comes with no files.
pub(super) fn read_message<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<T> {
    match read_frame(pipe)? {
        Frame::Message(message) => Ok(message),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
