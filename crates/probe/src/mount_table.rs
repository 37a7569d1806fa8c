//! The mounts that this process sees.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::change::MountName;
use crate::layout::kernel_device;

/// A line of `mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MountLine {
    device: u32,
    /// The folder of the file system that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    /// The type of file system.
    pub(crate) kind: String,
    source: PathBuf,
    /// The file system's options, with commas between them.
    options: String,
}

impl MountLine {
    pub(crate) fn has_option(&self, name: &str) -> bool {
        self.options.split(',').any(|option| option == name)
    }
}

/// The lines of `/proc/self/mountinfo`. Reading them asks no file system anything.
pub(crate) struct MountTable(pub(crate) Vec<MountLine>);

impl MountTable {
    pub(crate) fn read() -> Self {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self(table.split(|&byte| byte == b'\n').filter_map(parse_line).collect())
    }

    /// Where the most of a device is mounted.
    pub(crate) fn name_of_device(&self, device: u32) -> Option<MountName> {
        let lines = self.0.iter().filter(|line| line.device == device);
        let line = lines.min_by_key(|line| line.root.as_os_str().len())?;
        Some(MountName {
            point: line.point.to_string_lossy().into(),
            kind: line.kind.clone(),
            source: line.source.to_string_lossy().into(),
        })
    }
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
        source: unescape(fields.get(dash + 2)?),
        options: text(dash + 3)?,
    })
}

/// Undoes the kernel's `\040` for a space, and the like.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let digits = piece.get(..3).and_then(|digits| str::from_utf8(digits).ok());
        let (byte, rest) = match digits.and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
            Some(byte) => (byte, &piece[3..]),
            None => (b'\\', piece),
        };
        path.push(byte);
        path.extend(rest);
    }
    OsString::from_vec(path).into()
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
