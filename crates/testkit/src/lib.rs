//! What regatta's end-to-end tests share: a scratch folder with its own home, commands under a
//! watchdog, and honest skipping.
//!
//! Internal to regatta, and never published.

mod needs;
mod page;
mod process;
mod rigs;
mod scratch;

pub use needs::{have, have_root, root_dir, skip, tool, which};
pub use page::Page;
pub use process::{Finished, Run, Running, eventually, is_alive};
pub use rigs::{Slurm, TwoHosts};
pub use scratch::Scratch;

/// A new [`Scratch`] for the `regatta` binary under test.
#[macro_export]
macro_rules! scratch {
    () => {
        $crate::Scratch::new(env!("CARGO_BIN_EXE_regatta"))
    };
}

/// Ends the test as skipped (in CI: failed) unless it has `root` and the named programs or files.
///
/// `need!(root)`, `need!("fio", "strace")`, `need!(root, tool("openmpi5/bin/mpirun"))`.
#[macro_export]
macro_rules! need {
    (root $(, $program:expr)*) => {
        if !$crate::have_root() $(|| !$crate::have($program))* {
            return;
        }
    };
    ($($program:expr),+) => {
        if $(!$crate::have($program))||+ {
            return;
        }
    };
}
