//! `regatta signal` and `regatta preempt`: act on a live run.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use regatta_launch::session::Request;
use regatta_node::terminal::say;
use regatta_record::Home;
use regatta_run::live;

use crate::live_flow::LiveFlow;

/// Send a signal to every rank of a live run, or to a live flow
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
    let home = Home::from_env();
    let run = live::find(&home, &args.run)?;
    if let Some(flow) = LiveFlow::find(&home, &run) {
        regatta_flow::live::send_signal(&flow.header, &home.dir(&run), args.signal)
            .with_context(|| format!("cannot signal the flow {run}"))?;
        say(&format!("sent {} to the flow {run}", regatta_node::signals::name(args.signal)));
        return Ok(ExitCode::SUCCESS);
    }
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
