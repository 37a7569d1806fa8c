//! `regatta signal` and `regatta preempt`: act on a live run.

use std::process::ExitCode;
use std::time::Duration;

use regatta_launch::session::Request;
use regatta_node::terminal::say;
use regatta_record::Home;
use regatta_run::live;

/// Send a signal to every rank of a live run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta signal last USR1")]
pub(crate) struct Args {
    /// A run id, a unique prefix of one, or `last`
    run: String,
    /// A name or number, such as TERM or 10
    #[arg(value_parser = regatta_node::signals::parse)]
    signal: i32,
}

/// Give a preemptible run notice, wait for its checkpoint, and end it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta preempt last --grace 120")]
pub(crate) struct PreemptArgs {
    /// A run id, a unique prefix of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// How long to wait for every rank to acknowledge the notice
    #[arg(long, value_name = "TIME", default_value = "60", value_parser = regatta_text::parse_duration)]
    grace: Duration,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    act(&args.run, |run| Request::Signal { run: Some(run), signal: args.signal })
}

pub(crate) fn preempt(args: PreemptArgs) -> anyhow::Result<ExitCode> {
    act(&args.run, |run| Request::Preempt { run, grace: args.grace })
}

fn act(name: &str, request: impl FnOnce(String) -> Request) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let run = live::find(&home, name)?;
    let contact = live::contact(&home, &run)?;
    say(&live::command(&contact, &request(run.to_string()))?);
    Ok(ExitCode::SUCCESS)
}
