use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::Run;

/// A temporary working folder, with a `REGATTA_HOME` of its own inside.
pub struct Scratch {
    dir: TempDir,
    binary: PathBuf,
}

impl Scratch {
    /// A new folder, for commands of the `regatta` at this path.
    pub fn new(binary: &str) -> Self {
        let dir = TempDir::with_prefix("rt").expect("a scratch folder");
        Self { dir, binary: binary.into() }
    }

    /// The folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// The value of `REGATTA_HOME`.
    pub fn home(&self) -> PathBuf {
        self.path("regatta-home")
    }

    /// The `regatta` under test.
    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// Any program, to be run in this folder with this home.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env("REGATTA_HOME", self.home());
        command
    }

    /// `regatta` with these space-separated words; add any others with `arg`.
    pub fn regatta(&self, words: &str) -> Command {
        let mut command = self.command(&self.binary);
        command.args(words.split_whitespace());
        command
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("creating folders");
        fs::write(&path, content).expect("writing a file");
        path
    }

    /// Writes an executable shell script.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        // Another test's fork could hold our own descriptor open, making the file "busy".
        let draft = self.write(&format!("{name}.draft"), format!("#!/bin/sh\n{body}\n"));
        let path = self.path(name);
        self.command("cp").arg(&draft).arg(&path).ok();
        fs::remove_file(draft).expect("removing the draft");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).expect("setting the mode");
        path
    }

    /// The text of a file in the folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }
}
