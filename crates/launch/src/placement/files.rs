//! Host lists, hostfiles and rankfiles.

use std::collections::BTreeMap;

use regatta_batch::hostlist;
use regatta_batch::{Host, merge};

use super::Pin;
use crate::topology::parse_list;

/// What is wrong in a file. The caller adds the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct FileError {
    line: usize,
    cause: String,
}

/// Reads `a:2,b,node[1-4]:8`.
pub fn parse_hosts(list: &str) -> Result<Vec<Host>, String> {
    let items = hostlist::expand(list).map_err(|error| error.to_string())?;
    let hosts = merge(items.iter().map(|item| host(item)).collect::<Result<Vec<_>, _>>()?);
    if hosts.is_empty() { Err("no host is named".to_owned()) } else { Ok(hosts) }
}

/// Reads `name` or `name:slots`.
fn host(word: &str) -> Result<Host, String> {
    let (name, slots) = match word.split_once(':') {
        // An IPv6 address has several colons, and no count.
        Some((name, count)) if !count.contains(':') => (name, Some(slots(count)?)),
        _ => (word, None),
    };
    // The name becomes an argument of ssh.
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@:%".contains(c);
    if name.is_empty() || name.starts_with('-') || !name.chars().all(allowed) {
        return Err(format!("`{name}` is not a host name"));
    }
    Ok(Host { name: name.to_owned(), slots })
}

fn slots(count: &str) -> Result<u32, String> {
    count.parse().map_err(|_| format!("`{count}` is not a number of slots"))
}

/// Parses the words of each line that has any, after comments are dropped. Spaces around `=` and
/// `:` do not count.
fn parse_lines<T>(
    text: &str,
    mut parse: impl FnMut(&str, &[&str]) -> Result<T, String>,
) -> Result<Vec<T>, FileError> {
    let mut parsed = Vec::new();
    for (index, line) in
        text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']).enumerate()
    {
        let line = line.split('#').next().unwrap_or_default();
        let tighten = |line: &str, sign| Vec::from_iter(line.split(sign).map(str::trim)).join(sign);
        let line = tighten(&tighten(line, "="), ":");
        if let Some((first, rest)) = Vec::from_iter(line.split_whitespace()).split_first() {
            parsed.push(parse(first, rest).map_err(|cause| FileError { line: index + 1, cause })?);
        }
    }
    if parsed.is_empty() {
        return Err(FileError { line: 1, cause: "the file lists nothing".to_owned() });
    }
    Ok(parsed)
}

/// Reads lines of Open MPI's `name slots=N` or Hydra's `name:N`.
pub fn parse_hostfile(text: &str) -> Result<Vec<Host>, FileError> {
    let hosts = parse_lines(text, |name, words| {
        let mut host = host(name)?;
        for word in words {
            match word.to_ascii_lowercase().split_once('=') {
                Some(("slots" | "cpu" | "count", count)) => host.slots = Some(slots(count)?),
                Some(("max_slots" | "max-slots", count)) => {
                    host.slots = host.slots.or(Some(slots(count)?))
                }
                _ => return Err(format!("`{word}` is not understood; write `{name} slots=N`")),
            }
        }
        Ok(host)
    })?;
    Ok(merge(hosts))
}

/// Reads lines of `rank N=HOST slot=CORES`, where cores are `0-3,8` or `PACKAGE:0-3`, joined by `;`.
pub fn parse_rankfile(text: &str) -> Result<Vec<Pin>, FileError> {
    const FORM: &str = "write `rank N=HOST slot=CORES`";
    let mut pins = BTreeMap::new();
    parse_lines(text, |first, words| {
        let [place, slot] = words else { return Err(FORM.to_owned()) };
        let (rank, name) =
            place.split_once('=').filter(|_| first.eq_ignore_ascii_case("rank")).ok_or(FORM)?;
        let rank: usize = rank.parse().map_err(|_| format!("`{rank}` is not a rank"))?;
        let slot = slot.to_ascii_lowercase();
        let list = slot.strip_prefix("slot=").or(slot.strip_prefix("slots=")).ok_or(FORM)?;
        let cores = list.split(';').map(cores).collect::<Option<_>>();
        let cores =
            cores.ok_or_else(|| format!("`{list}` is not a list of cores such as 0-3 or 1:0-3"))?;
        let host = if name.starts_with("+n") { name.to_owned() } else { host(name)?.name };
        match pins.insert(rank, Pin { host, cores }) {
            Some(_) => Err(format!("rank {rank} is placed twice")),
            None => Ok(()),
        }
    })?;
    match (0..pins.len()).find(|rank| !pins.contains_key(rank)) {
        Some(rank) => {
            Err(FileError { line: text.lines().count(), cause: format!("rank {rank} has no line") })
        }
        None => Ok(pins.into_values().collect()),
    }
}

fn cores(text: &str) -> Option<(Option<u32>, Option<std::collections::BTreeSet<u32>>)> {
    let (package, list) = match text.split_once(':') {
        Some((package, list)) => (Some(package.parse().ok()?), list),
        None => (None, text),
    };
    Some((package, if list == "*" { None } else { Some(parse_list(list)?) }))
}
