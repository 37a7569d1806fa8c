//! Host lists, hostfiles and rankfiles.

use std::collections::BTreeMap;

use regatta_batch::{Host, hostlist, merge};

use super::policy::{Pin, PinnedCores};
use crate::topology::parse_list;

/// What is wrong in a file, and where. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct FileError {
    line: usize,
    cause: LineError,
}

/// What is wrong in a list of hosts, or on one line of a file.
#[derive(Debug, thiserror::Error)]
pub enum LineError {
    /// A list is not in Slurm's notation.
    #[error(transparent)]
    List(#[from] hostlist::Error),
    /// A list is empty.
    #[error("no host is named")]
    NoHost,
    /// A file has only comments and blank lines.
    #[error("the file lists nothing")]
    Empty,
    /// A word is not what must stand there, such as "a host name".
    #[error("`{0}` is not {1}")]
    Not(String, &'static str),
    /// A word follows this host's name that is no setting.
    #[error("`{0}` is not understood; write `{1} slots=N`")]
    UnknownSetting(String, String),
    /// A rankfile's line has another form.
    #[error("write `rank N=HOST slot=CORES`")]
    NotAPin,
    /// A topology's line has another form.
    #[error("write `SwitchName=NAME Nodes=LIST` or `SwitchName=NAME Switches=LIST`")]
    NotASwitch,
    /// A rankfile has two lines for this rank.
    #[error("rank {0} is placed twice")]
    PlacedTwice(usize),
    /// A rankfile skips this rank.
    #[error("rank {0} has no line")]
    NotPlaced(usize),
}

/// Reads `a:2,b,node[1-4]:8`.
pub fn parse_hosts(list: &str) -> Result<Vec<Host>, LineError> {
    let items = hostlist::expand(list)?;
    let hosts = merge(items.iter().map(|item| host(item)).collect::<Result<Vec<_>, _>>()?);
    if hosts.is_empty() { Err(LineError::NoHost) } else { Ok(hosts) }
}

/// Reads `name` or `name:slots`.
fn host(word: &str) -> Result<Host, LineError> {
    let (name, slots) = match word.split_once(':') {
        // An IPv6 address has several colons, and no count.
        Some((name, count)) if !count.contains(':') => (name, Some(slots(count)?)),
        _ => (word, None),
    };
    // The name becomes an argument of ssh.
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@:%".contains(c);
    if name.is_empty() || name.starts_with('-') || !name.chars().all(allowed) {
        return Err(LineError::Not(name.into(), "a host name"));
    }
    Ok(Host { name: name.to_owned(), slots })
}

fn slots(count: &str) -> Result<u32, LineError> {
    count.parse().map_err(|_| LineError::Not(count.into(), "a number of slots"))
}

/// Parses the words of each line that has any, after comments are dropped. Spaces around `=` and
/// `:` do not count.
pub(crate) fn parse_lines<T>(
    text: &str,
    mut parse: impl FnMut(&[&str]) -> Result<T, LineError>,
) -> Result<Vec<T>, FileError> {
    let text = regatta_text::as_unix_text(text);
    let tighten = |line: &str, sign| Vec::from_iter(line.split(sign).map(str::trim)).join(sign);
    let mut parsed = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let uncommented = line.split('#').next().unwrap_or_default();
        let line = tighten(&tighten(uncommented, "="), ":");
        let words: Vec<_> = line.split_whitespace().collect();
        if !words.is_empty() {
            parsed.push(parse(&words).map_err(|cause| FileError { line: number, cause })?);
        }
    }
    if parsed.is_empty() {
        return Err(FileError { line: 1, cause: LineError::Empty });
    }
    Ok(parsed)
}

/// Reads lines of Open MPI's `name slots=N` or Hydra's `name:N`.
pub fn parse_hostfile(text: &str) -> Result<Vec<Host>, FileError> {
    let hosts = parse_lines(text, |words| {
        let mut host = host(words[0])?;
        for word in &words[1..] {
            match word.to_ascii_lowercase().split_once('=') {
                Some(("slots" | "cpu" | "count", count)) => host.slots = Some(slots(count)?),
                Some(("max_slots" | "max-slots", count)) => {
                    host.slots = host.slots.or(Some(slots(count)?));
                }
                _ => return Err(LineError::UnknownSetting((*word).into(), words[0].into())),
            }
        }
        Ok(host)
    })?;
    Ok(merge(hosts))
}

/// Reads lines of `rank N=HOST slot=CORES`, where cores are `0-3,8` or `PACKAGE:0-3`, joined by `;`.
pub fn parse_rankfile(text: &str) -> Result<Vec<Pin>, FileError> {
    let mut pins = BTreeMap::new();
    parse_lines(text, |words| {
        let (rank, pin) = pin(words)?;
        match pins.insert(rank, pin) {
            Some(_) => Err(LineError::PlacedTwice(rank)),
            None => Ok(()),
        }
    })?;
    match (0..pins.len()).find(|rank| !pins.contains_key(rank)) {
        Some(rank) => {
            Err(FileError { line: text.lines().count(), cause: LineError::NotPlaced(rank) })
        }
        None => Ok(pins.into_values().collect()),
    }
}

fn pin(words: &[&str]) -> Result<(usize, Pin), LineError> {
    let [keyword, place, slot] = words else { return Err(LineError::NotAPin) };
    if !keyword.eq_ignore_ascii_case("rank") {
        return Err(LineError::NotAPin);
    }
    let (rank, name) = place.split_once('=').ok_or(LineError::NotAPin)?;
    let rank = rank.parse().map_err(|_| LineError::Not(rank.into(), "a rank"))?;
    let slot = slot.to_ascii_lowercase();
    let list = slot.strip_prefix("slot=").or(slot.strip_prefix("slots="));
    let list = list.ok_or(LineError::NotAPin)?;
    let cores = list.split(';').map(pinned_cores).collect::<Option<_>>();
    let cores = cores.ok_or(LineError::Not(list.into(), "a list of cores such as 0-3 or 1:0-3"))?;
    let host = if name.starts_with("+n") { name.to_owned() } else { host(name)?.name };
    Ok((rank, Pin { host, cores }))
}

fn pinned_cores(text: &str) -> Option<PinnedCores> {
    let (package, list) = match text.split_once(':') {
        Some((package, list)) => (Some(package.parse().ok()?), list),
        None => (None, text),
    };
    let positions = if list == "*" { None } else { Some(parse_list(list)?) };
    Some(PinnedCores { package, positions })
}
