//! The `regatta` command line. Each command has a file that parses its flags and prints its result.

mod bind;
mod calibrate;
mod flow;
mod predict;
mod report;
mod runs;
mod top;
mod watch;
mod why;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Launch, compose, watch, bind and predict parallel jobs.
#[derive(Parser)]
#[command(name = "regatta", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Flow(flow::Args),
    Why(why::Args),
    Bind(bind::Args),
    Calibrate(calibrate::Args),
    Predict(predict::Args),
    Runs(runs::Args),
    Report(report::Args),
    Watch(watch::Args),
    Top(top::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Flow(args) => flow::run(args),
        Command::Why(args) => why::run(args),
        Command::Bind(args) => bind::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Predict(args) => predict::run(args),
        Command::Runs(args) => runs::run(args),
        Command::Report(args) => report::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Top(args) => top::run(args),
    };
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// Whether the reader of our output, such as `head`, has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let kind = kind.or_else(|| error.downcast_ref::<serde_json::Error>()?.io_error_kind());
    kind == Some(io::ErrorKind::BrokenPipe)
}
