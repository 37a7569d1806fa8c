//! `regatta stacks`: where the ranks of a run are.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use regatta_launch::session::{Notice, Request};
use regatta_node::terminal::say;
use regatta_record::{Home, RunId};
use regatta_run::{Error, live};
use regatta_stacks::{Capture, Deaths, Occasion, Stacks};

/// Longer than the launcher itself waits for its nodes.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Show where every rank of a live run is, or was when an ended run hung or crashed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta stacks
  regatta stacks --json | jq '.groups[0]'")]
pub(crate) struct Args {
    /// A run id, a unique prefix of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let run = live::find(&home, &args.run)?;
    let capture = match ask_launcher(&home, &run) {
        Ok(Some(capture)) => capture,
        Ok(None) => recorded(&home, &run)?,
        // A run that was killed leaves its contact behind.
        Err(error) => recorded(&home, &run).map_err(|_| error)?,
    };
    let text =
        if args.json { format!("{:#}", capture.to_json()) } else { capture.lines().join("\n") };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// The stacks of a run's ranks, unless it has ended.
fn ask_launcher(home: &Home, run: &RunId) -> anyhow::Result<Option<Capture>> {
    let contact = match live::contact(home, run) {
        Err(Error::NotRunning(_)) => return Ok(None),
        contact => contact?,
    };
    let request = Request::Stacks { run: run.to_string(), occasion: Occasion::Asked };
    let answer = regatta_launch::ask(&contact, &request, Some(TIME_LIMIT));
    match answer.with_context(|| format!("the launcher of run {run} does not answer"))? {
        Notice::Stacks(stacks) => Ok(Some(stacks.capture)),
        Notice::Done(Err(cause)) => bail!(cause),
        _ => Ok(None),
    }
}

fn recorded(home: &Home, run: &RunId) -> anyhow::Result<Capture> {
    let record = home.open(run)?;
    let crashes = record.get::<Deaths>()?.and_then(|deaths| deaths.to_capture());
    let stacks = record.get::<Stacks>()?.map(|stacks| stacks.capture);
    let capture = crashes.or(stacks).with_context(|| {
        format!("run {run} has no ranks running, and no stacks were captured while it had")
    })?;
    say(&format!("run {run} is not running; this is its last capture"));
    Ok(capture)
}
