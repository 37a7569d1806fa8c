//! Builds and runs regatta's own microbenchmarks, which are in `probe.c`.

use std::fs;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use regatta_node::{Child, Program, Spawn, terminal};
use tempfile::TempDir;

use crate::draft::{Calibrated, Draft, Known};
use crate::error::Error;
use crate::probe_output;

const SOURCE: &str = include_str!("probe.c");
const LINK_SOURCE: &str = include_str!("probe_link.c");

/// The compiled microbenchmarks. They are deleted when this is dropped.
pub struct Probe {
    folder: TempDir,
}

impl Probe {
    /// Compiles the microbenchmarks with the command `mpicc`, inside `folder`.
    pub fn compile(mpicc: &str, folder: &Path) -> Result<Self, Error> {
        let unwritable = |cause| Error::NoScratch { folder: folder.to_owned(), cause };
        let scratch = tempfile::Builder::new().prefix(".regatta-calibrate").tempdir_in(folder);
        let probe = Self { folder: scratch.map_err(unwritable)? };
        let source = probe.folder.path().join("probe.c");
        fs::write(&source, SOURCE).map_err(unwritable)?;
        fs::write(source.with_file_name("probe_link.c"), LINK_SOURCE).map_err(unwritable)?;
        let words = shlex::split(mpicc).unwrap_or_default();
        let (program, flags) =
            words.split_first().ok_or_else(|| Error::NotACommand(mpicc.to_owned()))?;
        let mut compiler = Command::new(program);
        compiler.args(flags).args(["-O1", "-o"]).args([probe.program(), source]);
        let ended = Spawn::default().start(&Program::of(&compiler)).and_then(Child::wait);
        let ended =
            ended.map_err(|cause| Error::NoCompiler { compiler: mpicc.to_owned(), cause })?;
        if ended.exit.code() != 0 {
            return Err(Error::NotCompiled(mpicc.to_owned()));
        }
        Ok(probe)
    }

    fn program(&self) -> PathBuf {
        self.folder.path().join("regatta-calibrate")
    }

    /// Runs the microbenchmarks as the last words of `launcher`, and makes a machine of their
    /// times. With `storage`, they also time writes to files in that folder.
    pub fn measure(
        &self,
        mut launcher: Command,
        storage: Option<&Path>,
        known: &Known,
    ) -> Result<Calibrated, Error> {
        let draft = Draft::new(known, "Measured by regatta calibrate.")?;
        draft.check_given()?;
        let scratch_in = |folder: &Path| {
            let scratch = tempfile::Builder::new().prefix(".regatta-calibrate").tempdir_in(folder);
            scratch.map_err(|cause| Error::NoScratch { folder: folder.to_owned(), cause })
        };
        let written = storage.map(scratch_in).transpose()?;
        launcher.arg(self.program()).args(written.as_ref().map(TempDir::path));
        let (status, printed) = run_in_foreground(&launcher).map_err(Error::NotStarted)?;
        if !status.success() {
            return Err(Error::ProbeFailed(status));
        }
        probe_output::machine(&String::from_utf8_lossy(&printed), draft, known)
    }
}

/// Runs a command that the user's Ctrl-C reaches and whose errors she sees, and returns its output.
fn run_in_foreground(command: &Command) -> io::Result<(ExitStatus, Vec<u8>)> {
    let null = terminal::null_device()?;
    let (mut reader, writer) = io::pipe()?;
    let spawn = Spawn {
        streams: [Some(null.as_fd()), Some(writer.as_fd()), None],
        cwd: command.get_current_dir(),
        ..Spawn::default()
    };
    let child = spawn.start(&Program::of(command))?;
    drop(writer);
    let mut printed = Vec::new();
    reader.read_to_end(&mut printed)?;
    Ok((child.wait()?.exit.into(), printed))
}
