//! One program of a job, and the files and folders that its words and variables name.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regatta_bind::is_of_the_system;
use regatta_host::FoundFile;

/// The variables that list folders of installations.
const FOLDER_LISTS: [&str; 5] =
    ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CONDA_PREFIX", "VIRTUAL_ENV"];
/// How many words of a command may name a program, as in `env A=1 numactl -l python`.
const WRAPPER_WORDS: usize = 12;
/// The longest chain of scripts and their interpreters that the kernel follows.
pub(crate) const MOST_PROGRAMS: usize = 5;

/// One program of a job, as the user gave it.
#[derive(Debug)]
pub struct Command {
    /// Its name and its arguments.
    pub argv: Vec<OsString>,
    /// Its working directory.
    pub cwd: PathBuf,
    /// Its variables. Of two with one name, the later counts.
    pub env: Vec<(OsString, OsString)>,
}

/// A program or an interpreter that a command runs.
pub(crate) struct FoundProgram {
    /// The path by which it was found, which may hold links.
    pub(crate) path: PathBuf,
    pub(crate) file: FoundFile,
}

impl Command {
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }

    /// The values of the variables that list folders of installations.
    pub(crate) fn folder_lists(&self) -> Vec<Option<OsString>> {
        FOLDER_LISTS.iter().map(|name| self.variable(name).map(OsStr::to_owned)).collect()
    }

    fn find(&self, name: &OsStr) -> Option<FoundProgram> {
        let path = regatta_host::path_to_execute(name, self.variable("PATH"), &self.cwd);
        let file = FoundFile::at(&path).ok().filter(FoundFile::is_runnable)?;
        Some(FoundProgram { path, file })
    }

    /// The program, which may stand behind some of the system's own, and its interpreters.
    pub(crate) fn programs(&self) -> Vec<FoundProgram> {
        let words = self.argv.iter().take(WRAPPER_WORDS);
        let operands = words.filter(|word| !word.as_bytes().starts_with(b"-"));
        let program = operands.filter_map(|word| self.find(word)).find(|it| !is_local(&it.path));
        let interpreter = |script: &FoundProgram| self.find(&interpreter_of(&script.file)?);
        std::iter::successors(program, interpreter).take(MOST_PROGRAMS).collect()
    }

    /// The folders that the variables name.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let names = self.env.iter().filter_map(|(name, _)| name.to_str());
        let names = names.filter(|name| FOLDER_LISTS.contains(name) || name.starts_with("EBROOT"));
        let folders = names.filter_map(|name| self.variable(name)).flat_map(std::env::split_paths);
        // This one is on the path whichever of conda's environments is active.
        folders.filter(|folder| folder.is_absolute() && !folder.ends_with("condabin")).collect()
    }
}

/// Whether every node has a path from its own system image.
pub(crate) fn is_local(path: &Path) -> bool {
    const FOLDERS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
    is_of_the_system(path) || FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The program that a script's first line names, directly or through `env`.
pub(crate) fn interpreter_of(script: &FoundFile) -> Option<OsString> {
    /// The kernel reads no more of it.
    const FIRST_LINE_BYTES: u64 = 256;
    let mut start = Vec::new();
    script.open().ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let is_program =
        |word: &&[u8]| !word.ends_with(b"/env") && !word.starts_with(b"-") && !word.contains(&b'=');
    Some(OsStr::from_bytes(words.find(is_program)?).to_owned())
}
