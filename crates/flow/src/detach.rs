//! `-detach`: the run moves to a session of its own, and its output to a file.
//!
//! The new process keeps the terminal until the script and configuration have been accepted, so
//! that their errors are seen. It then prints the run's id, which tells the first process to leave.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Holds the id of the process that is waiting, so that a flow started by an app is not misled.
const PARENT: &str = "REGATTA_DETACHED_FROM";

/// Whether this is the new process.
pub(crate) fn is_detached() -> bool {
    std::env::var(PARENT)
        .is_ok_and(|parent| parent == std::os::unix::process::parent_id().to_string())
}

/// Starts the new process with the same `words`, and gives the status to exit with.
pub(crate) fn relaunch(regatta: &Path, words: &[String]) -> io::Result<u8> {
    let mut command = Command::new(regatta);
    command.arg0("regatta").arg("flow").args(words).env(PARENT, std::process::id().to_string());
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut said = Vec::new();
    child.stdout.take().map(|mut out| out.read_to_end(&mut said)).transpose()?;
    if said.is_empty() {
        return Ok(child.wait()?.code().map_or(2, |code| code as u8));
    }
    io::stdout().write_all(&said).map(|()| 0)
}

/// Lets go of the terminal.
pub(crate) fn leave(run: &str, output: &Path) -> io::Result<()> {
    let file = File::options().append(true).create(true).open(output)?;
    rustix::process::setsid()?;
    let pid = std::process::id();
    writeln!(
        io::stderr(),
        "Running in the background. Its output goes to {}; `kill {pid}` stops it.",
        output.display()
    )?;
    writeln!(io::stdout(), "{run}")?;
    rustix::stdio::dup2_stderr(&file)?;
    Ok(rustix::stdio::dup2_stdout(&file)?)
}
