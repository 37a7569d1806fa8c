//! Lists the trees. This is done afresh for every job, which is why no copy is ever stale.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, Statx, StatxFlags};
use rustix::io::Errno;

use crate::error::At;
use crate::history::{History, has_path_within};
use crate::listing::{Attributes, Entry, Kind, LARGE_FILE_BYTES, Listing, Version};
use crate::trees::Trees;

/// A shared file system answers slowly, but answers many requests at once.
const REQUESTS_AT_ONCE: usize = 48;
/// Takes the names of most folders in one request.
const NAMES_BUFFER_BYTES: usize = 32 << 10;
/// The most entries that are mirrored. Each costs every node a descriptor and some microseconds.
const MOST_ENTRIES: usize = 60_000;
/// The most bytes of small files that are mirrored. Those that are opened take up memory.
const MOST_BYTES: u64 = 4 << 30;
/// Folders that are often huge and that running programs seldom read. They are passed through until
/// a run has used them.
const SELDOM_READ: [&str; 7] = ["include", "conda-meta", "pkgs", "envs", "man", "doc", "terminfo"];
/// A file that has changed more recently may change again and keep its time, which on Lustre is in
/// whole seconds. Its copies serve one job only.
const SETTLING_TIME: Duration = Duration::from_secs(3);

/// Lists what is to be mirrored at `roots`, and gives warnings of what did not fit.
pub fn walk(
    trees: &Trees,
    roots: &[PathBuf],
    history: &History,
) -> io::Result<(Listing, Vec<String>)> {
    let descriptors = regatta_node::limits::raise_descriptor_limit();
    let room = Room { entries: MOST_ENTRIES.min(descriptors as usize / 4 * 3), bytes: MOST_BYTES };
    let threads = rayon::ThreadPoolBuilder::new().num_threads(REQUESTS_AT_ONCE).build();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let walker = Walker { trees, history, now };
    threads.map_err(io::Error::other)?.install(|| walker.walk(roots, room))
}

/// How much more may be mirrored.
#[derive(Clone, Copy)]
struct Room {
    entries: usize,
    bytes: u64,
}

/// An entry that has been examined.
struct Found {
    entry: Entry,
    path: PathBuf,
    /// Whether it lies in a tree, and not merely on the way from a root to one.
    is_in_tree: bool,
}

/// A folder of the listing whose entries are not yet in it.
struct Unlisted {
    position: usize,
    path: PathBuf,
    is_in_tree: bool,
    /// The folder that holds it. Going from there spares a lookup for each part of its path.
    parent: Option<Arc<OwnedFd>>,
}

struct Walker<'a> {
    trees: &'a Trees,
    history: &'a History,
    /// When the walk began, counted from the epoch.
    now: Duration,
}

impl Walker<'_> {
    /// Goes level by level, so that what does not fit is the deepest.
    fn walk(&self, roots: &[PathBuf], mut room: Room) -> io::Result<(Listing, Vec<String>)> {
        let examine = |root: &PathBuf| self.examine(CWD, root.as_os_str(), None).at(root);
        let roots: Vec<_> = roots.par_iter().map(examine).collect::<io::Result<_>>()?;
        let mut listing = Listing::default();
        let mut warnings = Vec::new();
        let mut level = Vec::new();
        add(&mut listing, roots.into_iter().flatten(), None, &mut level);
        while !level.is_empty() {
            let mut next_level = Vec::new();
            level.sort_by_cached_key(|folder| !self.history.has_used_within(&folder.path));
            for folders in level.chunks(8 * REQUESTS_AT_ONCE) {
                let lists: Vec<_> = folders.par_iter().map(|it| self.list(it, room)).collect();
                for (folder, list) in folders.iter().zip(lists) {
                    match list
                        .and_then(|(handle, found)| room.take(&found).map(|()| (handle, found)))
                    {
                        Ok((handle, found)) => {
                            add(&mut listing, found, Some(handle), &mut next_level)
                        }
                        Err(error) => {
                            listing.entries[folder.position].kind = Kind::RealFolder;
                            warnings.extend(self.warning(folder, error));
                        }
                    }
                }
            }
            level = next_level;
        }
        warnings.truncate(1);
        Ok((listing, warnings))
    }

    /// What to say of a folder that is passed through against our will, if the job needs it.
    fn warning(&self, folder: &Unlisted, error: Errno) -> Option<String> {
        let cause = match error {
            Errno::NOSPC => "too much would have to be mirrored".to_owned(),
            _ => io::Error::from(error).to_string(),
        };
        let is_needed =
            self.trees.served.contains(&folder.path) || self.history.has_used_within(&folder.path);
        is_needed.then(|| format!("{} is not preloaded: {cause}", folder.path.display()))
    }

    fn list(&self, folder: &Unlisted, room: Room) -> Result<(Arc<OwnedFd>, Vec<Found>), Errno> {
        if room.entries == 0 {
            return Err(Errno::NOSPC);
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = match folder.parent.as_ref().zip(folder.path.file_name()) {
            Some((parent, name)) => rustix::fs::openat(parent, name, flags, Mode::empty())?,
            None => rustix::fs::open(&folder.path, flags, Mode::empty())?,
        };
        let mut names = Vec::new();
        let mut buffer = Box::new_uninit_slice(NAMES_BUFFER_BYTES);
        let mut entries = RawDir::new(&handle, &mut buffer);
        while let Some(entry) = entries.next() {
            let name = OsString::from_vec(entry?.file_name().to_bytes().to_vec());
            if name != "." && name != ".." {
                names.push(name);
            }
            if names.len() > room.entries {
                return Err(Errno::NOSPC);
            }
        }
        let examine = |name: &OsString| self.examine(handle.as_fd(), name, Some(folder));
        let found: Vec<_> = names.par_iter().map(examine).collect::<Result<_, _>>()?;
        Ok((Arc::new(handle), found.into_iter().flatten().collect()))
    }

    /// Decides how an entry is shown. One that has just been removed gives nothing.
    fn examine(
        &self,
        handle: BorrowedFd<'_>,
        name: &OsStr,
        folder: Option<&Unlisted>,
    ) -> Result<Option<Found>, Errno> {
        // NFS would otherwise answer with what it learnt up to a minute ago.
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
        let status = match rustix::fs::statx(handle, name, flags, StatxFlags::BASIC_STATS) {
            Err(Errno::NOENT) => return Ok(None),
            status => status?,
        };
        let path = folder.map_or_else(|| name.into(), |folder| folder.path.join(name));
        let is_tree = self.trees.served.contains(&path);
        let inherits = folder.is_some_and(|folder| folder.is_in_tree);
        let mut is_in_tree = is_tree || inherits;
        let kind = match FileType::from_raw_mode(status.stx_mode.into()) {
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(handle, name, Vec::new())?;
                Kind::Link(OsString::from_vec(target.into_bytes()))
            }
            FileType::Directory => {
                let leads_to_tree = has_path_within(&self.trees.served, &path);
                let is_needed = has_path_within(&self.trees.foreseen, &path)
                    || self.history.has_used_within(&path);
                if !is_tree && SELDOM_READ.iter().any(|seldom| name == *seldom) {
                    is_in_tree &= is_needed && !leads_to_tree;
                }
                let is_of_use = is_needed || !self.history.is_unused(&path);
                let is_walked = is_of_use && (is_in_tree || leads_to_tree);
                if is_walked { Kind::Folder } else { Kind::RealFolder }
            }
            FileType::RegularFile if is_in_tree => self.file(&path, &status),
            _ => Kind::RealFile,
        };
        let attributes = Attributes {
            permissions: u32::from(status.stx_mode) & 0o777,
            modified_seconds: status.stx_mtime.tv_sec,
            modified_nanoseconds: status.stx_mtime.tv_nsec,
        };
        let parent = folder.map(|folder| folder.position);
        let entry = Entry { parent, name: name.to_owned(), attributes, kind };
        Ok(Some(Found { entry, path, is_in_tree }))
    }

    fn file(&self, path: &Path, status: &Statx) -> Kind {
        let size = status.stx_size;
        let is_foreseen = self.trees.foreseen.contains(path) || self.history.has_used(path);
        if size > LARGE_FILE_BYTES && !is_foreseen {
            return Kind::RealFile;
        }
        let mut hasher = blake3::Hasher::new();
        hasher.update(&size.to_le_bytes()).update(&status.stx_ino.to_le_bytes());
        // Programs can set the time of modification, but not that of change.
        for time in [status.stx_mtime, status.stx_ctime] {
            hasher.update(&time.tv_sec.to_le_bytes()).update(&time.tv_nsec.to_le_bytes());
        }
        hasher.update(&status.stx_mode.to_le_bytes()).update(path.as_os_str().as_bytes());
        if status.stx_ctime.tv_sec >= self.now.saturating_sub(SETTLING_TIME).as_secs() as i64 {
            hasher.update(b"\0").update(&self.now.as_nanos().to_le_bytes());
        }
        let mut version = Version([0; 16]);
        hasher.finalize_xof().fill(&mut version.0);
        Kind::File { size, version, is_foreseen }
    }
}

impl Room {
    /// Makes room for all of a folder's entries, or for none.
    fn take(&mut self, found: &[Found]) -> Result<(), Errno> {
        let bytes_of = |found: &Found| match found.entry.kind {
            Kind::File { size, .. } if size <= LARGE_FILE_BYTES => size,
            _ => 0,
        };
        let entries = self.entries.checked_sub(found.len()).ok_or(Errno::NOSPC)?;
        let bytes = self.bytes.checked_sub(found.iter().map(bytes_of).sum()).ok_or(Errno::NOSPC)?;
        *self = Self { entries, bytes };
        Ok(())
    }
}

/// Adds a folder's entries to the listing, and the folders among them to `unlisted`.
fn add(
    listing: &mut Listing,
    found: impl IntoIterator<Item = Found>,
    handle: Option<Arc<OwnedFd>>,
    unlisted: &mut Vec<Unlisted>,
) {
    for Found { entry, path, is_in_tree } in found {
        if entry.kind == Kind::Folder {
            let position = listing.entries.len();
            unlisted.push(Unlisted { position, path, is_in_tree, parent: handle.clone() });
        }
        listing.entries.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::usage::Usage;

    /// A tree with the folders `large` and `small`, and an `include`.
    fn tree() -> (tempfile::TempDir, Trees) {
        let top = tempfile::tempdir().unwrap();
        for (folder, files) in [("large", 300), ("small", 2), ("include", 1)] {
            fs::create_dir(top.path().join(folder)).unwrap();
            for file in 0..files {
                fs::write(top.path().join(format!("{folder}/{file}")), "old").unwrap();
            }
        }
        let mut trees = Trees::default();
        trees.add_folder(top.path()).unwrap();
        (top, trees)
    }

    fn list(trees: &Trees, history: &History, now: Duration, entries: usize) -> Listing {
        let room = Room { entries, bytes: MOST_BYTES };
        Walker { trees, history, now }.walk(&trees.roots(), room).unwrap().0
    }

    fn position(listing: &Listing, name: &str) -> usize {
        listing.paths().iter().position(|path| path.ends_with(name)).unwrap()
    }

    fn kind<'a>(listing: &'a Listing, name: &str) -> &'a Kind {
        &listing.entries[position(listing, name)].kind
    }

    const MUCH_LATER: Duration = Duration::from_secs(1 << 40);

    #[test]
    fn large_folders_are_passed_through_until_they_are_used() {
        let (_top, trees) = tree();
        let mut history = History::default();
        let mut run = |used: &str| {
            let listing = list(&trees, &history, MUCH_LATER, 1000);
            let usage = Usage { used_entries: vec![position(&listing, used)] };
            history.learn(&listing, &[serde_json::to_string(&usage).unwrap()], true);
            ["large", "small", "include"].map(|name| *kind(&listing, name) == Kind::Folder)
        };
        assert_eq!(run("small/0"), [true, true, false]);
        assert_eq!(run("large"), [false, true, false]);
        assert_eq!(run("include"), [true, true, false]);
        assert_eq!(run("small/0"), [true, true, true]);
    }

    #[test]
    fn an_unused_folder_is_still_walked_for_more_nodes_than_it_has_entries() {
        let (_top, trees) = tree();
        let mut history = History::default();
        let listing = list(&trees, &history, MUCH_LATER, 1000);
        let usage = || Usage { used_entries: vec![position(&listing, "small/0")] };
        history.learn_from(&listing, &Vec::from_iter((0..400).map(|_| usage())), true);
        assert_eq!(*kind(&list(&trees, &history, MUCH_LATER, 1000), "large"), Kind::Folder);
    }

    #[test]
    fn a_folder_that_does_not_fit_is_passed_through_whole() {
        let (_top, trees) = tree();
        let listing = list(&trees, &History::default(), MUCH_LATER, 100);
        assert_eq!(*kind(&listing, "large"), Kind::RealFolder);
        assert_eq!(listing.entries.len(), 1 + 3 + 2);
    }

    #[test]
    fn only_a_settled_and_unchanged_file_keeps_its_version() {
        let (top, trees) = tree();
        let is_same = |first: Duration, change: &dyn Fn()| {
            let before = list(&trees, &History::default(), first, 1000);
            change();
            let after = list(&trees, &History::default(), first + Duration::from_nanos(1), 1000);
            kind(&before, "small/0") == kind(&after, "small/0")
        };
        let edit_and_keep_the_time = || {
            let path = top.path().join("small/0");
            let time = path.metadata().unwrap().modified().unwrap();
            std::thread::sleep(Duration::from_millis(20));
            fs::write(&path, "new").unwrap();
            fs::File::open(path).unwrap().set_modified(time).unwrap();
        };
        assert!(is_same(MUCH_LATER, &|| ()));
        assert!(!is_same(MUCH_LATER, &edit_and_keep_the_time));
        let changed = top.path().join("small/0").metadata().unwrap().modified().unwrap();
        assert!(!is_same(changed.duration_since(UNIX_EPOCH).unwrap(), &|| ()));
    }
}
