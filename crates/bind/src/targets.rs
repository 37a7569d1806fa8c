//! The files that the paths on a command line stand for.

use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::error::{At, Error};

/// One file to work on.
#[derive(Clone, Debug)]
pub struct Target {
    /// Its path, free of links.
    pub path: PathBuf,
    /// Whether it was named itself, and not found in a folder.
    pub named: bool,
}

/// Files and folders to work on.
#[derive(Debug, Default)]
pub struct Targets {
    /// Every regular file, once each, sorted.
    pub files: Vec<Target>,
    /// The folders that were given, free of links.
    pub folders: Vec<PathBuf>,
    /// Paths that could not be read.
    pub errors: Vec<Error>,
}

impl Targets {
    /// Expands folders. A link that is named is followed; one inside a folder is not, because it
    /// may lead outside the paths given.
    pub fn find(paths: &[PathBuf]) -> Self {
        let mut targets = Self::default();
        for given in paths {
            match fs::canonicalize(given).at(given) {
                Ok(path) if path.is_dir() => targets.folders.push(path),
                Ok(path) => targets.files.push(Target { path, named: true }),
                Err(error) => targets.errors.push(error),
            }
        }
        let mut level = targets.folders.clone();
        while !level.is_empty() {
            let listings: Vec<_> = level.par_drain(..).map(|dir| list(&dir).at(&dir)).collect();
            for listing in listings {
                match listing {
                    Ok((files, folders)) => {
                        targets.files.extend(files);
                        level.extend(folders);
                    }
                    Err(error) => targets.errors.push(error),
                }
            }
        }
        targets.files.sort_by(|a, b| a.path.cmp(&b.path).then(b.named.cmp(&a.named)));
        targets.files.dedup_by(|a, b| a.path == b.path);
        targets
    }

    /// Whether a path was given itself, and not merely found in a folder.
    pub fn is_named(&self, path: &Path) -> bool {
        let found = self.files.binary_search_by(|target| target.path.as_path().cmp(path));
        found.map_or(true, |index| self.files[index].named)
    }
}

fn list(folder: &Path) -> std::io::Result<(Vec<Target>, Vec<PathBuf>)> {
    let mut files = Vec::new();
    let mut folders = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() {
            folders.push(entry.path());
        } else if kind.is_file() {
            files.push(Target { path: entry.path(), named: false });
        }
    }
    Ok((files, folders))
}
