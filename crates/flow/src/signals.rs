//! Turning the signals that end a run into messages.

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: libc::c_int) {
    let byte = signal as u8;
    // SAFETY: `write` may be called from a handler, and the pipe is never closed.
    unsafe { libc::write(PIPE.load(Relaxed), (&raw const byte).cast(), 1) };
}

/// Calls `deliver` on the first SIGINT, SIGTERM or SIGHUP. Two more end the process at once.
pub(crate) fn watch(deliver: impl FnOnce(i32) + Send + 'static) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    PIPE.store(writer.into_raw_fd(), Relaxed);
    std::thread::Builder::new().spawn(move || {
        let mut next = || {
            let mut byte = [0];
            reader.read_exact(&mut byte).ok().map(|()| i32::from(byte[0]))
        };
        next().map(deliver);
        // `timeout` and a closing terminal each send two, so the second is not yet impatience.
        if let Some(signal) = next().and_then(|_| next()) {
            std::process::exit(128 + signal);
        }
    })?;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only writes to a pipe.
        unsafe {
            // `nohup` asks for SIGHUP to stay ignored.
            if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN
                && signal == libc::SIGHUP
            {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
    Ok(())
}

/// `signal 9 (SIGKILL)`.
pub(crate) fn name(signal: i32) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    match NAMES.get((signal as usize).wrapping_sub(1)) {
        Some(name) => format!("signal {signal} (SIG{name})"),
        None => format!("signal {signal}"),
    }
}
