//! Works out whether binding a program is enough to end its search, or its whole store must be bound.

use std::path::{Path, PathBuf};

use regatta_bind::{Environment, closure, is_of_the_system};
use regatta_record::io::Search;

/// The folder that holds a program and its libraries, if its plugins search there too.
pub(super) fn to_bind(program: &Path, search: &Search) -> Option<PathBuf> {
    if !search.writable || search.worst_libraries.is_empty() {
        return None;
    }
    let libraries = closure(program, &Environment::current()).ok()?;
    let is_loaded_first =
        |name: &String| libraries.iter().any(|(loaded, _)| loaded == name.as_str());
    if search.worst_libraries.iter().all(|(name, _)| is_loaded_first(name)) {
        return None;
    }
    let own =
        Vec::from_iter(libraries.iter().map(|pair| &pair.1).filter(|path| !is_of_the_system(path)));
    let store = program
        .ancestors()
        .skip(1)
        .find(|folder| own.iter().all(|path| path.starts_with(folder)))?;
    // A folder that holds a home, or lies at the top like /usr, is no store.
    let is_too_wide = store.components().count() < 3 || std::env::home_dir()?.starts_with(store);
    (!own.is_empty() && !is_too_wide).then(|| store.to_owned())
}
