//! An index of what each folder on Python's path holds, so that an import need not ask them all.
//!
//! The index is a folder with a `sitecustomize.py`, and it takes the place of the whole
//! `PYTHONPATH`: Python scans that path several times before any hook of ours could run.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rayon::prelude::*;

use crate::atomic;
use crate::elf::Image;
use crate::error::{At, Cause, Error};

const HOOK: &str = include_str!("sitecustomize.py");
/// Holds the `PYTHONPATH` that an index stands for.
const ORIGINAL: &str = "pythonpath.1";
/// Longer than the kernel's clock tick, within which a second change leaves a folder's time as it is.
const TICK: Duration = Duration::from_millis(20);
/// The same where times are in whole seconds, as on Lustre, with a second for the server's clock.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Prints the path, then the files imported during start-up, after a mark that sets them apart
/// from anything a start-up hook prints.
const QUESTION: &str = "import os, sys
files = [getattr(m, '__file__', None) or '' for n, m in list(sys.modules.items()) if n != 'sitecustomize']
sys.stdout.flush()
sys.stdout.buffer.write(b'\\1' + b'\\1'.join(b'\\0'.join(map(os.fsencode, l)) for l in (sys.path, files)))";

/// The folders that Python imports from.
#[derive(Debug)]
pub struct SearchPath {
    /// The entries of `PYTHONPATH`.
    entries: Vec<PathBuf>,
    /// The folders to index.
    folders: Vec<PathBuf>,
    /// Entries that must stay on `PYTHONPATH`, because `.pth` files import from them.
    early: Vec<PathBuf>,
}

fn paths(list: &[u8], separator: u8) -> Vec<PathBuf> {
    let entries = list.split(move |byte| *byte == separator).filter(|_| !list.is_empty());
    entries.map(|entry| OsStr::from_bytes(entry).into()).collect()
}

fn join<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> OsString {
    paths.into_iter().map(|path| path.as_os_str()).collect::<Vec<_>>().join(OsStr::new(":"))
}

impl SearchPath {
    /// The folders of `pythonpath`. An index among them stands for the folders it was made from.
    pub fn new(pythonpath: &OsStr) -> Self {
        let expand = |entry: PathBuf| match fs::read(entry.join(ORIGINAL)) {
            Ok(original) => paths(&original, b':'),
            Err(_) => vec![entry],
        };
        let mut seen = rustc_hash::FxHashSet::default();
        let entries = paths(pythonpath.as_bytes(), b':').into_iter().flat_map(expand);
        let entries: Vec<PathBuf> = entries.filter(|entry| seen.insert(entry.clone())).collect();
        let folders = entries.iter().filter(|entry| entry.is_absolute());
        let folders = folders.map(|folder| folder.components().collect()).collect();
        Self { entries, folders, early: Vec::new() }
    }

    /// Adds the folders that `interpreter` finds by itself, which means running it once.
    pub fn ask(mut self, interpreter: &Path) -> Result<Self, Error> {
        /// Python can be slow to start from a shared file system.
        const TIME_LIMIT: Duration = Duration::from_secs(300);
        let mut python = Command::new(interpreter);
        python.args(["-c", QUESTION]).env("PYTHONPATH", join(&self.entries));
        let output = regatta_node::command::run_unchecked(&python, TIME_LIMIT)
            .map_err(std::io::Error::other)
            .at(interpreter)?;
        let mut lists = output.stdout.rsplitn(3, |byte| *byte == 1);
        let (true, Some(files), Some(path), Some(_)) =
            (output.exit.code() == 0, lists.next(), lists.next(), lists.next())
        else {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let why = format!("did not answer as Python 3 does. {}", complaint.trim());
            return Err(Cause::Python(why.trim_end().into()).at(interpreter));
        };
        let files = paths(files, 0);
        let used =
            |entry: &&PathBuf| entry.is_absolute() && files.iter().any(|f| f.starts_with(entry));
        self.early = self.entries.iter().filter(used).cloned().collect();
        self.folders = paths(path, 0).into_iter().filter(|path| path.is_absolute()).collect();
        Ok(self)
    }

    /// How many folders the index covers.
    pub fn folder_count(&self) -> usize {
        self.folders.len()
    }

    /// The index's folder under `parent`. The same path always gets the same folder.
    pub fn place(&self, parent: &Path) -> PathBuf {
        let key = join(self.entries.iter().chain(&self.folders));
        parent.join(&blake3::hash(key.as_bytes()).to_hex()[..16])
    }

    /// The `PYTHONPATH` that uses the index at `place`.
    pub fn pythonpath(&self, place: &Path) -> OsString {
        join([place.to_owned()].iter().chain(&self.early))
    }

    /// Writes or refreshes the index at `place`. Running interpreters are not disturbed.
    pub fn write_index(&self, place: &Path) -> Result<(), Error> {
        if place.as_os_str().as_bytes().contains(&b':') {
            return Err(Cause::Python("PYTHONPATH cannot hold a folder with `:`".into()).at(place));
        }
        let literal =
            |path: &PathBuf| format!("    {},\n", bytes_literal(path.as_os_str().as_bytes()));
        let entries: String = self.entries.iter().map(literal).collect();
        let index: String = self.folders.par_iter().filter_map(|folder| describe(folder)).collect();
        let hook = format!("{HOOK}\n\ninstall([\n{entries}], [\n{index}])\n");
        fs::create_dir_all(place).at(place)?;
        let original = join(&self.entries).into_encoded_bytes();
        for (name, bytes) in [(ORIGINAL, original), ("sitecustomize.py", hook.into_bytes())] {
            atomic::create(&place.join(name), &Image::of_bytes(bytes), 0o644).at(place)?;
        }
        // Python would trust its compiled copy if the source changed within the same second.
        match fs::remove_dir_all(place.join("__pycache__")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).at(place),
            _ => Ok(()),
        }
    }
}

/// A folder's line in the index, or `None` for what Python must examine itself, such as an archive.
fn describe(folder: &Path) -> Option<String> {
    let mut names = Vec::new();
    let mtime = match fs::metadata(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound && folder.extension().is_none() => -1,
        Err(_) => return None,
        Ok(metadata) => {
            let tick = if metadata.mtime_nsec() == 0 { COARSE_TICK } else { TICK };
            // A folder whose time lies in the future could change and keep it.
            let age = metadata.modified().ok()?.elapsed().ok()?;
            std::thread::sleep(tick.saturating_sub(age));
            for entry in fs::read_dir(folder).ok()? {
                let name = entry.ok()?.file_name();
                names.push(name.as_bytes().split(|byte| *byte == b'.').next()?.to_vec());
            }
            i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec())
        }
    };
    names.sort();
    names.dedup();
    let folder = folder.as_os_str().as_bytes();
    let names = names.join(&b'/');
    Some(format!("    ({}, {mtime}, {}),\n", bytes_literal(folder), bytes_literal(&names)))
}

/// Rust's ASCII escapes are all valid in a Python bytes literal.
fn bytes_literal(bytes: &[u8]) -> String {
    format!("b\"{}\"", bytes.escape_ascii())
}
