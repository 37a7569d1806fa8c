//! The end of each rank's output, in case that rank is the one that fails.

use std::collections::HashMap;

/// What is kept of each rank, and the lines of that which are given.
const KEPT_BYTES: usize = 400;
const LINES: usize = 4;
/// How much of the end of each piece of output is looked at.
const SEARCHED_BYTES: usize = 2048;

/// Whether a line is of the stack that a library prints as a rank dies, which would crowd out what
/// the rank itself last said. Open MPI, UCX and gfortran print these.
fn is_backtrace(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let has_process_prefix =
        line.starts_with('[') && line.split(']').next().is_some_and(|tag| tag.contains(':'));
    let is_of_open_mpi = has_process_prefix
        && (line.contains("ignal") || line.contains("] *** ") || line.contains("] Failing"));
    let is_of_gfortran =
        (line.starts_with('#') && line.contains(" 0x")) || line.starts_with("\tat ");
    is_of_open_mpi || is_of_gfortran || line.contains("[0x") || line.starts_with("====")
}

/// The last bytes that each rank wrote, to either stream.
#[derive(Clone, Default)]
pub struct LastLines(HashMap<u32, Vec<u8>>);

impl LastLines {
    /// Takes a piece of a rank's output.
    pub fn push(&mut self, rank: u32, bytes: &[u8]) {
        let kept = self.0.entry(rank).or_default();
        let tail = &bytes[bytes.len().saturating_sub(SEARCHED_BYTES)..];
        for line in tail.split_inclusive(|&byte| byte == b'\n').filter(|line| !is_backtrace(line)) {
            kept.extend_from_slice(line);
        }
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
        kept.shrink_to(2 * KEPT_BYTES);
    }

    /// A rank's last few lines that are not blank.
    pub fn of(&self, rank: u32) -> Vec<String> {
        let kept = self.0.get(&rank).map(Vec::as_slice).unwrap_or_default();
        let text = String::from_utf8_lossy(kept);
        let mut lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        // The first may have lost its beginning.
        if kept.len() == KEPT_BYTES && lines.len() > 1 {
            lines.remove(0);
        }
        lines[lines.len().saturating_sub(LINES)..].iter().map(|&line| line.into()).collect()
    }
}
