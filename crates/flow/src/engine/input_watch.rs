//! Noticing that an app has written to one of its inputs, and keeping what it held if that is cheap.

use std::fs;
use std::path::{Path, PathBuf};

use regatta_swift::{Diagnostic, sandbox_path};
use rustc_hash::FxHashMap;

use super::active_task::{FileKind, TaskFile};
use super::background::ReadResults;
use super::error::TaskError;
use super::state::Engine;
use crate::files;
use crate::identity::contents::{Content, FolderFile, ReadAs};
use crate::identity::paths::{PathId, RealPath};
use crate::scheduler::TaskId;

/// The contents of an input up to this size are kept in memory.
const MAX_ORIGINAL_BYTES: u64 = 1 << 20;
/// The most that the inputs' contents which are kept in memory may add up to.
const MAX_ALL_ORIGINAL_BYTES: u64 = 64 << 20;

/// How a folder differs from what it was.
enum FolderChange<'a> {
    None,
    Added(&'a FolderFile),
    ChangedOrRemoved(&'a FolderFile),
}

impl Engine<'_> {
    /// Keeps what the small inputs of a task hold, before its app can reach them.
    pub(super) fn keep_originals(&mut self, id: TaskId) {
        let Some(active) = self.tasks.get(&id) else { return };
        for (file, content) in active.input_contents() {
            let is_users = file.kind == FileKind::Mapped && self.product(file.product()).is_none();
            let claims = &mut self.claims;
            let bytes = content.metadata.len();
            let is_cheap = content.metadata.is_file()
                && (1..=MAX_ORIGINAL_BYTES).contains(&bytes)
                && claims.original_bytes + bytes <= MAX_ALL_ORIGINAL_BYTES;
            if is_cheap
                && is_users
                && !claims.originals.contains_key(&file.real.id)
                && let Ok(original) = fs::read(&file.real.path)
            {
                claims.original_bytes += bytes;
                claims.originals.insert(file.real.id, original);
            }
        }
    }

    /// The paths for [`Self::verify_inputs`].
    pub(super) fn inputs_to_verify(&self, id: TaskId) -> Vec<(RealPath, ReadAs)> {
        let inputs = self.tasks.get(&id).into_iter().flat_map(|active| active.input_contents());
        let reading = |file: &TaskFile| match file.kind {
            FileKind::Url => ReadAs::Presence,
            _ if self.product(file.product()).is_some() => ReadAs::Output,
            _ => ReadAs::Input,
        };
        inputs.map(|(file, _)| (file.real.clone(), reading(file))).collect()
    }

    /// Checks that the inputs of a task hold, `now` that it has run, what they held before.
    pub(super) fn verify_inputs(&mut self, id: TaskId, now: ReadResults) -> Result<(), TaskError> {
        let Some(active) = self.tasks.get(&id) else { return Ok(()) };
        let app = active.admitted.app();
        let mut added = Vec::new();
        for ((file, before), now) in active.input_contents().zip(now) {
            let changed = match now {
                Ok(now) if now.hash == before.hash => continue,
                _ if self.claims.appended.contains(&file.real.id) => continue,
                Ok(now) if now.files.is_some() => {
                    match self.folder_change(&file.real.path, before, &now) {
                        FolderChange::None => continue,
                        FolderChange::Added(inner) => {
                            added.push(Path::new(&file.name).join(&inner.name));
                            continue;
                        }
                        FolderChange::ChangedOrRemoved(inner) => {
                            Path::new(&file.name).join(&inner.name)
                        }
                    }
                }
                _ => PathBuf::from(&file.name),
            };
            let name = changed.display().to_string();
            let saved_as = self.save_original(file.real.id, &name);
            return Err(TaskError::ChangedByApp { app, name, saved_as });
        }
        for path in added {
            let message =
                format!("`{}` appeared within an input of `{app}` while it ran", path.display());
            self.warn(&format!("added by {app}"), Diagnostic::new(message));
        }
        Ok(())
    }

    /// Fails the run if a large folder has changed since the last task that looked into it.
    pub(super) fn verify_large_folders(&mut self) {
        for (path, before, now) in self.contents.walk_reused_folders() {
            let changed = match now.as_ref().map(|now| self.folder_change(&path, &before, now)) {
                Ok(FolderChange::None | FolderChange::Added(_)) => continue,
                Ok(FolderChange::ChangedOrRemoved(inner)) => path.join(&inner.name),
                Err(_) => path,
            };
            let name = self.resolver.shown(&changed);
            let error = Diagnostic::new(TaskError::ChangedDuringRun { name }.to_string());
            self.abort(&error.note("one of the apps that read its folder may have written to it"));
        }
    }

    fn folder_change<'c>(
        &self,
        folder: &Path,
        before: &'c Content,
        now: &'c Content,
    ) -> FolderChange<'c> {
        let files_of = |content: &'c Content| {
            let files = content.files.as_deref().unwrap_or_default().iter();
            files.filter(|file| !self.claims.outputs.contains_key(&file.id))
        };
        let is_input = |file: &&FolderFile| !self.contents.is_left_out(&folder.join(&file.name));
        let mut unmatched: FxHashMap<PathId, &FolderFile> =
            files_of(now).map(|it| (it.id, it)).collect();
        for file in files_of(before) {
            if unmatched.remove(&file.id).is_none_or(|now| now.hash != file.hash) && is_input(&file)
            {
                return FolderChange::ChangedOrRemoved(file);
            }
        }
        unmatched.into_values().find(is_input).map_or(FolderChange::None, FolderChange::Added)
    }

    /// Writes out what an input held, if that was kept, and says where. The input is not put back,
    /// since it may be the user who has changed it.
    fn save_original(&self, id: PathId, name: &str) -> Option<String> {
        let original = self.claims.originals.get(&id)?;
        let path = self.failed_folder()?.join("originals").join(sandbox_path(name));
        files::with_parents(&path, |path| fs::write(path, original)).ok()?;
        Some(path.display().to_string())
    }
}
