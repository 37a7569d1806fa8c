//! Looking a file up once. A shared file system is asked about every part of a path each time that
//! the path is used, and `canonicalize` uses it once for each of its parts.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode, OFlags};

/// What a path has led to. It has not been opened, which for a pipe or a device could block or act.
#[derive(Debug)]
pub struct FoundFile {
    handle: File,
    metadata: Metadata,
}

impl FoundFile {
    /// Follows a path, with all its links.
    pub fn at(path: &Path) -> io::Result<Self> {
        let handle = look_up(path)?;
        Ok(Self { metadata: handle.metadata()?, handle })
    }

    /// Its kind, size and times when it was found.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Its absolute path without links.
    pub fn real_path(&self) -> io::Result<PathBuf> {
        fs::read_link(link_to(&self.handle))
    }

    /// Whether it is a regular file that this user may execute.
    pub fn is_runnable(&self) -> bool {
        self.metadata.is_file()
            && rustix::fs::access(link_to(&self.handle), Access::EXEC_OK).is_ok()
    }

    /// Opens it for reading, if it is a regular file.
    pub fn open(&self) -> io::Result<File> {
        if !self.metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        File::open(link_to(&self.handle))
    }
}

/// Opens a file for reading, unless it is a pipe, a device or a folder.
pub fn open_regular(path: impl AsRef<Path>) -> io::Result<File> {
    FoundFile::at(path.as_ref())?.open()
}

/// The absolute path without links of what `path` leads to.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    fs::read_link(link_to(&look_up(path)?))
}

fn look_up(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// A path that leads to a file without asking its file system.
fn link_to(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_file_is_reached_through_links_and_stays_the_one_that_was_found() {
        let top = tempfile::tempdir().unwrap();
        let file = top.path().canonicalize().unwrap().join("real/tool");
        fs::create_dir(top.path().join("real")).unwrap();
        fs::write(&file, "first").unwrap();
        symlink("real", top.path().join("view")).unwrap();
        let spelt = top.path().join("view/../view/tool");
        assert_eq!(real_path(&spelt).unwrap(), file);

        let found = FoundFile::at(&spelt).unwrap();
        assert_eq!(found.real_path().unwrap(), file);
        assert!(!found.is_runnable());
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(found.is_runnable());

        fs::remove_file(&file).unwrap();
        fs::write(&file, "second").unwrap();
        let mut content = String::new();
        found.open().unwrap().read_to_string(&mut content).unwrap();
        assert_eq!(content, "first");
    }

    #[test]
    fn a_pipe_is_refused_without_waiting_for_a_writer() {
        let top = tempfile::tempdir().unwrap();
        let pipe = top.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, Mode::RWXU).unwrap();
        assert_eq!(open_regular(&pipe).unwrap_err().to_string(), "not a regular file");
        assert!(!FoundFile::at(&pipe).unwrap().is_runnable());
    }
}
