//! Files as a series of small pieces, so that one of any size travels in bounded memory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::files::with_parents;

/// Small enough that other messages do not wait long behind one.
const PIECE_BYTES: u64 = 256 << 10;

/// A part of a transfer. Paths in it are relative to the directory in which the files arrive.
#[derive(Serialize, Deserialize)]
pub(super) enum Piece {
    Directory(OsString),
    /// Begins a file, with its permissions. Its `Bytes` follow.
    File(OsString, u32),
    Bytes(Vec<u8>),
    /// A symbolic link, and its target.
    Link(OsString, OsString),
}

/// The hash of all the bytes that were sent, or why not all could be.
pub(super) type Checksum = Result<[u8; 32], TransferError>;

/// How a transfer ended.
pub(super) type Transfer = Result<ReceivedFiles, TransferError>;

/// Why files did not arrive. It travels from the sender, so it holds the system's words as text.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(super) enum TransferError {
    #[error("{path}: {cause}")]
    File { path: String, cause: String },
    #[error("{0} is not a plain path")]
    NotPlain(String),
    #[error("what arrived is not what was sent")]
    Damaged,
    #[error("it was withdrawn")]
    Withdrawn,
    #[error("`{0}` did not arrive")]
    Absent(String),
}

impl TransferError {
    pub(super) fn at(path: &Path, cause: &io::Error) -> Self {
        Self::File { path: path.display().to_string(), cause: cause.to_string() }
    }
}

/// Files that have arrived whole.
pub(super) struct ReceivedFiles {
    /// A new directory that holds them.
    pub(super) directory: PathBuf,
    pub(super) bytes: u64,
    /// How long they were on their way.
    pub(super) took: Duration,
}

/// Cuts up files and directories, each given with the relative path that it is to have.
pub(super) fn pack(
    files: &[(PathBuf, PathBuf)],
    send: &mut dyn FnMut(Piece) -> io::Result<()>,
) -> Checksum {
    let mut hasher = blake3::Hasher::new();
    let mut pending = files.to_vec();
    while let Some((source, name)) = pending.pop() {
        let mut pack_one = || {
            let metadata = fs::metadata(&source)?;
            if metadata.is_dir() {
                send(Piece::Directory(name.clone().into()))?;
                return fs::read_dir(&source)?.try_for_each(|entry| {
                    let entry = entry?;
                    let inner = name.join(entry.file_name());
                    if entry.file_type()?.is_symlink() {
                        return send(Piece::Link(
                            inner.into(),
                            fs::read_link(entry.path())?.into(),
                        ));
                    }
                    pending.push((entry.path(), inner));
                    Ok(())
                });
            }
            if !metadata.is_file() && source != Path::new("/dev/null") {
                return Err(io::Error::other("it is neither a file nor a directory"));
            }
            let file = File::open(&source)?;
            send(Piece::File(name.clone().into(), metadata.permissions().mode()))?;
            loop {
                let mut bytes = Vec::with_capacity(metadata.len().min(PIECE_BYTES) as usize);
                if (&file).take(PIECE_BYTES).read_to_end(&mut bytes)? == 0 {
                    return Ok(());
                }
                hasher.update(&bytes);
                send(Piece::Bytes(bytes))?;
            }
        };
        pack_one().map_err(|cause| TransferError::at(&source, &cause))?;
    }
    Ok(hasher.finalize().into())
}

/// Puts one transfer's pieces together. Dropped before its checksum comes, it leaves nothing.
pub(super) struct Unpacker {
    /// Where the files go, or the first error.
    directory: Result<tempfile::TempDir, TransferError>,
    /// The file that the next bytes belong to.
    file: Option<(PathBuf, File)>,
    /// Links and their targets. They are made last, so that nothing is written through one.
    links: Vec<(PathBuf, OsString)>,
    hasher: blake3::Hasher,
    began: Instant,
}

impl Unpacker {
    /// The files will arrive in a new directory in `root`.
    pub(super) fn new(root: &Path) -> Self {
        let directory = tempfile::TempDir::with_prefix_in("transfer-", root);
        Self {
            directory: directory.map_err(|cause| TransferError::at(root, &cause)),
            file: None,
            links: Vec::new(),
            hasher: blake3::Hasher::new(),
            began: Instant::now(),
        }
    }

    pub(super) fn add(&mut self, piece: Piece) {
        let Ok(directory) = &self.directory else { return };
        let directory = directory.path().to_owned();
        if let Err(error) = self.write(piece, &directory) {
            self.directory = Err(error);
        }
    }

    fn write(&mut self, piece: Piece, directory: &Path) -> Result<(), TransferError> {
        match piece {
            Piece::Directory(name) => {
                let path = within(directory, name)?;
                fs::create_dir_all(&path).map_err(|cause| TransferError::at(&path, &cause))?;
            }
            Piece::File(name, mode) => {
                let path = within(directory, name)?;
                let mut options = File::options();
                options.write(true).create(true).truncate(true).mode(mode & 0o777 | 0o600);
                let file = with_parents(&path, |path| options.open(path));
                let file = file.map_err(|cause| TransferError::at(&path, &cause))?;
                self.file = Some((path, file));
            }
            Piece::Bytes(bytes) => {
                self.hasher.update(&bytes);
                let (path, file) = self.file.as_mut().ok_or(TransferError::Damaged)?;
                file.write_all(&bytes).map_err(|cause| TransferError::at(path, &cause))?;
            }
            Piece::Link(name, target) => {
                let path = within(directory, name)?;
                let parent = path.parent().unwrap_or(directory);
                fs::create_dir_all(parent).map_err(|cause| TransferError::at(parent, &cause))?;
                self.links.push((path, target));
            }
        }
        Ok(())
    }

    pub(super) fn finish(self, checksum: Checksum) -> Transfer {
        let hash = checksum?;
        let directory = self.directory?;
        if self.hasher.finalize() != hash {
            return Err(TransferError::Damaged);
        }
        for (path, target) in &self.links {
            symlink(target, path).map_err(|cause| TransferError::at(path, &cause))?;
        }
        let bytes = self.hasher.count();
        Ok(ReceivedFiles { directory: directory.keep(), bytes, took: self.began.elapsed() })
    }
}

/// The path of `name` in `directory`, unless it could lead out of that.
fn within(directory: &Path, name: OsString) -> Result<PathBuf, TransferError> {
    let name = PathBuf::from(name);
    if !name.components().all(|step| matches!(step, Component::Normal(_))) {
        return Err(TransferError::NotPlain(name.display().to_string()));
    }
    Ok(directory.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carry(root: &Path, alter: impl Fn(Piece) -> Piece) -> Transfer {
        let mut unpacker = Unpacker::new(root);
        let checksum = pack(&[(root.join("tree"), "a/b".into())], &mut |piece| {
            unpacker.add(alter(piece));
            Ok(())
        });
        unpacker.finish(checksum)
    }

    #[test]
    fn a_tree_arrives_whole_or_not_at_all() {
        let root = tempfile::tempdir().unwrap();
        let (root, large) = (root.path(), Vec::from_iter((0..600_000u32).map(|n| n as u8)));
        fs::create_dir_all(root.join("tree/empty")).unwrap();
        fs::write(root.join("tree/large"), &large).unwrap();
        symlink("large", root.join("tree/link")).unwrap();
        let damaged = carry(root, |piece| match piece {
            Piece::Bytes(bytes) => Piece::Bytes(bytes[1..].into()),
            other => other,
        });
        let astray = carry(root, |piece| match piece {
            Piece::File(_, mode) => Piece::File("../astray".into(), mode),
            other => other,
        });
        assert_eq!(damaged.err().unwrap().to_string(), "what arrived is not what was sent");
        assert_eq!(astray.err().unwrap().to_string(), "../astray is not a plain path");
        assert_eq!(fs::read_dir(root).unwrap().count(), 1);
        let received = carry(root, |piece| piece).unwrap();
        assert_eq!(fs::read(received.directory.join("a/b/link")).unwrap(), large);
        assert!(received.directory.join("a/b/empty").is_dir() && received.bytes == 600_000);
    }
}
