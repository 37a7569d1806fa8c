//! Goes on in the background, as a pool and a detached flow do.
//!
//! The user's command stays until the new process is ready, so that its errors are seen and give
//! the exit status.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::time::Instant;

use crate::child::Child;
use crate::sys::{self, Forked};
use crate::terminal;

/// A process in the background that the user's command still waits for.
pub struct Starting {
    waiting_command: PipeWriter,
}

/// Forks, and returns in the new process only. No thread may have been started.
pub fn start() -> io::Result<Starting> {
    let (mut reader, writer) = io::pipe()?;
    if let Forked::Parent { child } = sys::fork()? {
        drop(writer);
        let is_ready = reader.read_exact(&mut [0]).is_ok();
        let child = Child::new(child, Instant::now());
        std::process::exit(if is_ready { 0 } else { child.wait()?.exit.code() });
    }
    rustix::process::setsid()?;
    rustix::stdio::dup2_stdin(terminal::null_device()?)?;
    Ok(Starting { waiting_command: writer })
}

impl Starting {
    /// Sends all further output to `output`, and lets the user's command end with success.
    pub fn ready(mut self, output: &File) -> io::Result<()> {
        io::stdout().flush()?;
        terminal::redirect_output(output)?;
        // If the user's command was interrupted, nobody waits.
        let _ = self.waiting_command.write_all(&[0]);
        Ok(())
    }
}
