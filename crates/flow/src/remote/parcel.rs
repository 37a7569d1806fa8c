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

#[derive(Serialize, Deserialize)]
pub(super) enum Piece {
    Directory(OsString),
    /// With its permissions. Its `Bytes` follow.
    File(OsString, u32),
    Bytes(Vec<u8>),
    /// With its target.
    Link(OsString, OsString),
}

/// The hash of all the bytes that were sent, or why not all could be.
pub(super) type Seal = Result<[u8; 32], String>;

/// Files that have arrived whole.
pub(super) struct Parcel {
    pub(super) directory: PathBuf,
    pub(super) bytes: u64,
    pub(super) took: Duration,
}

/// Cuts up files and directories, each given with the relative path that it is to have.
pub(super) fn pack(
    files: &[(PathBuf, PathBuf)],
    send: &mut dyn FnMut(Piece) -> io::Result<()>,
) -> Seal {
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
        pack_one().map_err(|cause| format!("{}: {cause}", source.display()))?;
    }
    Ok(hasher.finalize().into())
}

/// Puts one parcel's pieces together. Dropped before its seal, it leaves nothing.
pub(super) struct Unpacker {
    directory: Option<tempfile::TempDir>,
    file: Option<File>,
    /// Made last, so that nothing is written through one.
    links: Vec<(PathBuf, OsString)>,
    hasher: blake3::Hasher,
    began: Instant,
    failure: Option<io::Error>,
}

impl Unpacker {
    pub(super) fn new(root: &Path) -> Self {
        let (directory, failure) = match tempfile::TempDir::with_prefix_in("parcel-", root) {
            Ok(directory) => (Some(directory), None),
            Err(cause) => (None, Some(cause)),
        };
        let (hasher, began) = (blake3::Hasher::new(), Instant::now());
        Self { directory, file: None, links: Vec::new(), hasher, began, failure }
    }

    pub(super) fn add(&mut self, piece: Piece) {
        if self.failure.is_none() {
            self.failure = self.write(piece).err();
        }
    }

    fn within(&self, name: OsString) -> io::Result<PathBuf> {
        let name = PathBuf::from(name);
        let is_plain = name.components().all(|step| matches!(step, Component::Normal(_)));
        let directory = self.directory.as_ref().filter(|_| is_plain);
        let outside = || io::Error::other(format!("{} is not a plain path", name.display()));
        Ok(directory.ok_or_else(outside)?.path().join(&name))
    }

    fn write(&mut self, piece: Piece) -> io::Result<()> {
        match piece {
            Piece::Directory(name) => fs::create_dir_all(self.within(name)?)?,
            Piece::File(name, mode) => {
                let mut options = File::options();
                options.write(true).create(true).truncate(true).mode(mode & 0o777 | 0o600);
                self.file = Some(with_parents(&self.within(name)?, |path| options.open(path))?);
            }
            Piece::Bytes(bytes) => {
                self.hasher.update(&bytes);
                self.file.as_ref().ok_or(io::ErrorKind::InvalidData)?.write_all(&bytes)?;
            }
            Piece::Link(name, target) => {
                let path = self.within(name)?;
                path.parent().map(fs::create_dir_all).transpose()?;
                self.links.push((path, target));
            }
        }
        Ok(())
    }

    pub(super) fn finish(self, seal: Seal) -> Result<Parcel, String> {
        let hash = seal?;
        let (None, Some(directory)) = (&self.failure, self.directory) else {
            return Err(self.failure.map(|cause| cause.to_string()).unwrap_or_default());
        };
        if self.hasher.finalize() != hash {
            return Err("what arrived is not what was sent".into());
        }
        for (path, target) in &self.links {
            symlink(target, path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        }
        let (bytes, took) = (self.hasher.count(), self.began.elapsed());
        Ok(Parcel { directory: directory.keep(), bytes, took })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carry(root: &Path, alter: impl Fn(Piece) -> Piece) -> Result<Parcel, String> {
        let mut unpacker = Unpacker::new(root);
        let seal = pack(&[(root.join("tree"), "a/b".into())], &mut |piece| {
            unpacker.add(alter(piece));
            Ok(())
        });
        unpacker.finish(seal)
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
        assert_eq!(damaged.err().unwrap(), "what arrived is not what was sent");
        assert_eq!(astray.err().unwrap(), "../astray is not a plain path");
        assert_eq!(fs::read_dir(root).unwrap().count(), 1);
        let parcel = carry(root, |piece| piece).unwrap();
        assert_eq!(fs::read(parcel.directory.join("a/b/link")).unwrap(), large);
        assert!(parcel.directory.join("a/b/empty").is_dir() && parcel.bytes == 600_000);
    }
}
