//! Which file each address of a process's code comes from.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crate::binary::{Binary, bracketed};
use regatta_host::open_regular;

/// Tells a mapped file from every other on this host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// The major and minor numbers, as `/proc/PID/maps` spells them.
    device: String,
    inode: u64,
}

/// An executable part of a process's memory.
#[derive(Clone, Debug)]
pub struct Mapping {
    addresses: Range<u64>,
    /// Where in the file it begins.
    offset: u64,
    /// The mapped file.
    pub file: FileId,
    /// That file's path as the process sees it. It is empty for code made at run time.
    pub path: PathBuf,
}

impl Mapping {
    /// Reads a line of `/proc/PID/maps`, if it is of executable memory.
    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        if !fields.next()?.contains('x') {
            return None;
        }
        let mut mapping = Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(fields.next()?)?,
            file: FileId { device: fields.next()?.into(), inode: fields.next()?.parse().ok()? },
            path: fields.next().unwrap_or_default().trim_start().into(),
        };
        // Memory without a file is told apart by its name, such as `[vdso]`.
        if mapping.file.inode == 0 {
            mapping.file.device = mapping.path.to_string_lossy().into();
        }
        Some(mapping)
    }

    /// The offset in the file of an address in this mapping.
    pub fn offset_of(&self, address: u64) -> u64 {
        address - self.addresses.start + self.offset
    }

    /// What stands for a function in this mapping that has no name.
    pub fn placeholder(&self) -> String {
        if self.path.as_os_str().is_empty() {
            return "[generated code]".into();
        }
        bracketed(&self.path)
    }

    /// Opens the file that process `pid` has mapped: never another that has since taken its path.
    pub fn open(&self, pid: u32) -> Option<Binary> {
        let Range { start, end } = self.addresses;
        if self.path.as_os_str() == "[vdso]" {
            return Binary::from_file(self.copy_from(pid).ok()?, &self.path).ok();
        }
        let path = self.path.display();
        let is_same =
            |file: &File| file.metadata().is_ok_and(|found| found.ino() == self.file.inode);
        // The first needs privilege. The last finds a program that was rebuilt while it ran.
        let other_ways =
            [format!("/proc/{pid}/root{path}"), path.to_string(), format!("/proc/{pid}/exe")];
        let file = open_regular(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
            .ok()
            .or_else(|| other_ways.iter().filter_map(|way| open_regular(way).ok()).find(is_same))?;
        Binary::from_file(file, &self.path).ok()
    }

    /// The kernel's own library has no file, so it is copied from the process.
    fn copy_from(&self, pid: u32) -> io::Result<File> {
        let Range { start, end } = self.addresses;
        let mut image = vec![0; (end - start) as usize];
        File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut image, start)?;
        let copy = File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC)?);
        copy.write_all_at(&image, 0)?;
        Ok(copy)
    }

    /// The file's name without its folder.
    pub(crate) fn file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// The executable parts of a process, in the order of their addresses.
#[derive(Clone, Debug, Default)]
pub struct Mappings(Vec<Mapping>);

impl Mappings {
    /// Reads those of a living process. This can block while the process is stuck in a page fault.
    pub fn of(pid: u32) -> io::Result<Self> {
        let text = fs::read(format!("/proc/{pid}/maps"))?;
        Ok(Self(String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse).collect()))
    }

    /// Whether there are none, as in a process that has exited.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter()
    }

    /// The mapping that holds an address.
    pub fn containing(&self, address: u64) -> Option<&Mapping> {
        let index = self.0.partition_point(|mapping| mapping.addresses.end <= address);
        self.0.get(index).filter(|mapping| mapping.addresses.contains(&address))
    }
}
