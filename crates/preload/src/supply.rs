//! Brings files to a node. Each node asks the one above it for what its cache lacks, so that only the
//! top one reads the shared file system, and reads each file once.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cache::Cache;
use crate::listing::{Source, Version};

/// A file travels in pieces of this size, of which the last is shorter.
const PIECE_BYTES: u64 = 1 << 20;
/// A node that waits longer for a piece reads the shared file system by itself.
const PIECE_TIMEOUT: Duration = Duration::from_secs(60);

/// How many requests from below are served at once.
const ANSWERS_AT_ONCE: usize = 32;

/// What the supplies of two neighbouring nodes say to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// Up: asks for a piece of a file.
    Read {
        /// Tells this request from the others of its sender.
        id: u64,
        /// The file.
        source: Source,
        /// Where the piece begins.
        offset: u64,
    },
    /// Down: answers the request with this id, or says why it cannot.
    Piece(u64, Result<Piece, String>),
}

/// Bytes that are serialized at once, where a plain vector's would be one by one.
#[derive(Clone, Debug)]
pub struct Piece(Vec<u8>);

/// Sends a message to the node above.
type Uplink = Box<dyn Fn(Message) + Send + Sync>;

/// One node's source of files. Its methods block, and any number of threads may call them.
pub struct Supply {
    /// The folder for temporary files that the cache is in.
    temporary: PathBuf,
    cache: OnceLock<Cache>,
    uplink: Option<Uplink>,
    next_id: AtomicU64,
    /// Who waits for the answer to each request.
    waiting: Mutex<HashMap<u64, Sender<Result<Piece, String>>>>,
    /// The files that a thread is fetching, so that no other does.
    fetching: Mutex<HashSet<Version>>,
    fetched: Condvar,
    /// The threads that answer the nodes below.
    answering: OnceLock<Option<ThreadPool>>,
}

/// Locks what stays sound even if a thread has panicked with it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Supply {
    /// The supply of a node whose cache is in the folder `temporary`. The top node has no uplink.
    pub fn new(temporary: &Path, uplink: Option<Uplink>) -> Self {
        Self {
            temporary: temporary.to_owned(),
            cache: OnceLock::new(),
            uplink,
            next_id: AtomicU64::new(0),
            waiting: Mutex::default(),
            fetching: Mutex::default(),
            fetched: Condvar::new(),
            answering: OnceLock::new(),
        }
    }

    /// Takes a neighbour's message, and gives the answer if it needs one. Only that can block.
    pub fn receive(&self, message: Message) -> Option<Message> {
        match message {
            Message::Read { id, source, offset } => {
                let piece = self.read_piece(&source, offset);
                Some(Message::Piece(id, piece.map_err(|error| error.to_string())))
            }
            Message::Piece(id, piece) => {
                // The thread that asked may have given up.
                let _ = lock(&self.waiting).remove(&id)?.send(piece);
                None
            }
        }
    }

    /// Has one of a few threads do work that may block. Where no thread can be started, it is not
    /// done, and the node that asked for it reads the shared file system in the end.
    pub fn in_background(&self, work: impl FnOnce() + Send + 'static) {
        let start = || ThreadPoolBuilder::new().num_threads(ANSWERS_AT_ONCE).build().ok();
        if let Some(threads) = self.answering.get_or_init(start) {
            threads.spawn(work);
        }
    }

    pub(crate) fn cache(&self) -> io::Result<&Cache> {
        if let Some(cache) = self.cache.get() {
            cache.check()?;
            return Ok(cache);
        }
        let cache = Cache::open(&self.temporary)?;
        Ok(self.cache.get_or_init(|| cache))
    }

    /// Opens this node's copy of a file, after fetching it if need be.
    pub(crate) fn get(&self, source: &Source) -> io::Result<File> {
        let cache = self.cache()?;
        let is_taken = |fetching: &mut HashSet<Version>| !fetching.insert(source.version);
        drop(self.fetched.wait_while(lock(&self.fetching), is_taken));
        let copy = match cache.get(source) {
            Some(copy) => Ok(copy),
            None => cache.add(source, |copy| self.fetch(source, copy)),
        };
        lock(&self.fetching).remove(&source.version);
        self.fetched.notify_all();
        copy
    }

    /// If the file has changed since it was listed, the copy is newer than its version says. That is
    /// harmless, since no later listing will have that version.
    fn fetch(&self, source: &Source, mut copy: &File) -> io::Result<()> {
        let Some(uplink) = &self.uplink else {
            io::copy(&mut open_original(source)?, &mut copy)?;
            return Ok(());
        };
        let mut offset = 0;
        loop {
            let id = self.next_id.fetch_add(1, Relaxed);
            let (sender, answer) = mpsc::channel();
            lock(&self.waiting).insert(id, sender);
            uplink(Message::Read { id, source: source.clone(), offset });
            let answer = answer.recv_timeout(PIECE_TIMEOUT);
            lock(&self.waiting).remove(&id);
            let answer = answer.unwrap_or_else(|_| Err("the node above did not answer".into()));
            let Piece(bytes) = answer.map_err(io::Error::other)?;
            copy.write_all(&bytes)?;
            if (bytes.len() as u64) < PIECE_BYTES {
                return Ok(());
            }
            offset += PIECE_BYTES;
        }
    }

    fn read_piece(&self, source: &Source, offset: u64) -> io::Result<Piece> {
        let mut copy = self.get(source)?;
        copy.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::with_capacity(PIECE_BYTES.min(source.size) as usize);
        copy.take(PIECE_BYTES).read_to_end(&mut bytes)?;
        Ok(Piece(bytes))
    }
}

/// Opens a file on the shared file system. It does not wait if a pipe has taken the file's place.
pub(crate) fn open_original(source: &Source) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&source.path)
}

impl Serialize for Piece {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Piece {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl serde::de::Visitor<'_> for Visitor {
            type Value = Piece;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Piece, E> {
                Ok(Piece(bytes.to_vec()))
            }
        }
        deserializer.deserialize_bytes(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::{Arc, Weak};

    use super::*;
    use crate::listing::Attributes;

    /// A supply whose requests `above` answers, and which counts them.
    fn below(above: &Arc<Supply>, folder: &Path, requests: &Arc<AtomicU64>) -> Arc<Supply> {
        let above = above.clone();
        let requests = requests.clone();
        Arc::new_cyclic(|me: &Weak<Supply>| {
            let me = me.clone();
            let uplink = move |message| {
                requests.fetch_add(1, Relaxed);
                me.upgrade().unwrap().receive(above.receive(message).unwrap());
            };
            Supply::new(folder, Some(Box::new(uplink)))
        })
    }

    #[test]
    fn a_file_crosses_each_link_once_whatever_its_size() {
        for (size, pieces) in [(1, 1), (PIECE_BYTES, 2), (2 * PIECE_BYTES + 1, 3)] {
            let folder = tempfile::tempdir().unwrap();
            let path = |name: &str| folder.path().join(name);
            let content = Vec::from_iter((0..size).map(|position| (position % 251) as u8));
            fs::write(path("file"), &content).unwrap();
            let source = Source {
                path: path("file").into(),
                size,
                version: Version([0; 16]),
                attributes: Attributes::default(),
            };
            let [upper, lower] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
            let middle = below(&Arc::new(Supply::new(&path("top"), None)), &path("middle"), &upper);
            let leaves = ["left", "right"].map(|name| below(&middle, &path(name), &lower));
            std::thread::scope(|scope| {
                for leaf in leaves.iter().cycle().take(6) {
                    scope.spawn(|| {
                        let mut copy = Vec::new();
                        leaf.get(&source).unwrap().read_to_end(&mut copy).unwrap();
                        assert!(copy == content);
                    });
                }
            });
            assert_eq!([upper.load(Relaxed), lower.load(Relaxed)], [pieces, 2 * pieces]);
        }
    }
}
