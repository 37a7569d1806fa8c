//! The cgroups that are watched: their hierarchies, and keeping the kernel's list of them true.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libbpf_rs::Object;
use libbpf_rs::btf::{Btf, types};

use crate::layout::UNIFIED_TREE;
use crate::mounts::{MountLine, mounts_of};
use crate::table::Table;
use crate::{Error, Event, Owner};

/// The kernel tells of every change; walking the tree again only repairs a lost notice.
const RESCAN: Duration = Duration::from_secs(30);

/// A cgroup at or under a watched root.
#[derive(Clone, Debug)]
pub struct Cgroup {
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
    let mounts = mounts_of("self");
    let v1 = |name| {
        mounts
            .iter()
            .find(|line| line.kind == "cgroup" && line.options.split(',').any(|o| o == name))
    };
    let v2 = mounts.iter().find(|line| line.kind == "cgroup2");
    [v1("freezer"), v2.or(v1("pids"))]
        .into_iter()
        .flatten()
        .map(|line| line.point.clone())
        .collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub(crate) hierarchy: u32,
    /// A controller's index in the kernel, or [`UNIFIED_TREE`].
    pub(crate) controller: i32,
    top: Cgroup,
    /// Whether it is the whole of its hierarchy.
    whole: bool,
}

impl Root {
    pub(crate) fn at(given: &Path) -> Result<Self, Error> {
        let fail = |cause: String| Error::Cgroup { path: given.into(), cause };
        let dir = fs::canonicalize(given).map_err(|error| fail(error.to_string()))?;
        let mounts = mounts_of("self");
        let over = mounts.iter().filter(|line| dir.starts_with(&line.point));
        let mount = over.max_by_key(|line| line.point.as_os_str().len());
        let mount = mount.filter(|line| line.kind.starts_with("cgroup") && dir.is_dir());
        let mount = mount.ok_or_else(|| fail("not a cgroup".into()))?;
        let (hierarchy, controller) = hierarchy_of(mount).ok_or_else(|| {
            fail("its hierarchy has no controller; use cgroup v2 or one that has".into())
        })?;
        let inode = fs::metadata(&dir).map_err(|error| fail(error.to_string()))?.ino();
        let path = mount.root.join(dir.strip_prefix(&mount.point).unwrap_or(&dir));
        let whole = dir == mount.point;
        let top = Cgroup { owner: Owner::cgroup(hierarchy, inode), dir, path, depth: 0 };
        Ok(Self { hierarchy, controller, top, whole })
    }
}

fn hierarchy_of(mount: &MountLine) -> Option<(u32, i32)> {
    if mount.kind == "cgroup2" {
        return Some((0, UNIFIED_TREE));
    }
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let (number, controller) = own.lines().find_map(|line| {
        let (number, rest) = line.split_once(':')?;
        let first = rest.split([',', ':']).next()?;
        mount.options.split(',').any(|option| option == first).then_some((number, first))
    })?;
    let name = format!("{}_cgrp_id", if controller == "blkio" { "io" } else { controller });
    let btf = Btf::from_vmlinux().ok()?;
    let controllers: types::Enum = btf.type_by_name("cgroup_subsys_id")?;
    let index = controllers.iter().find(|member| member.name == Some(name.as_ref()))?.value;
    Some((number.parse().ok()?, index as i32))
}

impl Cgroup {
    fn child(&self, owner: Owner, name: &OsStr) -> Self {
        Self { owner, dir: self.dir.join(name), path: self.path.join(name), depth: self.depth + 1 }
    }
}

pub(crate) struct Cgroups {
    roots: Vec<Root>,
    counted: Table<Owner, u32>,
    known: HashMap<Owner, Cgroup>,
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

    pub(crate) fn made(&mut self, owner: Owner, parent: Owner, name: &[u8]) -> Option<Event> {
        let cgroup = self.known.get(&parent)?.child(owner, OsStr::from_bytes(name));
        self.known.insert(owner, cgroup.clone()).is_none().then_some(Event::CgroupMade(cgroup))
    }

    pub(crate) fn removed(&mut self, owner: Owner) -> Option<Event> {
        self.counted.remove(&owner);
        self.known.shrink_to(4 * self.known.len());
        let cgroup = self.known.remove(&owner)?;
        self.absent.extend((cgroup.depth == 0).then_some(cgroup.dir));
        Some(Event::CgroupRemoved(owner))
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
            root.whole || own.is_some_and(|(_, path)| Path::new(path).starts_with(&root.top.path))
        };
        self.roots.iter().any(inside)
    }

    pub(crate) fn contains(&self, owner: Owner) -> bool {
        self.known.contains_key(&owner)
    }

    /// Walks the trees if that is due. A folder enters the kernel's list before it is read, so a
    /// child made meanwhile is either read or announced.
    pub(crate) fn scan(&mut self, events: &mut Vec<Event>) {
        let returned = self.absent.extract_if(.., |dir| dir.exists()).count();
        if returned == 0 && self.scanned.is_some_and(|then| then.elapsed() < RESCAN) {
            return;
        }
        let mut seen = HashSet::new();
        let mut waiting: Vec<_> =
            self.roots.iter().map(|root| (root.hierarchy, root.top.clone())).collect();
        while let Some((hierarchy, mut cgroup)) = waiting.pop() {
            let Ok(metadata) = fs::metadata(&cgroup.dir) else { continue };
            cgroup.owner = Owner::cgroup(hierarchy, metadata.ino());
            if !self.known.contains_key(&cgroup.owner) && self.counted.set(&cgroup.owner, &1) {
                self.known.insert(cgroup.owner, cgroup.clone());
                events.push(Event::CgroupMade(cgroup.clone()));
            }
            seen.insert(cgroup.owner);
            for entry in fs::read_dir(&cgroup.dir).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push((hierarchy, cgroup.child(cgroup.owner, &entry.file_name())));
                }
            }
        }
        let gone: Vec<_> =
            self.known.keys().copied().filter(|owner| !seen.contains(owner)).collect();
        events.extend(gone.into_iter().filter_map(|owner| self.removed(owner)));
        self.scanned = Some(Instant::now());
    }

    /// Entries in the kernel, and room for them.
    pub(crate) fn usage(&self) -> (usize, usize) {
        let mut entries = 0;
        self.counted.each(|_, _| entries += 1);
        (entries, self.counted.capacity())
    }
}
