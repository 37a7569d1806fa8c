//! Opening a file to edit it, and replacing it in one step.
//!
//! The new contents go to a new inode, so a running program keeps the pages it has mapped.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use tempfile::{Builder, TempPath};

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
pub(crate) struct Stamp(FileId, u64, i64, i64);

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self(FileId::of(metadata), metadata.len(), metadata.mtime(), metadata.mtime_nsec())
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
        let draft = Draft::beside(path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Cause::ReadOnly(error),
            _ => Cause::Io(error),
        })?;
        image.write_to(&draft.file)?;
        let (old, new) = (&self.metadata, draft.file.metadata()?);
        if (old.uid(), old.gid()) != (new.uid(), new.gid()) {
            fchown(&draft.file, Some(old.uid()), Some(old.gid()))
                .map_err(|error| Cause::Attribute("owner".into(), error))?;
        }
        copy_attributes(&self.file, &draft.file)?;
        draft.file.set_permissions(old.permissions())?;
        draft.file.sync_all()?;
        if Stamp::of(&fs::metadata(path)?) != Stamp::of(old) {
            return Err(Cause::Raced);
        }
        Ok(draft.publish(path)?)
    }
}

/// Writes a new file whole or not at all.
pub(crate) fn create(path: &Path, image: &Image, mode: u32) -> io::Result<()> {
    let draft = Draft::beside(path)?;
    image.write_to(&draft.file)?;
    draft.file.set_permissions(Permissions::from_mode(mode))?;
    draft.publish(path)
}

/// A file not yet in its place. Where the file system allows, it has no name until it is whole.
struct Draft {
    file: File,
    name: Option<TempPath>,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CLOEXEC | OFlags::TMPFILE;
        // Giving such a file its name goes through /proc.
        if let Ok(file) = rustix::fs::open(folder_of(path), flags, Mode::RUSR | Mode::WUSR)
            && Path::new("/proc/self/fd").exists()
        {
            return Ok(Self { file: file.into(), name: None });
        }
        let (file, name) = names().tempfile_in(folder_of(path))?.into_parts();
        Ok(Self { file, name: Some(name) })
    }

    fn publish(self, path: &Path) -> io::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |to: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, to, AtFlags::SYMLINK_FOLLOW)?);
        let name = match self.name {
            Some(name) => name,
            None => names().make_in(folder_of(path), link)?.into_temp_path(),
        };
        // A file that is open for writing cannot be executed.
        drop(self.file);
        name.persist(path).map_err(|failure| failure.error)
    }
}

fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".regatta-bind-");
    builder
}

/// The folder that holds `path`.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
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
    let (wanted, present) = (attributes(from)?, attributes(to)?);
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
