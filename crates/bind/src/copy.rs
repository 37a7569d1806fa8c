//! Bound copies, for files that cannot or should not be changed.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::atomic::{self, Opened, folder_of};
use crate::elf::journal::Choices;
use crate::elf::{Elf, Names, edit};
use crate::error::{At, Error, Result};
use crate::files::Disk;
use crate::loader::Environment;
use crate::object::short;
use crate::plan::{Lookups, Options, Subject, original, plan_one};
use crate::system::Loader;

fn write_copy(
    source: &Opened,
    elf: Elf,
    mut names: Names,
    origin: &Path,
    copy: &Path,
) -> Result<()> {
    source.check_unprivileged()?;
    for text in names.search_path.iter_mut().chain(&mut names.needed) {
        *text = Loader::expand_origin(text, origin);
    }
    let image = edit(elf, &names, &Choices::default())?.image;
    Ok(atomic::create(copy, &image, source.metadata.mode() & 0o777 | 0o500)?)
}

/// A program bound for one run.
#[derive(Debug)]
pub struct BoundCopy {
    /// The file to execute, or `None` if binding would save nothing.
    pub path: Option<PathBuf>,
    /// The failed lookups of the program and of its copy.
    pub lookups: Lookups,
    /// Why some lookups remain.
    pub notes: Vec<String>,
}

/// Where a bound copy is written.
#[derive(Clone, Copy, Debug)]
pub enum CopyPlace<'a> {
    /// At this path. It is to be mounted over the original.
    At(&'a Path),
    /// Somewhere under this new folder, among links to the original's neighbours.
    AmongLinks(&'a Path),
}

/// Binds a copy of `program`.
pub fn bound_copy(
    program: &Path,
    place: CopyPlace<'_>,
    environment: &Environment,
) -> Result<BoundCopy, Error> {
    let real = program.canonicalize().at(program)?;
    let opened = Opened::new(&real).at(program)?;
    let subject = Subject::read(&real, &opened).at(program)?;
    let options = Options { environment: environment.clone(), ..Options::default() };
    // Nothing is installed within one run, so any folder that is spent may leave the search path.
    let binding = plan_one(&Disk::default(), &subject, &options, &["/".into()])?;
    let lookups = binding.lookups.unwrap_or(Lookups { before: 0, after: 0 });
    let notes = if lookups.after > 0 { binding.notes } else { Vec::new() };
    // A bound program keeps the libraries it was given.
    if lookups.after >= lookups.before || subject.earlier.is_some() {
        return Ok(BoundCopy { path: None, lookups, notes });
    }
    let copy = match place {
        CopyPlace::At(path) => {
            fs::create_dir_all(folder_of(path)).map(|()| path.into()).at(path)?
        }
        CopyPlace::AmongLinks(scratch) => mirror(&real, scratch).at(scratch)?,
    };
    let (elf, _) = original(&opened).at(program)?;
    write_copy(&opened, elf, binding.names, folder_of(&real), &copy).at(program)?;
    Ok(BoundCopy { path: Some(copy), lookups, notes })
}

/// Returns a place for a copy of `program` whose neighbours are links to the real ones, since
/// programs find their data from `/proc/self/exe`, as in `../share`.
fn mirror(program: &Path, scratch: &Path) -> std::io::Result<PathBuf> {
    let mut levels: Vec<&Path> = program.ancestors().take(3).collect();
    levels.reverse();
    let mut place = scratch.to_owned();
    for pair in levels.windows(2) {
        let own = short(pair[1].as_os_str());
        fs::create_dir_all(&place)?;
        // A folder that can be entered but not listed gives no neighbours.
        for entry in fs::read_dir(pair[0]).into_iter().flatten().flatten() {
            if entry.file_name() != own {
                symlink(entry.path(), place.join(entry.file_name()))?;
            }
        }
        place.push(own);
    }
    Ok(place)
}
