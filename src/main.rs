//! The `regatta` command line. Each command has a file that parses its flags and prints its result.

mod agent;
mod bind;
mod cache;
mod calibrate;
mod cluster;
mod doctor;
mod flow;
mod job_report;
mod live_flow;
mod manuals;
mod observe;
mod pool;
mod predict;
mod ps;
mod rank;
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
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

/// Launch, compose, watch, bind and predict parallel jobs.
#[derive(Parser)]
#[command(name = "regatta", version, max_term_width = 100)]
#[command(after_help = "Example:\n  regatta run -n 2 --report lmp -in in.melt")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show the log on standard error; twice for more
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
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
    Rank(rank::Args),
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
fn read_command_line() -> Cli {
    let words: Vec<OsString> = std::env::args_os().collect();
    let Some((program, words)) = words.split_first() else { return Cli::parse() };
    let is_verbose =
        |word: &&OsString| ["-v", "-vv", "-vvv", "--verbose"].iter().any(|flag| word == flag);
    let (leading, rest) = words.split_at(words.iter().take_while(is_verbose).count());
    let run = |words: &[OsString]| {
        let args = run::read(words);
        Cli { verbose: args.verbose, command: Command::Run(Box::new(args)) }
    };
    match Path::new(program).file_name().and_then(|name| name.to_str()) {
        Some("mpirun" | "mpiexec" | "mpiexec.hydra") => run(words),
        _ if rest.first().is_some_and(|word| word == "run") => run(&[leading, &rest[1..]].concat()),
        Some("swift") => Cli::parse_from(["regatta".into(), "flow".into()].iter().chain(words)),
        _ => Cli::parse(),
    }
}

fn main() -> ExitCode {
    regatta_node::signals::survive_file_size_limit();
    let Cli { command, verbose } = read_command_line();
    regatta_node::log::start(verbose);
    let result = match command {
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
        Command::Rank(args) => rank::run(args),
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
        regatta_node::terminal::say_error(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Whether the reader of our output, such as `head`, has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let kind = kind.or_else(|| error.downcast_ref::<serde_json::Error>()?.io_error_kind());
    kind == Some(io::ErrorKind::BrokenPipe)
}
