//! Signals by name, and which of them the launcher passes on.

use libc::*;

macro_rules! named {
    ($($signal:ident)*) => { &[$(($signal, stringify!($signal))),*] };
}

const NAMES: &[(i32, &str)] = named!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
    SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM
    SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
);

/// What the launcher catches and sends to the ranks.
pub(crate) const FORWARDED: [i32; 11] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGTSTP, SIGCONT,
];

/// Tells the launcher's worker that its front is dead.
pub(crate) const ORPHANED: i32 = SIGPWR;

/// Every signal for which an agent has a handler.
pub(crate) fn caught() -> impl Iterator<Item = i32> {
    FORWARDED.into_iter().chain([SIGCHLD, ORPHANED])
}

/// Whether a signal asks the job to end.
pub(crate) fn terminates(signal: i32) -> bool {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
}

pub(crate) fn name(signal: i32) -> String {
    NAMES
        .iter()
        .find(|pair| pair.0 == signal)
        .map_or_else(|| format!("signal {signal}"), |pair| pair.1.to_owned())
}

/// Reads `USR1`, `sigusr1` or `10`.
pub fn parse_signal(text: &str) -> Result<i32, String> {
    let name = text.to_ascii_uppercase();
    let named = NAMES.iter().find(|pair| pair.1 == name || pair.1[3..] == name).map(|pair| pair.0);
    let numbered = || text.parse().ok().filter(|number| (1..=64).contains(number));
    named.or_else(numbered).ok_or_else(|| "not a signal such as TERM, USR1 or 9".to_owned())
}
