//! Telling what an app made in an earlier run from the user's own files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::active_task::{AdmittedTask, FileKind, TaskFile};
use super::error::TaskError;
use super::state::Engine;
use crate::files;
use crate::identity::contents::{FileVersion, KnownFile, ReadAs, ReadBudget};
use crate::identity::fingerprint::format_1_key;
use crate::identity::paths::RealPath;
use crate::restart::{FolderKey, LogEntries, NameId, Search};

/// Whether the file at `path` has been left alone since a time in nanoseconds since the Unix epoch.
pub(super) fn is_untouched_since(path: &Path, time_ns: i64) -> bool {
    let changed_ns = |file: fs::Metadata| file.ctime() * 1_000_000_000 + file.ctime_nsec();
    fs::symlink_metadata(path).is_ok_and(|file| changed_ns(file) <= time_ns)
}

impl Engine<'_> {
    /// Whether the file at `real` is just what `task`'s app made there in an earlier run. With
    /// [`Search::Latest`] the file is not read, so a copy of it does not count.
    pub(super) fn was_made_by(
        &mut self,
        task: &AdmittedTask,
        real: &RealPath,
        search: Search,
    ) -> bool {
        let Ok(metadata) = fs::metadata(&real.path) else { return false };
        let version = FileVersion::of(&metadata);
        let own = self.contents.known(real.id);
        let contents = &self.contents;
        let hash = std::cell::LazyCell::new(|| {
            let content = contents.read(real, ReadAs::Output, &mut ReadBudget::unlimited());
            content.ok().map(|content| content.hash)
        });
        let is_same = |known: &KnownFile| {
            known.maker == Some(task.maker())
                && (known.version == version
                    || (search == Search::All && *hash == Some(known.hash)))
        };
        let old_key = format_1_key(&task.task);
        let is_in = |log: &LogEntries| {
            let old = log.format_1_tasks.get(&old_key);
            log.files.get(&real.id).is_some_and(is_same)
                || old.is_some_and(|old| is_untouched_since(&real.path, old.logged_ns))
        };
        own.as_ref().is_some_and(is_same)
            || is_in(&self.resumed_log)
            || self.earlier_outputs.any(search, is_in)
    }

    /// Checks that replacing `output`, if it is a folder now, would delete only what its app made.
    pub(super) fn check_folder(
        &mut self,
        task: &AdmittedTask,
        output: &TaskFile,
    ) -> Result<(), TaskError> {
        let folder = &output.real.path;
        if output.kind != FileKind::Mapped || !folder.is_dir() {
            return Ok(());
        }
        let mut foreign: Vec<PathBuf> =
            files::files_below(folder).map_err(TaskError::io("look into", &output.name))?;
        let key = FolderKey { path: output.real.id, maker: task.maker() };
        let old_key = format_1_key(&task.task);
        let mut explains_all = |log: &LogEntries| {
            if let Some(made) = log.folders.get(&key) {
                foreign.retain(|name| !made.contains(&NameId::of(name)));
            }
            if let Some(old) = log.format_1_tasks.get(&old_key) {
                foreign.retain(|name| !is_untouched_since(&folder.join(name), old.logged_ns));
            }
            foreign.retain(|name| !name.iter().any(|step| step == "__pycache__"));
            foreign.is_empty()
        };
        if explains_all(&self.resumed_log) || self.earlier_outputs.any(Search::All, explains_all) {
            return Ok(());
        }
        let shown = |name: &PathBuf| Path::new(&output.name).join(name).display().to_string();
        let files = foreign.iter().map(shown).collect();
        Err(TaskError::FolderInTheWay { app: task.app(), folder: output.name.clone(), files })
    }
}
