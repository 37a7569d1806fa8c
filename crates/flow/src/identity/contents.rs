//! Hashes of files and folders. A file that looks as it did when it was last hashed is not read.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use regatta_record::flow::ContentHash;
use regatta_swift::Digest;
use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{Inode, PathId, RealPath};
use crate::files;

/// What looking at a file's attributes costs, counted as bytes read.
const LOOKUP_COST_BYTES: u64 = 2 << 10;
/// A folder that takes longer than this to walk is not walked again for every task.
const SLOW_WALK: Duration = Duration::from_millis(20);
/// A slow walk's result is reused for this many times as long as the walk took, and for
/// [`LONGEST_REUSE`] at most.
const REUSE_FACTOR: u32 = 20;
const LONGEST_REUSE: Duration = Duration::from_secs(60);
/// Where time stamps count whole seconds, a file may change again within the second in which it was
/// hashed. One up to this size is then hashed again next time.
const CHEAP_TO_HASH_BYTES: u64 = 16 << 20;

/// A hash of a file's attributes, which changes whenever the file is written or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileVersion(pub(crate) u64);

impl FileVersion {
    pub(crate) fn of(file: &Metadata) -> Self {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        let start = Digest::default().number(file.len()).number(file.ino());
        Self(times.into_iter().map(i64::cast_unsigned).fold(start, Digest::number).short())
    }
}

/// Stands for the name of the app that made a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AppId(pub(crate) u64);

impl AppId {
    pub(crate) fn named(app: &str) -> Self {
        Self(Digest::default().text(app).short())
    }
}

/// What a path held when it was last hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KnownFile {
    pub(crate) version: FileVersion,
    pub(crate) hash: ContentHash,
    /// The app that gave it these contents, if one did.
    pub(crate) maker: Option<AppId>,
    /// Whether it was made inside a folder that a task of the same run had as an input. It is then no
    /// part of that input, or else each resume would find the folder changed by the run before.
    pub(crate) is_left_out_of_inputs: bool,
}

impl KnownFile {
    /// A file that no app is known to have made.
    pub(crate) fn new(version: FileVersion, hash: ContentHash) -> Self {
        Self { version, hash, maker: None, is_left_out_of_inputs: false }
    }
}

/// What each path held when it was last hashed.
pub(crate) type KnownFiles = FxHashMap<PathId, KnownFile>;

/// How a path is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadAs {
    /// It need only exist. Its hash is left at zero.
    Presence,
    /// An input of the script. The run's own outputs that lie within a folder are no part of it.
    Input,
    /// An output, with all that a folder holds.
    Output,
    /// An output that this app has just made.
    NewOutput(AppId),
}

/// A file or folder as it is now.
#[derive(Clone, Debug)]
pub(crate) struct Content {
    pub(crate) hash: ContentHash,
    pub(crate) metadata: Metadata,
    /// For a folder, every file below it, sorted.
    pub(crate) files: Option<Arc<[FolderFile]>>,
}

/// One file below a folder.
#[derive(Clone, Debug)]
pub(crate) struct FolderFile {
    /// Its path within the folder.
    pub(crate) name: PathBuf,
    pub(crate) id: PathId,
    pub(crate) hash: ContentHash,
}

/// The hash of a folder that holds these files.
pub(crate) fn hash_of_folder<'a>(files: impl IntoIterator<Item = &'a FolderFile>) -> ContentHash {
    let add = |digest: Digest, file: &FolderFile| {
        digest.bytes(file.name.as_os_str().as_bytes()).number(file.hash.0)
    };
    ContentHash(files.into_iter().fold(Digest::default().text("folder"), add).short())
}

/// How many bytes a reader may still read. The engine's own thread has few, and others have no end.
pub(crate) struct ReadBudget(pub(crate) u64);

impl ReadBudget {
    pub(crate) fn unlimited() -> Self {
        Self(u64::MAX)
    }

    /// Fails with [`ErrorKind::WouldBlock`] when the budget is used up.
    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or(ErrorKind::WouldBlock)?;
        Ok(())
    }
}

/// The latest walk of a folder that is slow to walk.
struct SlowWalk {
    path: PathBuf,
    reading: ReadAs,
    content: Content,
    reusable_until: Instant,
    /// Whether `content` has been given out in place of a new walk, so that a change may have been
    /// missed.
    was_reused: bool,
}

/// What the threads that use a [`ContentCache`] share, behind its lock.
#[derive(Default)]
struct CacheState {
    known: KnownFiles,
    /// What has been learnt since it was last taken for the restart log.
    unlogged: Vec<(PathId, KnownFile)>,
    being_hashed: FxHashSet<PathId>,
    /// This run's outputs that lie within a folder that is an input.
    outputs_in_inputs: FxHashSet<PathId>,
    /// The folders that tasks of this run have had as inputs.
    input_folders: FxHashSet<PathBuf>,
    slow_walks: FxHashMap<PathId, SlowWalk>,
}

/// Hashes files for any thread, and remembers what it found.
pub(crate) struct ContentCache {
    /// The real path of the folder where the flow runs.
    folder: PathBuf,
    state: Mutex<CacheState>,
    /// Wakes the threads that wait for a file which another thread is hashing.
    hashed: Condvar,
}

impl ContentCache {
    pub(crate) fn new(folder: PathBuf, known: KnownFiles) -> Self {
        let state = Mutex::new(CacheState { known, ..CacheState::default() });
        Self { folder, state, hashed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn known(&self, id: PathId) -> Option<KnownFile> {
        self.state().known.get(&id).copied()
    }

    /// What the restart log does not have yet.
    pub(crate) fn take_unlogged(&self) -> Vec<(PathId, KnownFile)> {
        std::mem::take(&mut self.state().unlogged)
    }

    /// Keeps an output from counting as a part of the input folder that holds it.
    pub(crate) fn leave_out_of_inputs(&self, id: PathId) {
        self.state().outputs_in_inputs.insert(id);
    }

    /// Whether a file within an input folder is, or lies within, a task's output.
    pub(crate) fn is_left_out(&self, path: &Path) -> bool {
        let state = self.state();
        path.ancestors().any(|it| state.outputs_in_inputs.contains(&PathId::new(&self.folder, it)))
    }

    /// Looks at a path. Fails with [`ErrorKind::WouldBlock`] if `budget` does not suffice.
    pub(crate) fn read(
        &self,
        real: &RealPath,
        reading: ReadAs,
        budget: &mut ReadBudget,
    ) -> io::Result<Content> {
        budget.spend(LOOKUP_COST_BYTES)?;
        let metadata = fs::metadata(&real.path)?;
        if reading == ReadAs::Presence || real.is_device() {
            return Ok(Content { hash: ContentHash(0), metadata, files: None });
        }
        if metadata.is_dir() {
            return self.read_folder(real, metadata, reading, budget);
        }
        let maker = if let ReadAs::NewOutput(maker) = reading { Some(maker) } else { None };
        let hash = self.read_file(real, &metadata, maker, budget)?.hash;
        Ok(Content { hash, metadata, files: None })
    }

    /// The folders whose walks were reused, each as it was then and as it is now. Nobody has looked
    /// for changes to them since.
    pub(crate) fn walk_reused_folders(&self) -> Vec<(PathBuf, Content, io::Result<Content>)> {
        let walks = std::mem::take(&mut self.state().slow_walks);
        let walk_again = |(id, walk): (PathId, SlowWalk)| {
            let real = RealPath { path: walk.path, id };
            let now = self.read(&real, walk.reading, &mut ReadBudget::unlimited());
            (real.path, walk.content, now)
        };
        walks.into_iter().filter(|(_, walk)| walk.was_reused).map(walk_again).collect()
    }

    fn read_file(
        &self,
        real: &RealPath,
        metadata: &Metadata,
        maker: Option<AppId>,
        budget: &mut ReadBudget,
    ) -> io::Result<KnownFile> {
        let version = FileVersion::of(metadata);
        if !metadata.is_file() {
            // Reading a pipe would take its data from the app.
            return Ok(KnownFile { maker, ..KnownFile::new(version, ContentHash(0)) });
        }
        let mut state = self.state();
        let before = loop {
            let before = state.known.get(&real.id).copied();
            if let Some(known) = before.filter(|it| it.version == version && maker.is_none()) {
                return Ok(known);
            }
            budget.spend(metadata.len())?;
            if state.being_hashed.insert(real.id) {
                break before;
            }
            state = self.hashed.wait(state).unwrap_or_else(PoisonError::into_inner);
        };
        drop(state);
        let hash = match ContentHash::of_file(&real.path, metadata) {
            // A program may be runnable and not readable, and so may what an app never opens.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(ContentHash(version.0)),
            other => other,
        };
        let version = if may_change_unseen(metadata) { FileVersion::default() } else { version };
        let mut state = self.state();
        state.being_hashed.remove(&real.id);
        self.hashed.notify_all();
        let hash = hash?;
        let known = match (maker, before) {
            (Some(maker), _) => state.new_output(&real.path, KnownFile::new(version, hash), maker),
            (None, Some(before)) if before.hash == hash => KnownFile { version, ..before },
            (None, _) => KnownFile::new(version, hash),
        };
        state.learn(real.id, known);
        Ok(known)
    }

    fn read_folder(
        &self,
        real: &RealPath,
        metadata: Metadata,
        reading: ReadAs,
        budget: &mut ReadBudget,
    ) -> io::Result<Content> {
        let began = Instant::now();
        if let Some(walk) = self.state().slow_walks.get_mut(&real.id)
            && walk.reading == reading
            && began < walk.reusable_until
        {
            walk.was_reused = true;
            return Ok(walk.content.clone());
        }
        if reading == ReadAs::Input {
            self.state().input_folders.insert(real.path.clone());
        }
        let mut walk = Walk {
            cache: self,
            root: &real.path,
            skips_outputs: reading == ReadAs::Input,
            open_folders: vec![Inode::of(&metadata)],
            files: Vec::new(),
            budget,
        };
        walk.visit(&real.path)?;
        let mut files = walk.files;
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let hash = hash_of_folder(&files);
        let content = Content { hash, metadata, files: Some(files.into()) };
        let mut state = self.state();
        state.slow_walks.remove(&real.id);
        let took = began.elapsed();
        if let ReadAs::NewOutput(maker) = reading {
            let known =
                state.new_output(&real.path, KnownFile::new(FileVersion::default(), hash), maker);
            state.learn(real.id, known);
        } else if took > SLOW_WALK && content.files.as_deref().is_some_and(is_many) {
            let reusable_until = Instant::now() + (REUSE_FACTOR * took).min(LONGEST_REUSE);
            let path = real.path.clone();
            let content = content.clone();
            let walk = SlowWalk { path, reading, content, reusable_until, was_reused: false };
            state.slow_walks.insert(real.id, walk);
        }
        Ok(content)
    }
}

/// Whether a walk was slow for its number of files, and not just for their size or a busy machine.
fn is_many(files: &[FolderFile]) -> bool {
    files.len() >= 500
}

impl CacheState {
    /// What is known of the `file` at `path`, which `maker` has just made.
    fn new_output(&self, path: &Path, file: KnownFile, maker: AppId) -> KnownFile {
        let is_left_out_of_inputs = !self.input_folders.is_empty()
            && path.ancestors().skip(1).any(|folder| self.input_folders.contains(folder));
        KnownFile { maker: Some(maker), is_left_out_of_inputs, ..file }
    }

    /// Whether an entry of an input folder is one of this run's outputs. If so, it is marked, so
    /// that a resumed run leaves it out even before it has come to the task that made it.
    fn leaves_out(&mut self, id: PathId) -> bool {
        if !self.outputs_in_inputs.contains(&id) {
            return false;
        }
        if let Some(known) = self.known.get(&id).copied()
            && known.maker.is_some()
        {
            self.learn(id, KnownFile { is_left_out_of_inputs: true, ..known });
        }
        true
    }
    fn learn(&mut self, id: PathId, file: KnownFile) {
        if self.known.insert(id, file) != Some(file) {
            self.unlogged.push((id, file));
        }
    }
}

fn may_change_unseen(file: &Metadata) -> bool {
    let is_recent = || {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        now.abs_diff(file.ctime().cast_unsigned()) <= 1
    };
    file.ctime_nsec() == 0 && file.len() <= CHEAP_TO_HASH_BYTES && is_recent()
}

/// One pass through a folder. It follows links, as an app would.
struct Walk<'a> {
    cache: &'a ContentCache,
    root: &'a Path,
    skips_outputs: bool,
    /// The folders that the walk is inside, so that no link leads it in a circle.
    open_folders: Vec<Inode>,
    files: Vec<FolderFile>,
    budget: &'a mut ReadBudget,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Path) -> io::Result<()> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            self.budget.spend(LOOKUP_COST_BYTES)?;
            let path = entry?.path();
            let real = RealPath { id: PathId::new(&self.cache.folder, &path), path };
            let is_skipped = files::is_by_product(&real.path)
                || (self.skips_outputs && self.cache.state().leaves_out(real.id));
            if !is_skipped {
                self.add(real)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, real: RealPath) -> io::Result<()> {
        let hash = match fs::metadata(&real.path) {
            Ok(metadata) if metadata.is_dir() => return self.enter(&real, &metadata),
            Ok(metadata) => match self.cache.read_file(&real, &metadata, None, self.budget)? {
                known if known.is_left_out_of_inputs && self.skips_outputs => return Ok(()),
                known => known.hash,
            },
            // A link that leads nowhere counts by where it points.
            Err(_) => {
                let Ok(target) = fs::read_link(&real.path) else { return Ok(()) };
                ContentHash(Digest::default().bytes(target.as_os_str().as_bytes()).short())
            }
        };
        let name = real.path.strip_prefix(self.root).unwrap_or(&real.path).into();
        self.files.push(FolderFile { name, id: real.id, hash });
        Ok(())
    }

    fn enter(&mut self, folder: &RealPath, metadata: &Metadata) -> io::Result<()> {
        let inode = Inode::of(metadata);
        let is_output = || self.cache.known(folder.id).is_some_and(|it| it.is_left_out_of_inputs);
        if self.open_folders.contains(&inode) || (self.skips_outputs && is_output()) {
            return Ok(());
        }
        self.open_folders.push(inode);
        self.visit(&folder.path)?;
        self.open_folders.pop();
        Ok(())
    }
}
