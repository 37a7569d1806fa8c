//! A copy of a program and its libraries that runs from any folder, without the place it came from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use crate::atomic::{self, Opened, folder_of};
use crate::check::closure;
use crate::elf::edit;
use crate::elf::journal::Choices;
use crate::error::{At, Error, Result};
use crate::loader::Environment;
use crate::object::Object;
use crate::object::short;
use crate::plan::{Exclusion, original};
use crate::system::Loader;

/// Whether every node has a library from its own system image, with a C library that fits its loader.
pub fn is_of_the_system(library: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|folder| library.starts_with(folder))
}

/// What [`portable_copy`] wrote, by paths relative to its folder.
#[derive(Debug)]
pub struct Portable {
    /// The copy of the program.
    pub program: PathBuf,
    /// The copies of its libraries.
    pub libraries: Vec<PathBuf>,
    /// Links that belong beside the libraries, with their targets: the folders in which some of them,
    /// such as UCX, look for their plug-ins.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

/// Writes `program` to `bin/` in `folder`, and to `lib/` its libraries, bound or not, but for the
/// system's own and drivers. A script or static program is copied as it is.
pub fn portable_copy(
    program: &Path,
    folder: &Path,
    environment: &Environment,
) -> Result<Portable, Error> {
    let name = Path::new("bin").join(short(program.as_os_str()));
    let mut portable = Portable { program: name, libraries: Vec::new(), links: BTreeMap::new() };
    let mut moved = match closure(program, environment) {
        Err(error) if error.cause.is_irrelevant() => Vec::new(),
        libraries => libraries?,
    };
    moved.retain(|(name, path)| {
        let is_system = name == "libc.so.6" || is_of_the_system(path);
        !is_system && Exclusion::of(name, Some(path), &[]).is_none()
    });
    ["bin", "lib"].iter().try_for_each(|part| fs::create_dir_all(folder.join(part))).at(folder)?;
    if moved.is_empty() {
        fs::copy(program, folder.join(&portable.program)).at(program)?;
        return Ok(portable);
    }
    let names = Vec::from_iter(moved.iter().map(|(name, _)| name.clone()));
    relink(&program.canonicalize().at(program)?, &folder.join(&portable.program), &names)
        .at(program)?;
    for (name, path) in &moved {
        let copy = Path::new("lib").join(name);
        relink(path, &folder.join(&copy), &names).at(path)?;
        portable.libraries.push(copy);
        let neighbours = fs::read_dir(folder_of(path)).into_iter().flatten().flatten();
        for entry in neighbours.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            portable.links.entry(Path::new("lib").join(entry.file_name())).or_insert(entry.path());
        }
    }
    Ok(portable)
}

/// Writes a copy that asks for the `moved` libraries by name, and looks beside itself first.
fn relink(source: &Path, copy: &Path, moved: &[OsString]) -> Result<()> {
    let opened = Opened::new(source)?;
    opened.check_unprivileged()?;
    let object = Object::read(&opened)?;
    let mut names = object.names.clone();
    for needed in &mut names.needed {
        let name = moved.iter().find(|name| *name == short(needed));
        *needed = name.cloned().unwrap_or_else(|| Loader::expand_origin(needed, folder_of(source)));
    }
    let former =
        names.search_path.iter().map(|list| Loader::expand_origin(list, folder_of(source)));
    let folders = Vec::from_iter(
        ["$ORIGIN/../lib".into()].into_iter().chain(former.filter(|list| !list.is_empty())),
    );
    names.search_path = Some(folders.join(OsStr::new(":")));
    let image = edit(original(&opened)?.0, &names, &Choices::default())?.image;
    Ok(atomic::create(copy, &image, 0o700)?)
}
