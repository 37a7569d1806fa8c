//! Finds the trees that a job's programs will read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use regatta_bind::{Environment, check};
use regatta_host::real_path;
use rustix::fs::Access;

use crate::command::{Command, is_local};
use crate::error::At;
use crate::history::History;

/// What conda, venv, Spack and EasyBuild leave at the top of an installation.
const MARKERS: [&str; 4] = ["conda-meta", "pyvenv.cfg", ".spack", "easybuild"];
/// A folder around trees is mirrored too if it has at most so many other entries. Each of those
/// costs every node a lookup.
const MOST_NEIGHBOURS: usize = 32;

/// The folders, and the single files, that a job is served. Their paths are free of links.
#[derive(Debug, Default)]
pub struct Trees {
    pub(crate) served: BTreeSet<PathBuf>,
    /// The programs and libraries that the job is sure to open.
    pub(crate) foreseen: BTreeSet<PathBuf>,
    /// Where those programs were found. A venv's Python is a link to that of another installation,
    /// and both count.
    program_folders: BTreeSet<PathBuf>,
}

impl Trees {
    /// Adds a folder that the user has named.
    pub fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        let real = folder.canonicalize().at(folder)?;
        fs::read_dir(&real).at(folder)?;
        if real.parent().is_none() {
            return Err(io::Error::other("the root folder cannot be served")).at(folder);
        }
        self.served.insert(real);
        Ok(())
    }

    /// Notes a command's program, with its interpreters and libraries.
    pub fn foresee(&mut self, command: &Command, history: &mut History) {
        let programs = command.programs();
        let mut files = Vec::from_iter(programs.iter().filter_map(|it| it.file.real_path().ok()));
        if let Some((program, found)) = files.last().zip(programs.last()) {
            let search_path = command.variable("LD_LIBRARY_PATH").unwrap_or_default();
            let find = || libraries_of(program, command);
            let libraries = history.libraries(program, found.file.metadata(), search_path, find);
            files.extend(libraries);
        }
        self.foreseen.extend(files.into_iter().filter(|file| !is_local(file)));
        self.program_folders
            .extend(programs.iter().filter_map(|it| it.path.parent()).map(Path::to_owned));
    }

    /// Adds the installations that a command uses, and what is foreseen wherever that is.
    pub fn add_software(&mut self, command: &Command) {
        self.add_installations(command);
        for file in &self.foreseen {
            if !file.ancestors().any(|folder| self.served.contains(folder)) {
                self.served.insert(file.clone());
            }
        }
    }

    /// Adds the installations that a command uses.
    pub(crate) fn add_installations(&mut self, command: &Command) {
        let named = self.program_folders.iter().cloned().chain(command.folders());
        let named = BTreeSet::from_iter(named.filter(|folder| !is_local(folder)));
        let mut folders: BTreeSet<PathBuf> =
            named.par_iter().filter_map(|folder| real_path(folder).ok()).collect();
        folders.extend(self.foreseen.iter().filter_map(|file| file.parent()).map(Path::to_owned));
        let mut environments: BTreeSet<PathBuf> =
            folders.par_iter().filter_map(|folder| environment_of(folder)).collect();
        let bases: Vec<_> = environments.par_iter().filter_map(|it| base_of_venv(it)).collect();
        environments.extend(bases);
        environments.extend(self.own_packages(command));

        let cwd = real_path(&command.cwd).unwrap_or_default();
        for environment in environments {
            self.add_environment(environment, &cwd);
        }
    }

    /// The folders that `pip install --user` fills, if a command runs Python.
    fn own_packages(&self, command: &Command) -> Vec<PathBuf> {
        let is_python =
            |path: &Path| path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"python"));
        let words = command.argv.iter().map(Path::new);
        let runs_python = words.chain(self.foreseen.iter().map(PathBuf::as_path)).any(is_python);
        let Some(home) = command.variable("HOME").filter(|_| runs_python) else {
            return Vec::new();
        };
        let versions =
            fs::read_dir(Path::new(home).join(".local/lib")).into_iter().flatten().flatten();
        let versions = versions.map(|entry| entry.path()).filter(|folder| is_python(folder));
        versions.filter_map(|folder| real_path(&folder.join("site-packages")).ok()).collect()
    }

    /// The job must be able to write where it runs, even within an environment.
    fn add_environment(&mut self, environment: PathBuf, cwd: &Path) {
        if !cwd.starts_with(&environment) {
            self.served.insert(environment);
            return;
        }
        let parts = ["bin", "lib", "lib64"].map(|part| real_path(&environment.join(part)));
        let is_servable = |part: &PathBuf| !cwd.starts_with(part) && !is_local(part);
        self.served.extend(parts.into_iter().flatten().filter(is_servable));
    }

    /// Whether there is nothing to serve.
    pub fn is_empty(&self) -> bool {
        self.served.is_empty()
    }

    /// The paths that mirrors are mounted over. One mount over a store serves all its prefixes, and
    /// spares the ranks the lookups that lead to them.
    pub fn roots(&self) -> Vec<PathBuf> {
        let mut roots = outermost(&self.served);
        loop {
            let mut siblings: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
            for root in &roots {
                siblings.entry(root.parent().unwrap_or(root)).or_default().push(root);
            }
            siblings.retain(|folder, inner| can_stand_for(folder, inner));
            if siblings.is_empty() {
                return roots;
            }
            let outer = siblings.into_keys().map(Path::to_owned);
            roots = outermost(&outer.chain(roots.iter().cloned()).collect());
        }
    }
}

/// The paths that lie within no other of them.
fn outermost(paths: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut outermost = Vec::from_iter(paths.iter().cloned());
    outermost.dedup_by(|later, earlier| later.starts_with(earlier));
    outermost
}

/// Whether a folder can be mirrored in the place of the roots in it, without the job losing a place
/// to write in.
fn can_stand_for(folder: &Path, roots: &[&Path]) -> bool {
    let is_store = roots.iter().all(|root| is_prefix_of_a_store(root));
    let is_writable = || rustix::fs::access(folder, Access::WRITE_OK).is_ok();
    let holds = |path: io::Result<PathBuf>| path.is_ok_and(|path| path.starts_with(folder));
    let is_cwd = || std::env::current_dir().is_ok_and(|cwd| cwd == folder);
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    let is_small = || {
        let most = roots.len() + MOST_NEIGHBOURS;
        fs::read_dir(folder).is_ok_and(|mut entries| entries.nth(most).is_none())
    };
    let own_device = device(folder);
    // The node's own disk caches its names, and its folders differ from node to node.
    own_device != device(Path::new("/"))
        && own_device == device(roots[0])
        && !holds(std::env::temp_dir().canonicalize())
        && ((is_store && !is_cwd()) || !is_writable())
        && is_small()
}

/// Spack ends the name of each prefix with a hash, and Nix and Guix begin it with one.
fn is_prefix_of_a_store(folder: &Path) -> bool {
    let is_hash = |part: Option<&str>| {
        part.is_some_and(|part| {
            part.len() == 32 && part.bytes().all(|it| it.is_ascii_alphanumeric())
        })
    };
    let name = folder.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.contains('-') && (is_hash(name.split('-').next()) || is_hash(name.rsplit('-').next()))
}

/// The installation that a folder belongs to, unless that is the system itself.
fn environment_of(folder: &Path) -> Option<PathBuf> {
    if is_local(folder) {
        return None;
    }
    let is_top = |folder: &&Path| {
        is_prefix_of_a_store(folder) || MARKERS.iter().any(|marker| folder.join(marker).exists())
    };
    // Whatever lies deeper in a prefix need not be asked for markers.
    let prefix = folder.ancestors().take(2).find(|folder| is_prefix_of_a_store(folder));
    let is_packages = |folder: &&Path| folder.ends_with("site-packages");
    let top = prefix
        .or_else(|| folder.ancestors().take(4).find(is_top))
        .or_else(|| folder.parent().filter(|prefix| has_python(prefix)))
        .or_else(|| folder.ancestors().find(is_packages))?;
    (top.parent().is_some() && top != Path::new("/usr")).then(|| top.to_owned())
}

/// Whether Python was installed into a folder by hand, or by pyenv or uv.
fn has_python(prefix: &Path) -> bool {
    let is_library = |entry: fs::DirEntry| {
        entry.file_name().as_bytes().starts_with(b"python3") && entry.path().join("os.py").exists()
    };
    fs::read_dir(prefix.join("lib")).is_ok_and(|entries| entries.flatten().any(is_library))
}

/// The installation whose standard library a venv uses.
fn base_of_venv(environment: &Path) -> Option<PathBuf> {
    if is_prefix_of_a_store(environment) {
        return None;
    }
    let settings = fs::read_to_string(environment.join("pyvenv.cfg")).ok()?;
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let (_, home) = pairs.find(|(key, _)| key.trim() == "home")?;
    environment_of(&real_path(home.trim().as_ref()).ok()?)
}

/// The loader and the libraries of a program. Those that cannot be found are left to the loader.
fn libraries_of(program: &Path, command: &Command) -> Vec<PathBuf> {
    let found = check(program, &Environment::from_vars(&command.env)).unwrap_or_default();
    let libraries = found.libraries.into_iter().filter_map(|library| library.path);
    let paths = Vec::from_iter(found.loader.into_iter().chain(libraries));
    let real = paths.par_iter().filter_map(|path| real_path(path).ok());
    real.filter(|path| !is_local(path)).collect()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    const HASH: &str = "abcdefghijklmnopqrstuvwxyz234567";

    struct Site(tempfile::TempDir);

    impl Site {
        fn with(files: &[(&str, &str)]) -> Self {
            let site = Self(tempfile::tempdir().unwrap());
            for (name, content) in files {
                let path = site.0.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(&path, site.expand(content)).unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
            }
            site
        }

        fn expand(&self, text: &str) -> String {
            text.replace('@', self.0.path().to_str().unwrap())
        }

        fn served(&self, words: &str, cwd: &str, env: &[(&str, &str)]) -> Vec<String> {
            let variable = |(name, value): &(&str, &str)| (name.into(), self.expand(value).into());
            let command = Command {
                argv: self.expand(words).split(' ').map(OsString::from).collect(),
                cwd: self.expand(cwd).into(),
                env: env.iter().map(variable).collect(),
            };
            let mut trees = Trees::default();
            trees.foresee(&command, &mut History::default());
            trees.add_software(&command);
            let short =
                |path: &PathBuf| path.strip_prefix(self.0.path()).unwrap().display().to_string();
            trees.served.iter().map(short).collect()
        }
    }

    #[test]
    fn a_venv_is_served_with_the_python_that_it_was_made_from() {
        let site = Site::with(&[
            ("venv/pyvenv.cfg", "home = @/python/bin\r\n"),
            ("venv/bin/tool", "#!/usr/bin/env -S A=1 python\n"),
            ("python/bin/python", ""),
            ("python/lib/python3.12/os.py", ""),
        ]);
        symlink(site.expand("@/python/bin/python"), site.expand("@/venv/bin/python")).unwrap();
        let path = [("PATH", "@/venv/bin:/usr/bin")];
        for words in ["@/venv/bin/python", "tool", "env -i A=1 python"] {
            assert_eq!(site.served(words, "@", &path), ["python", "venv"], "{words}");
        }
    }

    #[test]
    fn variables_name_installations_but_not_the_users_own_folders() {
        let spack = format!("spack/zlib-1.3-{HASH}");
        let site = Site::with(&[
            ("conda/conda-meta/history", ""),
            ("conda/condabin/conda", ""),
            ("conda/envs/a/conda-meta/history", ""),
            ("software/HDF5/1.14/easybuild/log", ""),
            (&format!("{spack}/lib/libz.so"), ""),
            ("project/solver", ""),
        ]);
        let libraries = format!("@/{spack}/lib:@/project");
        let env = [
            ("PATH", "@/conda/condabin:/usr/bin"),
            ("CONDA_PREFIX", "@/conda/envs/a"),
            ("EBROOTHDF5", "@/software/HDF5/1.14"),
            ("LD_LIBRARY_PATH", &libraries),
            ("PYTHONPATH", "@/project"),
        ];
        let expected = ["conda/envs/a", "project/solver", "software/HDF5/1.14", &spack];
        assert_eq!(site.served("./solver", "@/project", &env), expected);
    }

    #[test]
    fn the_working_directory_is_never_served_unasked() {
        let site = Site::with(&[("pyvenv.cfg", ""), ("bin/python", ""), ("lib/a.py", "")]);
        assert_eq!(site.served("bin/python", "@", &[]), ["bin", "lib"]);
    }
}
