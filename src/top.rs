//! `regatta top`: the node's jobs by their I/O, live.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use regatta_watch::top::{Grouping, Top};

/// Show which jobs are doing I/O on this node, down to mounts and files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta top
  regatta top --by mount
  regatta top --json | jq '.jobs[].files'

It asks `regatta watch`; with none running it needs root. Off a terminal it prints one table.")]
pub(crate) struct Args {
    /// Print every job's totals as one JSON document
    #[arg(long)]
    json: bool,
    /// What each row is the sum of
    #[arg(long, value_name = "WHAT", default_value = "job", conflicts_with = "json")]
    by: By,
    /// Watch this cgroup directly, instead of asking `regatta watch`
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Job,
    User,
    Mount,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let grouping = match args.by {
        By::Job => Grouping::Job,
        By::User => Grouping::User,
        By::Mount => Grouping::Mount,
    };
    let top = Top::open(args.cgroup)?;
    if args.json {
        writeln!(io::stdout(), "{:#}", top.json()?)?;
    } else if io::stdin().is_terminal() && io::stdout().is_terminal() {
        top.interact(grouping)?;
    } else {
        writeln!(io::stdout(), "{}", top.table(grouping)?.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
