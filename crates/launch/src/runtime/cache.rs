//! Keeps preloaded files in the user's lasting cache on this node, where they are named by content.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use regatta_node::FileCache;

use crate::message::FilePiece;
use crate::spec::JobSpec;

/// The folder for temporary files in which an agent's folder is.
pub(super) fn temporary_folder(agent_folder: &Path) -> &Path {
    agent_folder.parent().unwrap_or(agent_folder)
}

/// Where the cache of the agent with this folder is.
pub(super) fn folder(agent_folder: &Path) -> PathBuf {
    FileCache::user_folder(temporary_folder(agent_folder))
}

/// Takes a piece of a file, and says whether the cache now has all of it. Until then, the file lies
/// in the agent's folder.
pub(super) fn add_piece(agent_folder: &Path, piece: &FilePiece) -> io::Result<bool> {
    let mut cache = FileCache::of_user(temporary_folder(agent_folder))?;
    let name = piece.digest.file_name();
    if cache.holds(&name) {
        return Ok(true);
    } else if piece.bytes.is_empty() && piece.size > 0 {
        return Ok(false);
    }
    let partial = agent_folder.join(&name);
    let file =
        File::options().read(true).write(true).create(true).truncate(false).open(&partial)?;
    file.write_all_at(&piece.bytes, piece.offset)?;
    if piece.offset + (piece.bytes.len() as u64) < piece.size {
        return Ok(false);
    } else if blake3::Hasher::new().update_reader(&file)?.finalize() != piece.digest.0 {
        return Err(io::Error::other("a file arrived damaged"));
    }
    file.set_permissions(Permissions::from_mode(0o500))?;
    cache.pin(&name);
    cache.insert(&name, &partial, piece.size)?;
    Ok(true)
}

/// Gives a job's cached files their names in `target`. The links are hard ones, because the loader
/// would follow a symbolic one to find a program's `$ORIGIN`.
pub(super) fn lay_out(agent_folder: &Path, spec: &JobSpec, target: &Path) -> io::Result<()> {
    for file in &spec.preloaded {
        let path = target.join(&file.name);
        fs::create_dir_all(path.parent().unwrap_or(target))?;
        fs::hard_link(folder(agent_folder).join(file.digest.file_name()), path)?;
    }
    for (name, original) in &spec.preloaded_links {
        symlink(original, target.join(name))?;
    }
    // What a program wrote beside its copy, or in the folder above, would be lost with the copy.
    for program in spec.preloaded.iter().filter(|file| file.program_of.is_some()) {
        for folder in target.join(&program.name).ancestors().skip(1).take(2) {
            fs::set_permissions(folder, Permissions::from_mode(0o500))?;
        }
    }
    Ok(())
}

/// Why the copies of a job's programs cannot run on this node, if it has any and they cannot.
pub(super) fn why_no_programs(agent_folder: &Path, spec: &JobSpec) -> Option<String> {
    let has_programs = spec.preloaded.iter().any(|file| file.program_of.is_some());
    let is_refused = has_programs && !regatta_host::allows_execution(agent_folder).unwrap_or(true);
    let folder = temporary_folder(agent_folder).display();
    is_refused.then(|| {
        format!(
            "{folder} is mounted noexec, so the original program runs; set TMPDIR to another folder"
        )
    })
}
