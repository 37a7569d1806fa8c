//! An attempt's directory: linking its inputs in, and finding its outputs there afterwards.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::links;
use crate::files::{self, with_parents};
use crate::site::Attempt;

/// Why an app that exited with status 0 has failed all the same. As text, it follows the app's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum OutputError {
    #[error("exited with status 0, but did not make its output `{0}`")]
    Missing(String),
    #[error("left an unusable output `{name}`: {cause}")]
    Unusable { name: String, cause: io::Error },
}

/// Links the attempt's inputs into `directory`, and makes the folders of its outputs.
pub(super) fn prepare(attempt: &Attempt, directory: &Path) -> io::Result<()> {
    // The outputs' folders come first, so that none of them can be a link into an input.
    for (parent, _) in attempt.outputs.iter().filter_map(|path| path.rsplit_once('/')) {
        fs::create_dir_all(directory.join(parent))?;
    }
    let is_output =
        |path: &Path| attempt.outputs.iter().any(|output| directory.join(output) == path);
    for input in &attempt.inputs {
        let link = directory.join(&input.path);
        match with_parents(&link, |link| symlink(&input.source, link)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                link_entries(&input.source, &link, &is_output)?;
            }
            other => other?,
        }
    }
    Ok(())
}

/// Shows an input folder entry by entry, for when outputs or other inputs lie within it too.
fn link_entries(
    source: &Path,
    existing: &Path,
    is_output: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    if !source.is_dir() || existing.is_symlink() {
        return Ok(());
    }
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let link = existing.join(entry.file_name());
        match link.symlink_metadata() {
            _ if is_output(&link) => {}
            Ok(_) => link_entries(&entry.path(), &link, is_output)?,
            Err(_) => symlink(entry.path(), link)?,
        }
    }
    Ok(())
}

/// Checks that the outputs are there, and gives those that the attempt's scans match.
pub(super) fn collect(attempt: &Attempt, directory: &Path) -> Result<Vec<String>, OutputError> {
    let mut found = Vec::new();
    for glob in &attempt.scans {
        match files::list(directory, glob) {
            Ok(names) => found.extend(names),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => {
                return Err(OutputError::Unusable { name: glob.name_of(&glob.pattern), cause });
            }
        }
    }
    if !found.is_empty() {
        let inputs = attempt.inputs.iter().map(|input| &input.path);
        let known: FxHashSet<&String> = inputs.chain(&attempt.outputs).collect();
        found.retain(|path| !known.contains(path));
        found.sort_unstable();
        found.dedup();
    }
    for name in attempt.outputs.iter().chain(&found) {
        links::settle(&directory.join(name), directory).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => OutputError::Missing(name.clone()),
            _ => OutputError::Unusable { name: name.clone(), cause },
        })?;
    }
    Ok(found)
}
