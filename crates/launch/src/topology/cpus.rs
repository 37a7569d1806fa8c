//! Sets of processors, and the ways in which they are written.

use std::collections::BTreeSet;
use std::path::Path;

/// Far more than the kernel's limit of 8,192 processors.
const MAX_CPUS: u32 = 1 << 16;

/// Processors, by the kernel's numbers.
pub(crate) type Cpus = BTreeSet<u32>;

/// Reads a list such as `0-3,8`.
pub(crate) fn parse_list(text: &str) -> Option<Cpus> {
    let mut numbers = Cpus::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        if first > last || last >= MAX_CPUS {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
}

/// Reads a hexadecimal mask such as `0xf0`, which must name some processor.
pub(crate) fn parse_mask(text: &str) -> Option<Cpus> {
    let digits = text.trim().trim_start_matches("0x");
    let mut cpus = Cpus::new();
    for (first, digit) in (0..MAX_CPUS).step_by(4).zip(digits.chars().rev()) {
        let bits = digit.to_digit(16)?;
        cpus.extend((0..4).filter(|bit| bits & (1 << bit) != 0).map(|bit| first + bit));
    }
    (!cpus.is_empty()).then_some(cpus)
}

/// Reads a file of the kernel's that holds a list.
pub(super) fn read_list(file: &Path) -> Option<Cpus> {
    parse_list(&std::fs::read_to_string(file).ok()?)
}

/// Writes ascending numbers as a list such as `0-3,8`.
pub(crate) fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers = Vec::from_iter(numbers);
    let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}
