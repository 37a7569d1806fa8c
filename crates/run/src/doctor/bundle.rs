//! Gathers what a bug report needs into one text, with no key and no value of the environment.

use std::fs;

use regatta_record::{Home, LOG_FILE, RunId};

use super::finding::Finding;

/// How many of the newest runs are described.
const RUNS: usize = 3;
/// How many of the last lines of each one's log are taken.
const LOG_LINES: usize = 2000;
/// Shorter values, such as `1` and `yes`, stand in many places by chance and keep no secret.
const SHORTEST_HIDDEN_VALUE: usize = 5;
const SYSTEM_FILES: [&str; 4] =
    ["/etc/os-release", "/proc/version", "/proc/self/limits", "/proc/self/cgroup"];

/// The text for a bug report, with these findings.
pub fn bundle(home: &Home, findings: &[Finding]) -> String {
    let mut text = format!("regatta {} on {}\n", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let mut add = |title: &str, lines: Vec<String>| {
        text += &format!("\n== {title}\n{}\n", lines.join("\n").trim_end())
    };
    add("checks", findings.iter().map(Finding::to_string).collect());
    for path in SYSTEM_FILES {
        add(path, vec![fs::read_to_string(path).unwrap_or_else(|error| error.to_string())]);
    }
    for run in home.runs().unwrap_or_default().iter().rev().take(RUNS) {
        add(&format!("run {run}"), describe_run(home, run));
    }
    let mut variables: Vec<_> = std::env::vars_os()
        .map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        })
        .collect();
    variables.sort();
    let names: Vec<_> = variables.iter().map(|(name, _)| name.as_str()).collect();
    format!(
        "{}\n== names of the variables that are set\n{}\n",
        hide_values(text, &variables),
        names.join("\n")
    )
}

/// A run's program, its state and its log. Its arguments are left out, since they may hold secrets.
fn describe_run(home: &Home, run: &RunId) -> Vec<String> {
    let mut lines = vec![match home.header(run) {
        Ok(header) => format!(
            "{:?} of {}: {:?}",
            header.kind,
            header.command.first().map_or("", String::as_str),
            header.state()
        ),
        Err(error) => error.to_string(),
    }];
    let log = fs::read(home.dir(run).join(LOG_FILE)).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    lines
        .extend(log.lines().skip(log.lines().count().saturating_sub(LOG_LINES)).map(str::to_owned));
    lines
}

/// Puts `$NAME` wherever the value of a variable stands.
fn hide_values(mut text: String, variables: &[(String, String)]) -> String {
    let mut hidden: Vec<_> =
        variables.iter().filter(|(_, value)| value.len() >= SHORTEST_HIDDEN_VALUE).collect();
    // A value may hold another, as a path holds the home folder.
    hidden.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    for (name, value) in hidden {
        text = text.replace(value, &format!("${name}"));
    }
    text
}
