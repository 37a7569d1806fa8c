//! Opening a file to edit it, and replacing it in one step.
//!
//! The new contents go to a new inode, so a running program keeps the pages it has mapped.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

pub(crate) use regatta_host::whole_file::folder_of;
use regatta_host::whole_file::{Draft, PRIVATE};
use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use crate::elf::Image;
use crate::error::{Cause, Result};

/// The kernel's limit on an attribute's value and on a file's list of attributes.
const XATTR_MAX: usize = 65_536;

/// Which file this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }
}

/// Enough about a file to notice that it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    id: FileId,
    length: u64,
    /// When it was modified, in seconds and nanoseconds.
    modified: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self {
            id: FileId::of(metadata),
            length: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

/// An open regular file.
pub(crate) struct Opened {
    file: Arc<File>,
    pub(crate) metadata: Metadata,
}

impl Opened {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        // Looking first keeps devices unopened, and NONBLOCK covers a FIFO that appears in between.
        if !fs::metadata(path)?.is_file() {
            return Err(Cause::NotElf);
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        Ok(Self { metadata: file.metadata()?, file: Arc::new(file) })
    }

    pub(crate) fn image(&self) -> Image {
        Image::of_file(self.file.clone(), self.metadata.len())
    }

    /// Refuses a program that runs with more rights than its caller.
    pub(crate) fn check_unprivileged(&self) -> Result<()> {
        let mode = self.metadata.mode();
        if mode & 0o4000 != 0 {
            Err(Cause::Privileged("setuid"))
        } else if mode & 0o2000 != 0 {
            Err(Cause::Privileged("setgid"))
        } else if rustix::fs::fgetxattr(&self.file, "security.capability", &mut [0; 64]).is_ok() {
            Err(Cause::Privileged("given file capabilities"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_one_link(&self) -> Result<()> {
        match self.metadata.nlink() {
            0 | 1 => Ok(()),
            links => Err(Cause::HardLinks(links)),
        }
    }

    /// Puts `image` at `path`, which names this file, with this file's owner, mode and attributes.
    pub(crate) fn replace(&self, path: &Path, image: &Image) -> Result<()> {
        self.check_one_link()?;
        let draft = Draft::new(path, PRIVATE).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Cause::ReadOnly(error),
            _ => Cause::Io(error),
        })?;
        image.write_to(draft.file())?;
        let old = &self.metadata;
        let new = draft.file().metadata()?;
        if (old.uid(), old.gid()) != (new.uid(), new.gid()) {
            fchown(draft.file(), Some(old.uid()), Some(old.gid()))
                .map_err(|error| Cause::Attribute("owner".into(), error))?;
        }
        copy_attributes(&self.file, draft.file())?;
        draft.file().set_permissions(old.permissions())?;
        draft.file().sync_all()?;
        if Stamp::of(&fs::metadata(path)?) != Stamp::of(old) {
            return Err(Cause::Raced);
        }
        Ok(draft.publish()?)
    }
}

/// Writes a new file whole or not at all.
pub(crate) fn create(path: &Path, image: &Image, mode: u32) -> io::Result<()> {
    let draft = Draft::new(path, PRIVATE)?;
    image.write_to(draft.file())?;
    draft.file().set_permissions(Permissions::from_mode(mode))?;
    draft.publish()
}

fn attributes(file: &File) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let read = |get: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
        let mut buffer = vec![0; XATTR_MAX];
        get(&mut buffer).map(|len| buffer[..len].to_vec())
    };
    let list = match read(&|buffer| rustix::fs::flistxattr(file, buffer)) {
        Err(Errno::NOTSUP) => return Ok(Vec::new()),
        list => list?,
    };
    let names = list.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    // Lustre lists a file's striping and identity as attributes, which belong to the inode.
    let layout: [&[u8]; 4] = [b"lustre.", b"trusted.lov", b"trusted.lma", b"trusted.link"];
    (names.filter(|name| !layout.iter().any(|prefix| name.starts_with(prefix))))
        .map(|name| Ok((name.to_vec(), read(&|buffer| rustix::fs::fgetxattr(file, name, buffer))?)))
        .collect()
}

fn copy_attributes(from: &File, to: &File) -> Result<()> {
    let wanted = attributes(from)?;
    let present = attributes(to)?;
    let failure = |name: &[u8], errno: Errno| {
        Cause::Attribute(format!("attribute {}", OsStr::from_bytes(name).display()), errno.into())
    };
    // A new file inherits its folder's default access list, which the old one may not have had.
    for (name, _) in present.iter().filter(|(name, _)| name == b"system.posix_acl_access") {
        rustix::fs::fremovexattr(to, &name[..]).map_err(|errno| failure(name, errno))?;
    }
    // Access lists come last, since one can take away our right to write the others.
    let (lists, others): (Vec<_>, Vec<_>) =
        wanted.iter().partition(|(name, _)| name.starts_with(b"system."));
    let others = others.into_iter().filter(|attribute| !present.contains(attribute));
    for (name, value) in others.chain(lists) {
        rustix::fs::fsetxattr(to, &name[..], value, XattrFlags::empty())
            .map_err(|errno| failure(name, errno))?;
    }
    Ok(())
}
