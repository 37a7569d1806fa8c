//! What earlier runs of a command have used. It only makes a run faster: nothing that a rank reads
//! depends on it, so one that is missing, old or damaged does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use regatta_host::whole_file::{self, Draft};
use regatta_node::FileCache;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::error::At;
use crate::listing::{Kind, Listing};
use crate::usage::Usage;

/// The folder of the histories in this format. Another format gets another folder.
const FOLDER: &str = "preload.1";
/// A folder with fewer entries is walked even if it is unused, and so is one with fewer entries than
/// the job has nodes. Passing it through would cost every node a lookup.
const LARGE_FOLDER_ENTRIES: usize = 100;
/// The oldest histories are removed when there are more.
const MOST_HISTORIES: usize = 200;

/// The history of one command.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    #[serde(skip)]
    file: PathBuf,
    #[serde(skip)]
    has_changed: bool,
    /// The files that were opened, and the folders that were entered while they were passed through.
    used: BTreeSet<PathBuf>,
    /// The large folders in which the last run that succeeded used nothing.
    unused: BTreeSet<PathBuf>,
    /// The libraries of each program.
    libraries: BTreeMap<PathBuf, Libraries>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Libraries {
    /// The program's size and time, and the search path, with which they were found.
    found_with: String,
    paths: Vec<PathBuf>,
}

impl History {
    /// Reads from regatta's `home` the history of jobs that run these programs on these scripts.
    pub fn of(commands: &[Command], home: &Path) -> Self {
        let mut key = blake3::Hasher::new();
        for command in commands {
            // The first is the program. Of an interpreter, the second is the script or module.
            let operands = command.argv.iter().filter(|word| !word.as_bytes().starts_with(b"-"));
            for word in operands.take(2) {
                key.update(word.as_bytes()).update(b"\0");
            }
        }
        Self::read(&key, home)
    }

    /// Reads the history of the tasks that use these trees.
    pub(crate) fn of_trees(trees: &BTreeSet<PathBuf>, home: &Path) -> Self {
        let mut key = blake3::Hasher::new();
        for tree in trees {
            key.update(b"\0").update(tree.as_os_str().as_bytes());
        }
        Self::read(&key, home)
    }

    /// Where the histories of a workflow's tasks are kept. Their node may not see regatta's home, so
    /// that is the user's cache there.
    pub fn home_on_node() -> io::Result<PathBuf> {
        let temporary = std::env::temp_dir();
        let folder = FileCache::user_folder(&temporary);
        // Asking for the histories keeps them from expiring.
        FileCache::of_user(&temporary).at(&folder)?.holds(FOLDER);
        Ok(folder)
    }

    fn read(key: &blake3::Hasher, home: &Path) -> Self {
        let file = home.join(FOLDER).join(&key.finalize().to_hex()[..32]);
        let stored = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { file, ..stored.unwrap_or_default() }
    }

    /// Whether this very path was used.
    pub(crate) fn has_used(&self, path: &Path) -> bool {
        self.used.contains(path)
    }

    /// Whether a folder, or anything in it, was used.
    pub(crate) fn has_used_within(&self, folder: &Path) -> bool {
        has_path_within(&self.used, folder)
    }

    /// Whether a folder was found to be large and of no use.
    pub(crate) fn is_unused(&self, folder: &Path) -> bool {
        self.unused.contains(folder)
    }

    /// The libraries of a program, from `find` unless they are known.
    pub(crate) fn libraries(
        &mut self,
        program: &Path,
        metadata: &fs::Metadata,
        search_path: &OsStr,
        find: impl FnOnce() -> Vec<PathBuf>,
    ) -> Vec<PathBuf> {
        let stamp = (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        let found_with = format!("{stamp:?} {}", search_path.display());
        if self.libraries.get(program).is_none_or(|known| known.found_with != found_with) {
            self.libraries.insert(program.to_owned(), Libraries { found_with, paths: find() });
            self.has_changed = true;
        }
        self.libraries[program].paths.clone()
    }

    /// Takes in what the nodes' observers gave. A job that failed may not have come to all that it
    /// needs, so it says nothing of what is unused.
    pub fn learn(&mut self, listing: &Listing, observed: &[String], has_succeeded: bool) {
        let usages = observed.iter().filter_map(|text| serde_json::from_str::<Usage>(text).ok());
        self.learn_from(listing, &Vec::from_iter(usages), has_succeeded);
    }

    pub(crate) fn learn_from(&mut self, listing: &Listing, usages: &[Usage], has_succeeded: bool) {
        let paths = listing.paths();
        let positions = BTreeSet::from_iter(usages.iter().flat_map(|usage| &usage.used_entries));
        for path in positions.into_iter().filter_map(|&position| paths.get(position)) {
            // JSON holds no other paths.
            if path.to_str().is_some() {
                self.has_changed |= self.used.insert(path.clone());
            }
        }
        if has_succeeded && !usages.is_empty() {
            let fewest_entries = LARGE_FOLDER_ENTRIES.max(usages.len());
            let unused = self.large_unused_folders(listing, &paths, fewest_entries);
            self.has_changed |= unused != self.unused;
            self.unused = unused;
        }
    }

    /// The outermost folders that are not worth a walk.
    fn large_unused_folders(
        &self,
        listing: &Listing,
        paths: &[PathBuf],
        fewest_entries: usize,
    ) -> BTreeSet<PathBuf> {
        let mut entries_within = vec![0; paths.len()];
        let mut is_used = vec![false; paths.len()];
        for (position, entry) in listing.entries.iter().enumerate().rev() {
            is_used[position] |= match entry.kind {
                Kind::File { is_foreseen: true, .. } => true,
                Kind::RealFolder => self.has_used_within(&paths[position]),
                _ => self.has_used(&paths[position]),
            };
            if entry.kind == Kind::RealFolder {
                entries_within[position] = fewest_entries;
            }
            if let Some(parent) = entry.parent {
                entries_within[parent] += 1 + entries_within[position];
                is_used[parent] |= is_used[position];
            }
        }
        let is_wanted = |position: &usize| {
            entries_within[*position] >= fewest_entries
                && !is_used[*position]
                && listing.entries[*position].parent.is_none_or(|parent| is_used[parent])
                && paths[*position].to_str().is_some()
        };
        (0..paths.len()).filter(is_wanted).map(|position| paths[position].clone()).collect()
    }

    /// Stores what has been learnt, if that is anything.
    pub fn save(&self) -> io::Result<()> {
        if !self.has_changed {
            return Ok(());
        }
        let folder = whole_file::folder_of(&self.file);
        fs::create_dir_all(folder)?;
        let draft = Draft::new(&self.file, whole_file::PRIVATE)?;
        io::Write::write_all(&mut draft.file(), &serde_json::to_vec(self)?)?;
        draft.publish()?;
        let mut files = Vec::from_iter(fs::read_dir(folder)?.flatten());
        if files.len() > MOST_HISTORIES {
            files.sort_by_cached_key(|file| file.metadata().and_then(|it| it.modified()).ok());
            for file in &files[..MOST_HISTORIES / 2] {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}

/// Whether one of `paths` is `folder`, or lies within it.
pub(crate) fn has_path_within(paths: &BTreeSet<PathBuf>, folder: &Path) -> bool {
    let mut following = paths.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
    following.next().is_some_and(|path| path.starts_with(folder))
}
