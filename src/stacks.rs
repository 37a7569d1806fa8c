//! `regatta stacks`: where the ranks or tasks of a run are.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use regatta_launch::session::{Notice, Request};
use regatta_node::terminal::say;
use regatta_record::{Home, Kind, RunId, State};
use regatta_run::{Error, live};
use regatta_stacks::{Capture, Deaths, Occasion, Stacks, TaskStacks};

/// Longer than the launcher itself waits for its nodes.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Show where every rank or task of a live run is, or was when an ended run hung or crashed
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
    if home.header(&run).is_ok_and(|header| header.kind == Kind::Flow) {
        let stacks = of_flow(&home, &run)?;
        let text =
            if args.json { format!("{:#}", stacks.to_json()) } else { stacks.lines().join("\n") };
        writeln!(io::stdout(), "{text}")?;
        return Ok(ExitCode::SUCCESS);
    }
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

/// The stacks of a live flow's tasks, or those that an ended flow has recorded.
fn of_flow(home: &Home, run: &RunId) -> anyhow::Result<TaskStacks> {
    if home.header(run)?.state() == State::Live
        && let Some(stacks) = regatta_flow::live::ask_for_stacks(&home.dir(run))
            .with_context(|| format!("the flow {run} does not answer"))?
    {
        if stacks.groups.is_empty() {
            say(&format!("no task of run {run} is running; `regatta ps` says what they wait for"));
        }
        return Ok(stacks);
    }
    let stacks = home.open(run)?.get::<TaskStacks>()?.filter(|stacks| !stacks.groups.is_empty());
    let stacks = stacks.with_context(|| {
        format!("run {run} has no tasks running, and no stacks were captured while it had")
    })?;
    say(&format!("run {run} is not running; this is its last capture"));
    Ok(stacks)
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
