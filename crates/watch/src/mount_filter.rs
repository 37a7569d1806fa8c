//! Which mounts a daemon reports.

use std::path::{Path, PathBuf};

use regatta_probe::MountName;

/// Chooses mounts. One that matches anything here passes, and with nothing here all do.
#[derive(Clone, Debug, Default)]
pub struct MountFilter {
    /// Mounts at or under these paths.
    pub points: Vec<PathBuf>,
    /// Mounts of these types of file system. `fuse` also stands for `fuse.sshfs` and the like.
    pub kinds: Vec<String>,
}

impl MountFilter {
    pub(crate) fn passes_all(&self) -> bool {
        self.points.is_empty() && self.kinds.is_empty()
    }

    pub(crate) fn passes(&self, mount: &MountName) -> bool {
        let family = mount.kind.split('.').next().unwrap_or_default();
        let is_its_kind = |kind: &String| {
            kind.eq_ignore_ascii_case(&mount.kind) || kind.eq_ignore_ascii_case(family)
        };
        self.passes_all()
            || self.points.iter().any(|point| Path::new(&mount.point).starts_with(point))
            || self.kinds.iter().any(is_its_kind)
    }
}
