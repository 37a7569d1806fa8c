//! Bound copies, for files that cannot or should not be changed.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::atomic::{self, Opened, folder_of};
use crate::elf::journal::Choices;
use crate::elf::{Elf, Names, edit};
use crate::error::{At, Error, Result};
use crate::files::{Disk, Object};
use crate::loader::{Environment, Loader, short};
use crate::plan::{Lookups, Options, Subject, original, plan_one};

/// Writes to `copy` a version of the program or library `source` that loads the given paths in
/// place of the given names, as [`closure`](crate::closure) lists them.
///
/// A program on glibc gets every one of `libraries`, in the order given, so its libraries can be
/// plain copies. Anything else gets those it names itself. `$ORIGIN` keeps its meaning.
pub fn relink(source: &Path, copy: &Path, libraries: &[(OsString, PathBuf)]) -> Result<(), Error> {
    let write = || {
        let opened = Opened::new(source)?;
        let object = Object::read(&opened)?;
        let mut names = object.names.clone();
        for needed in &mut names.needed {
            if let Some((_, path)) = libraries.iter().find(|(name, _)| name == short(needed)) {
                *needed = path.into();
            }
        }
        if object.is_program && !Loader::is_musl(&Loader::path_for(&object)) {
            for (_, path) in libraries {
                if !names.needed.iter().any(|needed| needed == path) {
                    names.needed.push(path.into());
                }
            }
        }
        // A program's origin is free of links, and a library's is the folder it was opened in.
        let real =
            if object.is_program { source.canonicalize()? } else { std::path::absolute(source)? };
        write_copy(&opened, original(&opened)?.0, names, folder_of(&real), copy)
    };
    write().at(source)
}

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

/// Binds a copy of `program` somewhere under the new folder `scratch`.
pub fn bound_copy(
    program: &Path,
    scratch: &Path,
    environment: &Environment,
) -> Result<BoundCopy, Error> {
    let real = program.canonicalize().at(program)?;
    let opened = Opened::new(&real).at(program)?;
    let subject = Subject::read(&real, &opened).at(program)?;
    let options = Options { environment: environment.clone(), ..Options::default() };
    let binding = plan_one(&Disk::default(), &subject, &options)?;
    let lookups = binding.lookups.unwrap_or(Lookups { before: 0, after: 0 });
    let notes = if lookups.after > 0 { binding.notes } else { Vec::new() };
    // A bound program keeps the libraries it was given.
    if lookups.after >= lookups.before || subject.earlier.is_some() {
        return Ok(BoundCopy { path: None, lookups, notes });
    }
    let copy = mirror(&real, scratch).at(scratch)?;
    let (elf, _) = original(&opened).at(program)?;
    write_copy(&opened, elf, binding.names, folder_of(&real), &copy).at(program)?;
    Ok(BoundCopy { path: Some(copy), lookups, notes })
}

/// Returns a place for a copy of `program` whose neighbours are links to the real ones, since
/// programs find their data from `/proc/self/exe`, as in `../share`.
pub fn mirror(program: &Path, scratch: &Path) -> std::io::Result<PathBuf> {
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
