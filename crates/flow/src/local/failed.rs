//! What a failed attempt leaves behind to be debugged with.

use std::fs::File;
use std::path::{Component, Path};

use crate::files;
use crate::site::{Command, SavedStream};

/// The files, in a failed attempt's directory, of the output and error that were not redirected.
pub(super) const STREAM_FILES: [&str; 2] = ["_stdout.txt", "_stderr.txt"];
/// How much of each stream is sent from another host.
const MAX_SENT_BYTES: u64 = 1 << 20;

/// The ends of the files in `directory` that took the output and error of a failed `command`.
pub(super) fn saved_streams(command: &Command, directory: &Path) -> Vec<SavedStream> {
    let is_inside =
        |path: &&str| Path::new(path).components().all(|it| matches!(it, Component::Normal(_)));
    let read = |(redirected, default): (&Option<String>, &str)| {
        let path = redirected.as_deref().filter(is_inside).unwrap_or(default);
        let bytes =
            files::last_bytes(&File::open(directory.join(path)).ok()?, MAX_SENT_BYTES).ok()?;
        Some(SavedStream { path: path.into(), bytes })
    };
    command.streams[1..].iter().zip(STREAM_FILES).filter_map(read).collect()
}
