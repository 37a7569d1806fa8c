//! This process's standard streams.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe, and nothing in
/// the text can steer the user's terminal.
pub fn say(line: &str) {
    let line = regatta_text::printable_lines(line);
    // There is nowhere else to complain.
    let _ = write_all(rustix::stdio::stderr(), format!("{line}\n").as_bytes());
}

/// Warns the user on standard error.
pub fn warn(text: &str) {
    say(&format!("warning: {text}"));
}

/// Tells the user on standard error why a command has failed.
pub fn say_error(text: &str) {
    say(&format!("error: {text}"));
}

/// Writes all of `bytes`, also to a descriptor that someone else has made non-blocking.
pub fn write_all(descriptor: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                // If the wait fails, the next write says why.
                let _ = poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Opens `/dev/null`, to be read or written.
pub fn null_device() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Sends this process's standard output and error to `file` from now on.
pub(crate) fn redirect_output(file: &File) -> io::Result<()> {
    rustix::stdio::dup2_stdout(file)?;
    rustix::stdio::dup2_stderr(file)?;
    Ok(())
}

/// Lets go of all three standard streams.
pub(crate) fn let_go() -> io::Result<()> {
    let null = null_device()?;
    rustix::stdio::dup2_stdin(&null)?;
    redirect_output(&null)
}
