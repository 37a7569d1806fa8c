//! Mount tables, and the kernel's copy of them, by which a call that names an absolute path and
//! leaves no open file is charged to a mount.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use libbpf_rs::Object;

use crate::Error;
use crate::layout::{PrefixKey, TEXT_BYTES, kernel_device};
use crate::table::Table;

/// File systems that show the kernel's state; `holds_data` in `bpf/count.h` has the same list.
const NO_DATA: [&str; 11] = [
    "proc",
    "sysfs",
    "cgroup",
    "cgroup2",
    "devpts",
    "debugfs",
    "tracefs",
    "securityfs",
    "selinuxfs",
    "bpf",
    "nsfs",
];
const REFRESH: Duration = Duration::from_secs(2);
/// A mount point's name outlives every kernel entry that could still refer to it.
const NAME_LIFE: Duration = Duration::from_secs(3600);
/// The namespace under which our own mounts stand in for those not yet read.
const STAND_IN: u32 = 0;

/// A line of `mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MountLine {
    pub(crate) device: u32,
    /// The folder of the file system that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) kind: String,
    pub(crate) options: String,
}

pub(crate) fn mounts_of(process: &str) -> Vec<MountLine> {
    let table = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    table.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MountLine> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let text = |index: usize| Some(String::from_utf8_lossy(fields.get(index)?).into_owned());
    let dash = 6 + fields.iter().skip(6).position(|field| field == b"-")?;
    let numbers = text(2)?;
    let (major, minor) = numbers.split_once(':')?;
    Some(MountLine {
        device: kernel_device(major.parse().ok()?, minor.parse().ok()?),
        root: unescape(fields[3]),
        point: unescape(fields[4]),
        kind: text(dash + 1)?,
        options: text(dash + 3)?,
    })
}

/// Undoes the kernel's `\040` for a space, and the like.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let code =
            piece.get(..3).and_then(|code| u8::from_str_radix(str::from_utf8(code).ok()?, 8).ok());
        path.push(code.unwrap_or(b'\\'));
        path.extend(&piece[if code.is_some() { 3 } else { 0 }..]);
    }
    OsString::from_vec(path).into()
}

pub(crate) fn namespace_of(process: &str, kind: &str) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{process}/ns/{kind}")).ok()?.ino() as u32)
}

/// A mount point and its type of file system.
pub(crate) type MountName = (String, String);

/// A mount namespace whose table the kernel has.
struct View {
    /// The process through which it is read.
    process: String,
    lines: Vec<MountLine>,
}

pub(crate) struct Prefixes {
    prefixes: Table<PrefixKey, u64>,
    asked: Table<u32, u32>,
    views: HashMap<u32, View>,
    names: HashMap<u64, (MountName, Instant)>,
    refreshed: Instant,
}

impl Prefixes {
    pub(crate) fn new(object: &Object) -> Result<Self, Error> {
        let mut this = Self {
            prefixes: Table::of(object, "prefixes")?,
            asked: Table::of(object, "namespaces")?,
            views: HashMap::new(),
            names: HashMap::new(),
            refreshed: Instant::now(),
        };
        for namespace in [Some(STAND_IN), namespace_of("self", "mnt")].into_iter().flatten() {
            this.learn(namespace, "self".into());
        }
        Ok(this)
    }

    /// Brings the kernel's copy of a namespace up to date. If the process has left, the copy goes,
    /// and the kernel asks again for the next process that needs it.
    pub(crate) fn learn(&mut self, namespace: u32, process: String) {
        let moved = namespace != STAND_IN
            && namespace_of(&process, "mnt").is_some_and(|now| now != namespace);
        let lines = if moved { Vec::new() } else { mounts_of(&process) };
        let old = self.views.remove(&namespace).map(|view| view.lines).unwrap_or_default();
        let changed = lines != old;
        for line in &lines {
            let id = self.intern(line);
            if let Some(key) = key_of(namespace, line).filter(|_| changed) {
                self.prefixes.set(&key, &id);
            }
        }
        if changed {
            let points: HashSet<_> = lines.iter().map(|line| &line.point).collect();
            let gone = old.iter().filter(|line| !points.contains(&line.point));
            gone.filter_map(|line| key_of(namespace, line))
                .for_each(|key| self.prefixes.remove(&key));
        }
        if lines.is_empty() {
            self.asked.remove(&namespace);
        } else {
            self.views.insert(namespace, View { process, lines });
        }
    }

    pub(crate) fn refresh(&mut self) {
        if self.refreshed.elapsed() < REFRESH {
            return;
        }
        let views: Vec<_> =
            self.views.iter().map(|(&id, view)| (id, view.process.clone())).collect();
        for (namespace, process) in views {
            self.learn(namespace, process);
        }
        self.names.retain(|_, (_, seen)| seen.elapsed() < NAME_LIFE);
        self.refreshed = Instant::now();
    }

    fn intern(&mut self, line: &MountLine) -> u64 {
        if NO_DATA.contains(&line.kind.as_str()) {
            return 0;
        }
        let mut hasher = DefaultHasher::new();
        (&line.point, &line.kind).hash(&mut hasher);
        let id = hasher.finish() >> 2 | 1;
        self.names.entry(id).or_insert_with(|| (name_of(line), Instant::now())).1 = Instant::now();
        id
    }

    pub(crate) fn name(&self, id: u64) -> Option<MountName> {
        Some(self.names.get(&id)?.0.clone())
    }

    /// Where we ourselves see a device mounted.
    pub(crate) fn name_of_device(&self, device: u32) -> Option<MountName> {
        let lines = self.views.get(&STAND_IN)?.lines.iter().filter(|line| line.device == device);
        lines.min_by_key(|line| line.root.as_os_str().len()).map(name_of)
    }

    /// Entries in the kernel, and room for them.
    pub(crate) fn usage(&self) -> (usize, usize) {
        (self.views.values().map(|view| view.lines.len()).sum(), self.prefixes.capacity())
    }
}

fn name_of(line: &MountLine) -> MountName {
    (line.point.to_string_lossy().into(), line.kind.clone())
}

fn key_of(namespace: u32, line: &MountLine) -> Option<PrefixKey> {
    let mut point = line.point.as_os_str().as_bytes().to_vec();
    if point != b"/" {
        point.push(b'/');
    }
    let mut key =
        PrefixKey { bits: 8 * (4 + point.len() as u32), namespace, ..PrefixKey::zeroed() };
    key.text[..TEXT_BYTES].get_mut(..point.len())?.copy_from_slice(&point);
    Some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_device_escaped_point_and_type() {
        let line = parse_line(
            br"61 2 8:17 /a /mnt/my\040disk\134x rw shared:1 master:2 - ext4 /dev/sdb1 rw,x",
        )
        .unwrap();
        assert_eq!(line.point, PathBuf::from(r"/mnt/my disk\x"));
        assert_eq!((line.device, &*line.kind, &*line.options), (8 << 20 | 17, "ext4", "rw,x"));
    }

    #[test]
    fn no_part_of_a_line_is_mistaken_for_a_whole_one() {
        let line = br"61 2 8:17 / /m\04 rw - ext4 /dev/sdb1 r";
        assert!((0..line.len() - 1).all(|length| parse_line(&line[..length]).is_none()));
    }
}
