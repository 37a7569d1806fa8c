//! Serves the installations of a workflow's tasks on one worker.
//!
//! Listing an environment costs more than one task does. So each is mirrored once, and all the tasks
//! that use it on this node share that mirror until the worker ends.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use regatta_node::Namespace;
use tempfile::TempDir;

use crate::command::Command;
use crate::error::At;
use crate::history::History;
use crate::listing::Listing;
use crate::server::{Serving, check_node};
use crate::supply::{Supply, lock};
use crate::trees::Trees;
use crate::walk::walk;

/// A value that the first thread to need it works out, while the others wait.
type Shared<T> = Arc<OnceLock<T>>;

/// A program, and the values of the variables that lead to its installations.
type Start = (PathBuf, Vec<Option<OsString>>);

/// The mirrors of one worker.
pub struct TaskMirrors {
    supply: Arc<Supply>,
    /// What the user has yet to be told.
    warnings: Arc<Mutex<Vec<String>>>,
    by_start: Mutex<HashMap<Start, Shared<Option<Arc<Namespace>>>>>,
    by_trees: Mutex<HashMap<BTreeSet<PathBuf>, Shared<Option<Mirrored>>>>,
}

struct Mirrored {
    serving: Serving,
    listing: Listing,
    history: History,
    /// Holds the names that keep large copies from being removed.
    _folder: TempDir,
}

impl Default for TaskMirrors {
    fn default() -> Self {
        Self {
            supply: Arc::new(Supply::new(&std::env::temp_dir(), None)),
            warnings: Arc::default(),
            by_start: Mutex::default(),
            by_trees: Mutex::default(),
        }
    }
}

impl TaskMirrors {
    /// The namespace in which a task should start `program`, unless nothing is served to it.
    pub fn namespace_for(
        &self,
        program: &Path,
        cwd: &Path,
        env: Vec<(OsString, OsString)>,
    ) -> Option<Arc<Namespace>> {
        // Each task has a link of its own to a program that is among its inputs.
        let program =
            if program.starts_with(cwd) { program.canonicalize().ok()? } else { program.into() };
        let command = Command { argv: vec![program.clone().into()], cwd: cwd.into(), env };
        let start = (program.clone(), command.folder_lists());
        let shared = lock(&self.by_start).entry(start).or_default().clone();
        shared.get_or_init(|| self.find_or_make(&command, program)).clone()
    }

    fn find_or_make(&self, command: &Command, program: PathBuf) -> Option<Arc<Namespace>> {
        let mut trees = Trees::default();
        trees.foresee(command, &mut History::default());
        trees.add_installations(command);
        if trees.is_empty() {
            return None;
        }
        let warn = |cause: &io::Error| {
            lock(&self.warnings).push(format!("it is not preloaded: {cause}"));
        };
        let shared = lock(&self.by_trees).entry(trees.served.clone()).or_default().clone();
        let mirrored = shared.get_or_init(|| self.mirror(&trees).inspect_err(warn).ok());
        let serving = &mirrored.as_ref()?.serving;
        serving.open_programs(&[program]).inspect_err(warn).ok()?;
        Some(serving.namespace.clone())
    }

    fn mirror(&self, trees: &Trees) -> io::Result<Mirrored> {
        let roots = trees.roots();
        check_node(&roots)?;
        let home = History::home_on_node()?;
        let history = History::of_trees(&trees.served, &home);
        let (listing, walk_warnings) = walk(trees, &roots, &history)?;
        lock(&self.warnings).extend(walk_warnings);
        // If the worker is killed, this expires as the cache's other entries do.
        let folder = tempfile::Builder::new().prefix("worker-").tempdir_in(&home).at(&home)?;
        let warnings = self.warnings.clone();
        let warn = Box::new(move |text| lock(&warnings).push(text));
        let serving = Serving::start(&listing, self.supply.clone(), folder.path(), warn)?;
        Ok(Mirrored { serving, listing, history, _folder: folder })
    }

    /// What the user should know, and has not been told.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    /// Removes the mirrors once every task has ended, and notes what was used for the next worker.
    pub fn close(&self) {
        lock(&self.by_start).clear();
        let all = std::mem::take(&mut *lock(&self.by_trees));
        for shared in all.into_values() {
            let mirrored = Arc::into_inner(shared).and_then(OnceLock::into_inner).flatten();
            let Some(Mirrored { serving, listing, mut history, _folder }) = mirrored else {
                continue;
            };
            history.learn_from(&listing, &[serving.finish()], true);
            if let Err(error) = history.save() {
                tracing::warn!("what was preloaded is not noted for the next run: {error}");
            }
        }
    }
}
