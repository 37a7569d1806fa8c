//! Messages and parcels between two of our processes, over a pair of pipes or an encrypted link.

use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use regatta_launch::link;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::parcel::{Parcel, Piece, Seal, Unpacker, pack};

/// A quiet link says this often that it is alive, which also keeps firewalls from forgetting it.
const BEAT: Duration = Duration::from_secs(30);
/// Long enough for a stalled file system to come back.
const SILENCE: Duration = Duration::from_secs(300);
/// An attempt with a million inputs is smaller.
const MAX_FRAME: u32 = 1 << 30;

#[derive(Serialize, Deserialize)]
enum Frame<T> {
    Message(T),
    /// Of the parcel with this number.
    Piece(u64, Piece),
    Sealed(u64, Seal, T),
    Beat,
}

/// A frame, and what its sender waits on until it has been written.
type Queued<T> = (Frame<T>, Option<SyncSender<()>>);

/// What comes from the other end.
pub(super) enum Heard<T> {
    /// With the files that came with it, if any were to.
    Message(T, Option<Result<Parcel, String>>),
    Closed(String),
}

/// The sending end. The connection closes when the last clone is dropped.
pub(super) struct Wire<T>(UnboundedSender<Queued<T>>);

/// What has been sent and not yet written.
pub(super) struct Outbox<T>(UnboundedReceiver<Queued<T>>);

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
        let _ = self.0.send((Frame::Message(message), None));
    }

    /// Sends files, as for [`pack`], and then a message. Blocks while the connection is busy.
    pub(super) fn ship(&self, files: &[(PathBuf, PathBuf)], message: T) {
        static PARCELS: AtomicU64 = AtomicU64::new(0);
        let number = PARCELS.fetch_add(1, Relaxed);
        let seal = pack(files, &mut |piece| {
            let (written, wait) = sync_channel(0);
            let queued = self.0.send((Frame::Piece(number, piece), Some(written)));
            queued.map_err(|_| io::ErrorKind::BrokenPipe)?;
            let _ = wait.recv();
            Ok(())
        });
        let _ = self.0.send((Frame::Sealed(number, seal, message), None));
    }
}

impl<T: Serialize> Outbox<T> {
    /// Blocks until the wire is dropped or the pipe breaks.
    pub(super) fn write_to(mut self, pipe: impl Write) -> io::Result<()> {
        let mut pipe = BufWriter::new(pipe);
        while let Some((frame, _written)) = self.0.blocking_recv() {
            let bytes = postcard::to_stdvec(&frame).map_err(io::Error::other)?;
            pipe.write_all(&(bytes.len() as u32).to_le_bytes())?;
            pipe.write_all(&bytes)?;
            if self.0.is_empty() {
                pipe.flush()?;
            }
        }
        Ok(())
    }

    pub(super) async fn send_over(mut self, mut link: link::Sender) -> io::Result<()> {
        let beat = |_| Some((Frame::Beat, None));
        while let Some((frame, _written)) = timeout(BEAT, self.0.recv()).await.unwrap_or_else(beat)
        {
            timeout(SILENCE, link.send(&frame)).await??;
        }
        Ok(())
    }
}

/// The receiving end. It writes parcels as they come, so a slow disk slows their sender.
pub(super) struct Inbox<F> {
    root: PathBuf,
    parcels: FxHashMap<u64, Unpacker>,
    deliver: F,
}

impl<F> Inbox<F> {
    /// Parcels become directories in `root`.
    pub(super) fn new(root: PathBuf, deliver: F) -> Self {
        Self { root, parcels: FxHashMap::default(), deliver }
    }

    fn take<T>(&mut self, frame: Frame<T>)
    where
        F: Fn(Heard<T>),
    {
        let new = || Unpacker::new(&self.root);
        match frame {
            Frame::Message(message) => (self.deliver)(Heard::Message(message, None)),
            Frame::Piece(number, piece) => {
                self.parcels.entry(number).or_insert_with(new).add(piece)
            }
            Frame::Sealed(number, seal, message) => {
                let parcel = self.parcels.remove(&number).unwrap_or_else(new).finish(seal);
                (self.deliver)(Heard::Message(message, Some(parcel)));
            }
            Frame::Beat => {}
        }
    }

    pub(super) fn close<T>(self, cause: &io::Error)
    where
        F: Fn(Heard<T>),
    {
        (self.deliver)(Heard::Closed(match cause.kind() {
            io::ErrorKind::UnexpectedEof => "the connection was closed".into(),
            io::ErrorKind::TimedOut => format!("nothing was heard for {} s", SILENCE.as_secs()),
            _ => cause.to_string(),
        }));
    }

    /// Blocks until the pipe closes.
    pub(super) fn read_from<T: DeserializeOwned>(mut self, mut pipe: impl Read)
    where
        F: Fn(Heard<T>),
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
        F: Fn(Heard<T>),
    {
        loop {
            match timeout(SILENCE, link.receive()).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(frame) => self.take(frame),
                Err(cause) => return self.close(&cause),
            }
        }
    }
}

fn read_frame<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<Frame<T>> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length)?;
    let mut bytes = Vec::new();
    pipe.take(u32::from_le_bytes(length).min(MAX_FRAME).into()).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Reads one message that comes with no parcel.
pub(super) fn read_message<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<T> {
    match read_frame(pipe)? {
        Frame::Message(message) => Ok(message),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
