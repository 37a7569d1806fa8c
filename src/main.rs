//! The `regatta` command line. Each command has a file that parses its flags and prints its result.

use std::process::ExitCode;

use clap::Parser;

/// Launch, compose, watch, bind and predict parallel jobs.
#[derive(Parser)]
#[command(name = "regatta", version)]
struct Cli {}

fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
