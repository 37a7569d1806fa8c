//! Which paths are this run's inputs, and which its tasks' outputs. No path may be both by
//! accident, and none may be the output of two tasks.

use std::path::PathBuf;

use regatta_record::flow::ContentHash;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::identity::paths::{Inode, PathId};

/// How far the task that has a path as its output has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OutputStage {
    Claimed,
    Finished,
    /// A dry run has taken it as made, with contents that nobody knows. That is all there is to say
    /// of millions of outputs, so they have no entry among the engine's products.
    Unforeseeable,
}

/// What this run has to do with each path.
#[derive(Default)]
pub(super) struct FileClaims {
    /// The script's inputs and programs, each with what it held when a task first read it.
    pub(super) inputs: FxHashMap<PathId, Option<ContentHash>>,
    /// The inputs that have other names too, as hard links.
    pub(super) linked_inputs: FxHashSet<Inode>,
    pub(super) outputs: FxHashMap<PathId, OutputStage>,
    /// The outputs at whose paths a file, folder or link already existed when they were claimed.
    pub(super) occupied_outputs: FxHashSet<PathId>,
    /// The files that the script itself has appended to.
    pub(super) appended: FxHashSet<PathId>,
    /// The folders above every output.
    pub(super) folders_with_outputs: FxHashSet<PathId>,
    /// In a dry run, whether each folder that holds an output exists.
    pub(super) folder_exists: FxHashMap<PathId, bool>,
    /// Where the files that outputs have replaced lie until the run ends, if no flow had made
    /// them. The script may yet turn out to have one of them as an input.
    pub(super) displaced: FxHashMap<PathId, PathBuf>,
    /// What small inputs held before any app saw them.
    pub(super) originals: FxHashMap<PathId, Vec<u8>>,
    /// The total size of `originals`.
    pub(super) original_bytes: u64,
}
