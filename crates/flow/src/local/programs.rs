//! Finding the programs of attempts, and recognising the processes that they start.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use regatta_node::trees::Mark;
use rustc_hash::FxHashMap;

use crate::site::Attempt;

/// The mark of every process that a run's apps start, which finds those that left their process
/// group. An attempt's own mark is this one, a slash, and its id.
pub(crate) fn mark_of_run(run: &str) -> Mark {
    Mark { name: "REGATTA_TASK", value: run.into() }
}

/// Finds programs on this host, and remembers where they were.
#[derive(Default)]
pub(crate) struct ProgramPaths(FxHashMap<(String, Option<OsString>), PathBuf>);

impl ProgramPaths {
    /// A path is taken from the current directory; a bare name is looked for on the attempt's
    /// `PATH`.
    pub(crate) fn find(&mut self, attempt: &Attempt, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return std::path::absolute(program).ok().filter(|path| path.exists());
        }
        let own = attempt.environment.iter().rfind(|(name, _)| name == "PATH");
        let search = own.map(|(_, value)| value.into()).or_else(|| std::env::var_os("PATH"));
        let key = (program.to_owned(), search);
        if !self.0.contains_key(&key) {
            let found = regatta_host::find_program(program, key.1.as_deref(), Path::new("."))?;
            self.0.insert(key.clone(), std::path::absolute(found).ok()?);
        }
        self.0.get(&key).cloned()
    }
}
