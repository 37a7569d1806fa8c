//! The directory in which a service or a worker keeps its files.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use regatta_node::{Guard, Leftover};

use super::error::Error;
use super::protocol::ServerSettings;
use crate::files::PRIVATE;
use crate::local::{LocalNode, LocalSite, mark_of_run};
use crate::site::{Context, Reporter};

/// A host's own directory. It goes, with the host's apps, even if the host is killed.
pub(super) struct HostDirectory {
    pub(super) path: PathBuf,
    /// What the site that this host runs attempts on is opened with.
    pub(super) context: Context,
    pub(super) settings: ServerSettings,
    /// Whether this host can write to its client's output root, so that outputs need not be sent.
    pub(super) shares_output_root: bool,
    _guard: Guard,
}

impl HostDirectory {
    /// Makes the directory in `base`. This puts the process under a guard, so no thread may have
    /// been started.
    pub(super) fn create(
        settings: &ServerSettings,
        base: &Path,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        // Hosts of one run can share a node, and each must stop only its own apps.
        let run = format!("{}-{:08x}", settings.run, fastrand::u32(..));
        let guard = Guard::for_tasks(mark_of_run(&run))?;
        let path = std::path::absolute(base)?.join(format!("{PRIVATE}{run}"));
        guard.note_leftover(&Leftover::Tree(path.clone()));
        fs::create_dir_all(base)
            .and_then(|()| DirBuilder::new().mode(0o700).create(&path))
            .map_err(|cause| Error::NoDirectory { path: base.into(), cause })?;
        let shares_output_root = settings.may_share
            && rustix::fs::access(&settings.output_root, rustix::fs::Access::WRITE_OK).is_ok();
        let output_root = if shares_output_root { &settings.output_root } else { &path }.clone();
        let executable = std::env::current_exe()?;
        Ok(Self {
            context: Context { run, resumed: None, output_root, executable, reporter },
            path,
            settings: settings.clone(),
            shares_output_root,
            _guard: guard,
        })
    }

    /// A site that runs tasks on this node.
    pub(super) fn local_site(&self, node: LocalNode) -> Result<LocalSite, Error> {
        let ServerSettings { run, keeps_directories, .. } = &self.settings;
        let root = if *keeps_directories {
            self.path.with_file_name(run)
        } else {
            self.path.join("tasks")
        };
        Ok(LocalSite::within(&root, *keeps_directories, node, self.context.clone())?)
    }
}

impl Drop for HostDirectory {
    fn drop(&mut self) {
        Leftover::Tree(self.path.clone()).remove();
    }
}

/// Where task directories go: under a setting, which may start with a variable, or in `TMPDIR`.
pub(super) fn scratch_base(setting: Option<&str>) -> PathBuf {
    let Some(setting) = setting else { return std::env::temp_dir() };
    let Some(rest) = setting.strip_prefix('$') else { return setting.into() };
    let (name, rest) = rest.split_once('/').unwrap_or((rest, ""));
    std::env::var_os(name).map_or_else(std::env::temp_dir, PathBuf::from).join(rest)
}
