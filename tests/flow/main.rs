//! `regatta flow` and `regatta why`, as users run them.

mod apps;
mod command_line;
mod configuration;
mod examples;
mod findings;
mod manual;
mod observed;
mod provenance;
mod random_edits;
mod remote;
mod reruns;
mod resources;
mod resume;
mod rigs;
mod safety;
mod slurm;

use regatta_testkit::{Run, Scratch, scratch};

/// Declares `file`, and `sh`, an app that runs a shell command with its output's name as `$1`.
const SHELL: &str = "type file;
app (file o) sh(string code) { sh \"-c\" code \"sh\" @o; }
app (file o) cat(file i[]) { cat filenames(i) stdout=@o; }
";

/// A folder that holds `main.swift`, which starts with [`SHELL`].
fn project(script: &str) -> Scratch {
    let scratch = scratch!();
    scratch.write("main.swift", format!("{SHELL}{script}"));
    scratch
}

/// `regatta flow`, untouched by the tester's own Swift configuration. Apps find the folder in
/// `$HOME`.
fn flow(scratch: &Scratch, words: &str) -> std::process::Command {
    let mut command = scratch.regatta(&format!("flow {words}"));
    command.env("HOME", scratch.dir()).env_remove("SWIFT_SITE_CONF");
    command
}

fn report(scratch: &Scratch) -> serde_json::Value {
    scratch.regatta("report --json").ok().json()
}

/// The names in the folder, but for the home of the records and what is kept for reruns and
/// debugging.
fn listing(scratch: &Scratch) -> Vec<String> {
    let entries = std::fs::read_dir(scratch.dir()).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| !["regatta-home", "_concurrent", "_failed"].contains(&name.as_str()));
    names.sort();
    names
}

fn wait_for_line(scratch: &Scratch, name: &str) -> String {
    regatta_testkit::eventually(name, || {
        std::fs::read_to_string(scratch.path(name)).is_ok_and(|text| text.ends_with('\n'))
    });
    scratch.read(name)
}
