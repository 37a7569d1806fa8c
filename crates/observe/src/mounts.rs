//! The node's mounts, which the recorder tells apart by the beginning of a path.

use std::collections::BTreeMap;
use std::sync::Arc;

/// A mounted file system.
#[derive(Debug, PartialEq)]
pub(crate) struct MountPoint {
    pub(crate) path: Vec<u8>,
    /// The type of file system.
    pub(crate) kind: String,
}

/// The mounts that can hold data, each numbered by its position. The root comes first.
#[derive(Clone)]
pub(crate) struct Mounts(Arc<[MountPoint]>);

impl Mounts {
    /// The most that a rank's counters tell apart. The rest count under the mounts above them.
    const MOST: usize = 1024;

    pub(crate) fn read() -> Self {
        Self::parse(&std::fs::read("/proc/self/mounts").unwrap_or_default())
    }

    fn parse(table: &[u8]) -> Self {
        // A later mount hides an earlier one at the same point.
        let mut kinds = BTreeMap::from([(b"/".to_vec(), String::new())]);
        for line in table.split(|&byte| byte == b'\n') {
            if let [_, point, kind, ..] = Vec::from_iter(line.split(|&byte| byte == b' '))[..]
                && !point.starts_with(b"/proc/")
                && !point.starts_with(b"/sys/")
            {
                kinds.insert(unescape(point), String::from_utf8_lossy(kind).into());
            }
        }
        let mut mounts =
            Vec::from_iter(kinds.into_iter().map(|(path, kind)| MountPoint { path, kind }));
        mounts.sort_by_key(|mount| mount.path.len());
        mounts.truncate(Self::MOST);
        Self(mounts.into())
    }

    pub(crate) fn all(&self) -> &[MountPoint] {
        &self.0
    }
}

/// The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_mount_at_a_point_is_taken_and_its_name_unescaped() {
        let table =
            b"a /my\\040data autofs rw 0 0\nb /my\\040data nfs4 rw 0 0\nc /sys/fs cgroup2 rw 0 0\n";
        let mounts = Mounts::parse(table);
        assert_eq!(mounts.all()[0].path, b"/");
        assert_eq!(
            mounts.all()[1..],
            [MountPoint { path: "/my data".into(), kind: "nfs4".into() }]
        );
    }
}
