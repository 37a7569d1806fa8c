//! Files that appear whole or not at all: each is written beside its place, and then renamed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempPath};

/// The mode of a file that anyone may read, as far as the umask allows.
pub const ORDINARY: u32 = 0o666;
/// The mode of a file that only its owner may read.
pub const PRIVATE: u32 = 0o600;

/// How the name of a draft begins.
const DRAFT_PREFIX: &str = ".regatta-draft-";

/// Replaces the file that a user named with `content`. See [`fill`].
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    fill(path, |mut file| file.write_all(content.as_ref()))
}

/// Replaces the file that a user named with what `write_content` writes. A path that is no regular
/// file, such as a pipe or a link, is written in place. An error names the path.
pub fn fill(path: &Path, write_content: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let replace = || {
        if path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
            return write_content(&File::create(path)?);
        }
        let draft = Draft::new(path, ORDINARY)?;
        write_content(draft.file())?;
        draft.publish()
    };
    replace().map_err(|cause| {
        io::Error::new(cause.kind(), format!("cannot write {}: {cause}", path.display()))
    })
}

/// Gives a finished file or folder its final name in one step, replacing a file of that name.
pub fn move_into_place(finished: &Path, place: &Path) -> io::Result<()> {
    fs::rename(finished, place)
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file that is not yet in its place. If it is dropped before it is published, nothing remains.
pub struct Draft {
    file: File,
    /// Its temporary name. Where the file system allows, it has none until it is whole, so that not
    /// even SIGKILL leaves a part of it behind.
    name: Option<TempPath>,
    place: PathBuf,
}

impl Draft {
    /// Starts a file that will replace `place`, with the permissions `mode` less the umask.
    pub fn new(place: &Path, mode: u32) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::TMPFILE;
        // Giving such a file its name goes through /proc.
        if let Ok(file) = rustix::fs::open(folder_of(place), flags, Mode::from_raw_mode(mode))
            && Path::new("/proc/self/fd").exists()
        {
            return Ok(Self { file: file.into(), name: None, place: place.into() });
        }
        Self::named(place, mode)
    }

    /// As [`Draft::new`], for a writer that needs [`Draft::path`] to open the file by.
    pub fn named(place: &Path, mode: u32) -> io::Result<Self> {
        let named = draft_names()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(place))?;
        let (file, name) = named.into_parts();
        Ok(Self { file, name: Some(name), place: place.into() })
    }

    /// The open file, to write the content to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// A path by which this process can open the draft.
    pub fn path(&self) -> PathBuf {
        match &self.name {
            Some(name) => name.to_path_buf(),
            None => format!("/proc/self/fd/{}", self.file.as_raw_fd()).into(),
        }
    }

    /// Closes the file and puts it in its place.
    pub fn publish(mut self) -> io::Result<()> {
        let name = self.take_name()?;
        // A file that is open for writing cannot be executed.
        drop(self.file);
        keep_as(name, &self.place)
    }

    /// Puts the file in its place and keeps it open, as a log needs that grows afterwards.
    pub fn publish_open(mut self) -> io::Result<File> {
        let name = self.take_name()?;
        keep_as(name, &self.place)?;
        Ok(self.file)
    }

    /// Returns the draft's temporary name, after making one if it had none.
    fn take_name(&mut self) -> io::Result<TempPath> {
        if let Some(name) = self.name.take() {
            return Ok(name);
        }
        let nameless = self.path();
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, &nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        Ok(draft_names().make_in(folder_of(&self.place), link)?.into_temp_path())
    }
}

fn keep_as(mut draft: TempPath, place: &Path) -> io::Result<()> {
    move_into_place(&draft, place)?;
    draft.disable_cleanup(true);
    Ok(())
}

fn draft_names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(DRAFT_PREFIX);
    builder
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(folder: &Path) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table.csv");
        write(&path, "old").unwrap();
        let failed = fill(&path, |mut file| {
            file.write_all(b"half")?;
            Err(io::Error::other("the disk is full"))
        });
        let message = failed.unwrap_err().to_string();
        assert_eq!(message, format!("cannot write {}: the disk is full", path.display()));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(entries(folder.path()), 1);
    }

    #[test]
    fn a_draft_appears_only_when_it_is_published() {
        for start in [Draft::new, Draft::named] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("log");
            let draft = start(&path, PRIVATE).unwrap();
            draft.file().write_all(b"one").unwrap();
            assert_eq!(fs::read_to_string(draft.path()).unwrap(), "one");
            assert!(!path.exists());
            draft.publish_open().unwrap().write_all(b" two").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "one two");
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, PRIVATE);
            assert_eq!(entries(folder.path()), 1);
        }
    }
}
