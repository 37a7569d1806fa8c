//! The `regatta` command line. Each command has a file that parses its flags and prints its result.

mod agent;
mod bind;
mod cache;
mod calibrate;
mod cluster;
mod doctor;
mod flow;
mod job_report;
mod live;
mod manuals;
mod observe;
mod pool;
mod predict;
mod ps;
mod report;
mod run;
mod runs;
mod signal;
mod sites;
mod stacks;
mod top;
mod watch;
mod why;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Launch, compose, watch, bind and predict parallel jobs.
#[derive(Parser)]
#[command(name = "regatta", version, max_term_width = 100)]
#[command(after_help = "Example:\n  regatta run -n 2 --report lmp -in in.melt")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Flow(flow::Args),
    Sites(sites::Args),
    Why(why::Args),
    Run(Box<run::Args>),
    Pool(pool::Args),
    Ps(ps::Args),
    Stacks(stacks::Args),
    Signal(signal::Args),
    Preempt(signal::PreemptArgs),
    #[command(hide = true)]
    Agent(agent::Args),
    #[command(hide = true)]
    Rank(run::foreign::Args),
    Doctor(doctor::Args),
    Bind(bind::Args),
    Calibrate(calibrate::Args),
    Predict(predict::Args),
    Cache(cache::Args),
    Runs(runs::Args),
    Report(report::Args),
    Watch(watch::Args),
    Top(top::Args),
    #[command(hide = true)]
    Manuals(manuals::Args),
}

/// Reads the command line. Called through a link with another tool's name, it is that tool's.
fn command() -> Command {
    let words = Vec::from_iter(std::env::args_os());
    let name = words.first().and_then(|name| Path::new(name).file_name()?.to_str());
    let run = |words: &[OsString]| Command::Run(Box::new(run::Args::read(words)));
    match (name, words.get(1).and_then(|word| word.to_str())) {
        (Some("mpirun" | "mpiexec"), _) => run(&words[1..]),
        (_, Some("run")) => run(&words[2..]),
        (Some("swift"), _) => {
            Cli::parse_from(["regatta".into(), "flow".into()].iter().chain(&words[1..])).command
        }
        _ => Cli::parse().command,
    }
}

fn main() -> ExitCode {
    regatta_node::signals::survive_file_size_limit();
    regatta_node::log::start(0);
    let result = match command() {
        Command::Flow(args) => flow::run(args),
        Command::Sites(args) => sites::run(args),
        Command::Why(args) => why::run(args),
        Command::Run(args) => run::run(*args),
        Command::Pool(args) => pool::run(args),
        Command::Ps(args) => ps::run(args),
        Command::Stacks(args) => stacks::run(args),
        Command::Signal(args) => signal::run(args),
        Command::Preempt(args) => signal::preempt(args),
        Command::Agent(args) => agent::run(args),
        Command::Rank(args) => run::foreign::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Bind(args) => bind::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Cache(args) => cache::run(args),
        Command::Predict(args) => predict::run(args),
        Command::Runs(args) => runs::run(args),
        Command::Report(args) => report::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Top(args) => top::run(args),
        Command::Manuals(args) => manuals::run(args),
    };
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        say(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// Whether the reader of our output, such as `head`, has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let kind = kind.or_else(|| error.downcast_ref::<serde_json::Error>()?.io_error_kind());
    kind == Some(io::ErrorKind::BrokenPipe)
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Users' text on one line, with nothing in it that a terminal would obey.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
