//! Signals: their names, which of them regatta catches, and catching them.

use std::io;
use std::sync::Arc;

use libc::*;
use signal_hook::iterator::Signals;

use crate::sys;

macro_rules! named {
    ($($signal:ident)*) => { &[$(($signal, stringify!($signal))),*] };
}

const NAMES: &[(i32, &str)] = named!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
    SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM
    SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
);

/// The signals that a launcher passes on to its ranks.
pub const FORWARDED: [i32; 11] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGTSTP, SIGCONT,
];

/// Tells a guarded process that its [`Guard`](crate::Guard) has been killed.
pub const GUARD_DIED: i32 = SIGPWR;

/// Every signal for which one of our processes may have a handler.
pub fn handled() -> impl Iterator<Item = i32> {
    FORWARDED.into_iter().chain([SIGCHLD, GUARD_DIED])
}

/// Whether a signal asks a run to end.
pub fn terminates(signal: i32) -> bool {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
}

fn known_name(signal: i32) -> Option<&'static str> {
    NAMES.iter().find(|(number, _)| *number == signal).map(|(_, name)| *name)
}

/// `SIGKILL`, or `signal 40` for one that has no name.
pub fn name(signal: i32) -> String {
    known_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// `signal 9 (SIGKILL)`.
pub fn number_and_name(signal: i32) -> String {
    match known_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}

/// The text names no signal.
#[derive(Debug, thiserror::Error)]
#[error("not a signal such as TERM, USR1 or 9")]
pub struct UnknownSignal;

/// Reads `USR1`, `sigusr1` or `10`.
pub fn parse(text: &str) -> Result<i32, UnknownSignal> {
    if let Ok(number @ 1..=64) = text.parse() {
        return Ok(number);
    }
    let wanted = text.to_ascii_uppercase();
    let is_wanted = |name: &str| name == wanted || name.strip_prefix("SIG") == Some(&wanted);
    let named = NAMES.iter().find(|(_, name)| is_wanted(name));
    named.map(|(number, _)| *number).ok_or(UnknownSignal)
}

/// Installs handlers for `signals`, and takes those that a guard has kept blocked until now.
pub(crate) fn listen(signals: impl IntoIterator<Item = i32>) -> io::Result<Signals> {
    // Under nohup, hang-ups stay ignored, for the programs that we start too.
    let is_wanted = |signal: &i32| *signal != SIGHUP || !sys::is_ignored(SIGHUP);
    let signals: Vec<i32> = signals.into_iter().collect();
    let arriving = Signals::new(signals.iter().copied().filter(is_wanted))?;
    sys::unblock(signals);
    Ok(arriving)
}

/// Calls `deliver` for each of `signals` that arrives from now on, on a thread of its own.
pub fn catch(
    signals: impl IntoIterator<Item = i32>,
    mut deliver: impl FnMut(i32) + Send + 'static,
) -> io::Result<()> {
    let mut arriving = listen(signals)?;
    let thread = std::thread::Builder::new().name("signals".into());
    thread.spawn(move || {
        for signal in &mut arriving {
            deliver(signal);
        }
    })?;
    Ok(())
}

/// Calls `deliver` on the first SIGINT, SIGTERM or SIGHUP. The third ends the process at once:
/// `timeout` and a closing terminal each send two, so the second is not yet impatience.
pub fn on_interrupt(deliver: impl FnOnce(i32) + Send + 'static) -> io::Result<()> {
    let mut deliver = Some(deliver);
    let mut count = 0;
    catch([SIGINT, SIGTERM, SIGHUP], move |signal| {
        count += 1;
        if let Some(deliver) = deliver.take() {
            deliver(signal);
        }
        if count == 3 {
            std::process::exit(128 + signal);
        }
    })
}

/// Lets signals that a guard has kept blocked have their usual effect.
pub fn allow(signals: impl IntoIterator<Item = i32>) {
    sys::unblock(signals);
}

/// Makes `signals` do nothing to this process. Unlike ignoring them, this is not inherited by the
/// programs that it starts.
pub fn survive(signals: impl IntoIterator<Item = i32>) {
    for signal in signals.into_iter().filter(|&signal| !sys::is_ignored(signal)) {
        // Without the handler, the signal merely keeps its usual effect.
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
}

/// Makes a write past the limit on file sizes fail like one to a full disk, and not end the process.
pub fn survive_file_size_limit() {
    survive([SIGXFSZ]);
}
