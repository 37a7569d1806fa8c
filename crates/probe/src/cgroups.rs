//! The cgroups that are watched: their hierarchies, and keeping the kernel's list of them true.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libbpf_rs::Object;

use crate::error::Error;
use crate::features::Kernel;
use crate::layout::{Owner, UNIFIED_TREE};
use crate::mount_table::{MountLine, MountTable};
use crate::table::{Table, Usage};

/// The kernel tells of every change; walking the tree again only repairs a lost notice.
const RESCAN: Duration = Duration::from_secs(30);

/// A cgroup at or under a watched root.
#[derive(Clone, Debug)]
pub struct Cgroup {
    /// What its counts are reported under.
    pub owner: Owner,
    /// Its folder.
    pub dir: PathBuf,
    /// Its path from the top of its hierarchy.
    pub path: PathBuf,
    /// How many levels below the watched root it is.
    pub depth: usize,
}

/// The roots that cover every job of a node, in the order in which a process is looked for.
///
/// On cgroup v1, Slurm, Kubernetes and libvirt all use the freezer; systemd does not.
pub fn node_roots() -> Vec<PathBuf> {
    let MountTable(mounts) = MountTable::read();
    let v1 = |name| mounts.iter().find(|line| line.kind == "cgroup" && line.has_option(name));
    let v2 = mounts.iter().find(|line| line.kind == "cgroup2");
    let hierarchies = [v1("freezer"), v2.or(v1("pids"))];
    hierarchies.into_iter().flatten().map(|line| line.point.clone()).collect()
}

/// The top of a watched subtree.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    /// The number of its hierarchy, as in `/proc/PID/cgroup`.
    pub(crate) hierarchy: u32,
    /// A controller's index in the kernel, or [`UNIFIED_TREE`].
    pub(crate) controller: i32,
    pub(crate) top: Cgroup,
    /// Whether it is the whole of its hierarchy.
    is_whole: bool,
}

impl Root {
    /// Checks a folder that the user gave. Without a `kernel`, only cgroup v2 passes.
    pub(crate) fn at(given: &Path, kernel: Option<&Kernel>) -> Result<Self, Error> {
        let unreadable = |cause| Error::UnreadableCgroup { path: given.into(), cause };
        let dir = fs::canonicalize(given).map_err(unreadable)?;
        let metadata = fs::metadata(&dir).map_err(unreadable)?;
        let MountTable(mounts) = MountTable::read();
        let mounts_above = mounts.iter().filter(|line| dir.starts_with(&line.point));
        let mount = match mounts_above.max_by_key(|line| line.point.as_os_str().len()) {
            Some(mount) if mount.kind.starts_with("cgroup") && metadata.is_dir() => mount,
            _ => return Err(Error::NotACgroup(given.into())),
        };
        let (hierarchy, controller) = if mount.kind == "cgroup2" {
            (0, UNIFIED_TREE)
        } else {
            let kernel = kernel.ok_or(Error::NoBtf)?;
            v1_hierarchy(mount, kernel).ok_or_else(|| Error::NoController(given.into()))?
        };
        let path = mount.root.join(dir.strip_prefix(&mount.point).unwrap_or(&dir));
        let is_whole = dir == mount.point;
        let top = Cgroup { owner: Owner::cgroup(hierarchy, metadata.ino()), dir, path, depth: 0 };
        Ok(Self { hierarchy, controller, top, is_whole })
    }
}

/// The number of a mounted v1 hierarchy, and the index of its first controller.
fn v1_hierarchy(mount: &MountLine, kernel: &Kernel) -> Option<(u32, i32)> {
    for line in fs::read_to_string("/proc/self/cgroup").ok()?.lines() {
        let (number, rest) = line.split_once(':')?;
        let controller = rest.split([',', ':']).next()?;
        if mount.has_option(controller) {
            return Some((number.parse().ok()?, kernel.controller_index(controller)?));
        }
    }
    None
}

impl Cgroup {
    fn child(&self, owner: Owner, name: &OsStr) -> Self {
        Self { owner, dir: self.dir.join(name), path: self.path.join(name), depth: self.depth + 1 }
    }
}

/// What a walk of the trees found that no notice had told.
#[derive(Default)]
pub(crate) struct Scanned {
    pub(crate) made: Vec<Cgroup>,
    pub(crate) removed: Vec<Owner>,
}

/// Every cgroup at or under the roots.
pub(crate) struct Cgroups {
    roots: Vec<Root>,
    /// The kernel's list of them, with 1 for each that is counted and 0 for the rest.
    counted: Table<Owner, u32>,
    known: HashMap<Owner, Cgroup>,
    /// When the trees were last walked.
    scanned: Option<Instant>,
    /// Roots that were removed. No parent is watched that would announce their return.
    absent: Vec<PathBuf>,
}

impl Cgroups {
    pub(crate) fn new(object: &Object, roots: Vec<Root>) -> Result<Self, Error> {
        Ok(Self {
            roots,
            counted: Table::of(object, "cgroups")?,
            known: HashMap::new(),
            scanned: None,
            absent: Vec::new(),
        })
    }

    /// Notes a new cgroup, and returns it unless it was known.
    pub(crate) fn add(&mut self, owner: Owner, parent: Owner, name: &[u8]) -> Option<Cgroup> {
        if self.known.contains_key(&owner) {
            return None;
        }
        let cgroup = self.known.get(&parent)?.child(owner, OsStr::from_bytes(name));
        self.known.insert(owner, cgroup.clone());
        Some(cgroup)
    }

    /// Forgets a cgroup, and returns whether it was known.
    pub(crate) fn remove(&mut self, owner: Owner) -> bool {
        self.counted.remove(&owner);
        self.known.shrink_to(4 * self.known.len());
        let Some(cgroup) = self.known.remove(&owner) else { return false };
        if cgroup.depth == 0 {
            self.absent.push(cgroup.dir);
        }
        true
    }

    pub(crate) fn ignore(&self, owner: Owner) {
        self.counted.replace(&owner, &0);
    }

    pub(crate) fn covers(&self, pid: u32) -> bool {
        let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let inside = |root: &Root| {
            let own = lines.lines().find_map(|line| {
                line.strip_prefix(&format!("{}:", root.hierarchy))?.split_once(':')
            });
            root.is_whole
                || own.is_some_and(|(_, path)| Path::new(path).starts_with(&root.top.path))
        };
        self.roots.iter().any(inside)
    }

    pub(crate) fn contains(&self, owner: Owner) -> bool {
        self.known.contains_key(&owner)
    }

    /// Walks the trees if that is due. A folder enters the kernel's list before it is read, so a
    /// child made meanwhile is either read or announced.
    pub(crate) fn scan(&mut self) -> Scanned {
        let mut scanned = Scanned::default();
        let returned = self.absent.extract_if(.., |dir| dir.exists()).count();
        if returned == 0 && self.scanned.is_some_and(|then| then.elapsed() < RESCAN) {
            return scanned;
        }
        let mut seen = HashSet::new();
        let mut waiting: Vec<_> =
            self.roots.iter().map(|root| (root.hierarchy, root.top.clone())).collect();
        while let Some((hierarchy, mut cgroup)) = waiting.pop() {
            let Ok(metadata) = fs::metadata(&cgroup.dir) else { continue };
            cgroup.owner = Owner::cgroup(hierarchy, metadata.ino());
            if !self.known.contains_key(&cgroup.owner) && self.counted.set(&cgroup.owner, &1) {
                self.known.insert(cgroup.owner, cgroup.clone());
                scanned.made.push(cgroup.clone());
            }
            seen.insert(cgroup.owner);
            for entry in fs::read_dir(&cgroup.dir).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push((hierarchy, cgroup.child(cgroup.owner, &entry.file_name())));
                }
            }
        }
        scanned.removed.extend(self.known.keys().filter(|owner| !seen.contains(owner)));
        for &owner in &scanned.removed {
            self.remove(owner);
        }
        self.scanned = Some(Instant::now());
        scanned
    }

    pub(crate) fn usage(&self) -> Usage {
        let mut entries = 0;
        self.counted.each(|_, _| entries += 1);
        self.counted.usage(entries)
    }
}
