//! Open MPI's parameters, as the user and the site have set them in variables and files.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use regatta_node::Environment;

use super::library::Linkage;

/// The variables that name the user's own parameter files.
const FILE_LISTS: [&str; 3] = [
    "OMPI_MCA_mca_base_param_files",
    "OMPI_MCA_mca_param_files",
    "OMPI_MCA_mca_base_envar_file_prefix",
];
/// Where systems keep the site's files.
const SYSTEM_FOLDERS: [&str; 4] =
    ["/etc/openmpi", "/etc/openmpi-x86_64", "/etc/openmpi-aarch64", "/etc"];

/// A parameter's name and value.
pub(super) type Parameter = (String, String);

/// The parameters that are set for one program.
pub(super) struct Parameters {
    /// The parameters that the user's files and variables set.
    pub(super) user: BTreeMap<String, String>,
    /// We cannot always tell which installation a program will load, so this holds the files of all
    /// that it might.
    pub(super) site: Vec<Parameter>,
}

impl Parameters {
    pub(super) fn find(env: &Environment, linkage: &Linkage) -> Self {
        let mut user: BTreeMap<_, _> = in_user_files(env).into_iter().collect();
        user.extend(in_variables(env, "OMPI_MCA_"));
        let mut folders = linkage.folders.clone();
        for list in ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| path_in(env, name)) {
            folders.extend(std::env::split_paths(&list));
        }
        let mut site_folders = BTreeSet::from_iter(etc_beside(&folders));
        site_folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
        site_folders.extend(named_site_folder(env));
        let files = site_folders.iter().map(|folder| folder.join("openmpi-mca-params.conf"));
        Self { user, site: files.flat_map(|file| in_file(&file)).collect() }
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.user.contains_key(name) || self.site.iter().any(|(set, _)| set == name)
    }
}

fn path_in(env: &Environment, name: &str) -> Option<PathBuf> {
    env.get(OsStr::new(name)).map(PathBuf::from)
}

/// The `etc` of the installation that each of these `bin` and `lib` folders belongs to.
fn etc_beside(folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    folders.iter().filter_map(|folder| Some(folder.parent()?.join("etc")))
}

fn named_site_folder(env: &Environment) -> Option<PathBuf> {
    path_in(env, "OPAL_SYSCONFDIR").or(path_in(env, "OPAL_PREFIX").map(|prefix| prefix.join("etc")))
}

/// The parameters in the variables whose names begin with `prefix`.
pub(super) fn in_variables(env: &Environment, prefix: &str) -> Vec<Parameter> {
    let parameter = |(name, value): (&std::ffi::OsString, &std::ffi::OsString)| {
        Some((
            name.to_str()?.strip_prefix(prefix)?.to_owned(),
            value.to_string_lossy().into_owned(),
        ))
    };
    env.iter().filter_map(parameter).collect()
}

/// The parameters in the user's files. Of two with one name, the later counts.
pub(super) fn in_user_files(env: &Environment) -> Vec<Parameter> {
    let mut files = Vec::new();
    if let Some(home) = path_in(env, "HOME") {
        files.extend([".prte", ".openmpi"].map(|folder| home.join(folder).join("mca-params.conf")));
    }
    for list in FILE_LISTS.into_iter().filter_map(|name| path_in(env, name)) {
        files.extend(list.to_string_lossy().split([':', ',']).map(PathBuf::from));
    }
    files.iter().flat_map(|file| in_file(file)).collect()
}

/// The parameters in the files of the one installation that a program most likely loads.
pub(super) fn in_site_files(env: &Environment, linkage: &Linkage) -> Vec<Parameter> {
    let library_path = path_in(env, "LD_LIBRARY_PATH").unwrap_or_default();
    let library_folders: Vec<_> = std::env::split_paths(&library_path).collect();
    let beside = Vec::from_iter(etc_beside(&linkage.folders).chain(etc_beside(&library_folders)));
    let mut folders = named_site_folder(env)
        .into_iter()
        .chain(existing(&beside))
        .chain(SYSTEM_FOLDERS.map(PathBuf::from));
    let names = ["prte-mca-params.conf", "openmpi-mca-params.conf"];
    let found = folders.find(|folder| names.iter().any(|name| folder.join(name).exists()));
    found
        .iter()
        .flat_map(|folder| names.map(|name| in_file(&folder.join(name))))
        .flatten()
        .collect()
}

/// Those of `folders` that exist, in their order. A program from a store names hundreds, and a shared
/// file system answers slowly but answers many requests at once. Every thread has ended on return,
/// so the caller may still fork.
fn existing(folders: &[PathBuf]) -> Vec<PathBuf> {
    const MOST_THREADS: usize = 32;
    /// Up to this many folders, starting threads takes longer than they save.
    const FEW_FOLDERS: usize = 4;
    let look_up = |part: &[PathBuf]| Vec::from_iter(part.iter().filter(|it| it.exists()).cloned());
    if folders.len() <= FEW_FOLDERS {
        return look_up(folders);
    }
    std::thread::scope(|scope| {
        let mut lookups = Vec::new();
        for part in folders.chunks(folders.len().div_ceil(MOST_THREADS)) {
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || look_up(part));
            lookups.push((part, thread));
        }
        let mut found = Vec::new();
        for (part, thread) in lookups {
            // A login node's limit on processes may have refused the thread.
            let answer = thread.ok().and_then(|thread| thread.join().ok());
            found.extend(answer.unwrap_or_else(|| look_up(part)));
        }
        found
    })
}

/// The lines of `name = value`, and the `--mca name value` of tuning files.
fn in_file(file: &Path) -> Vec<Parameter> {
    let bytes = std::fs::read(file).unwrap_or_default();
    let text = regatta_text::as_unix_text(&String::from_utf8_lossy(&bytes));
    let mut parameters = Vec::new();
    for line in text.lines() {
        let line = line.split('#').next().unwrap_or_default();
        let words: Vec<_> = line.split_whitespace().collect();
        let flags = words.windows(3).filter(|words| words[0].ends_with("-mca"));
        for (name, value) in flags.map(|words| (words[1], words[2])).chain(line.split_once('=')) {
            parameters.push((name.trim().to_owned(), value.trim().trim_matches('"').to_owned()));
        }
    }
    parameters
}
