//! Making the links among a task's outputs outlive its directory.

use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::{fs, io, iter};

use crate::files;

/// Makes sure that `output`, which lies in the task's `directory`, still holds the same once it has
/// been moved. If it is a link, it gives way to what that points at.
pub(super) fn settle(output: &Path, directory: &Path) -> io::Result<()> {
    let kind = output.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        let target = fs::canonicalize(output)?;
        fs::remove_file(output)?;
        return files::copy(&target, output);
    }
    if kind.is_dir() {
        for name in files::files_below(output)? {
            settle_within(output, &name, directory)?;
        }
    }
    Ok(())
}

/// Mends the entry `name` of an output `folder`, if it is a link that the move would break.
fn settle_within(folder: &Path, name: &Path, directory: &Path) -> io::Result<()> {
    let link = folder.join(name);
    let Ok(written) = fs::read_link(&link) else { return Ok(()) };
    let is_passing = |path: &Path| path.starts_with(directory) || is_regattas_own(path);
    let would_break =
        if written.is_absolute() { is_passing(&written) } else { leaves_folder(name, &written) };
    if !would_break {
        return Ok(());
    }
    // A link that leads nowhere from here may be meant for the folder's final place.
    let Ok(target) = fs::canonicalize(&link) else { return Ok(()) };
    let new_target = match target.strip_prefix(folder) {
        Ok(inside) => Some(to_top_from(name).join(inside)),
        Err(_) if folder.starts_with(&target) => {
            return Err(io::Error::other(format!("its link {name:?} leads to a folder above it")));
        }
        Err(_) if is_passing(&target) => None,
        Err(_) => Some(target.clone()),
    };
    fs::remove_file(&link)?;
    match new_target {
        Some(new_target) => symlink(new_target, &link),
        None => files::copy(&target, &link),
    }
}

/// Whether `path` lies among the files that regatta keeps only for a while.
fn is_regattas_own(path: &Path) -> bool {
    path.ancestors().any(files::is_by_product)
}

/// The relative path from the entry `name` of a folder up to that folder.
fn to_top_from(name: &Path) -> PathBuf {
    iter::once(".").chain(name.components().skip(1).map(|_| "..")).collect()
}

/// Whether the link `name` of a folder, with this relative `target`, leads out of that folder.
fn leaves_folder(name: &Path, target: &Path) -> bool {
    let depth = name.components().count() - 1;
    let step = |depth: usize, step| match step {
        Component::ParentDir => depth.checked_sub(1),
        Component::CurDir => Some(depth),
        _ => Some(depth + 1),
    };
    target.components().try_fold(depth, step).is_none()
}
