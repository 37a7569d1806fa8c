//! Files that the user names are written whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

/// Replaces `path` with what `fill` writes. What is no regular file, such as a pipe, is written in place.
pub(crate) fn fill(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> anyhow::Result<()> {
    let write = || {
        if path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
            return fill(&File::create(path)?);
        }
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(path))?;
        fill(draft.as_file())?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
    fill(path, |mut file| file.write_all(content.as_ref()))
}
