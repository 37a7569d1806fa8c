//! `regatta runs`: lists and prunes the recorded runs.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use rayon::prelude::*;
use regatta_node::terminal::say;
use regatta_record::{Header, Home, State};
use regatta_text::printable;
use serde_json::json;

/// List the recorded runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  regatta runs | tail\n  regatta runs prune --keep 100")]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete old records, but for live and resumable runs and those that made a file that still exists
    #[command(after_help = "Example:\n  regatta runs prune --keep 0 --dry-run")]
    Prune {
        /// Keep this many of the newest runs too
        #[arg(long, value_name = "N", default_value_t = 10)]
        keep: usize,
        /// List the runs that would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let mut out = BufWriter::new(io::stdout().lock());
    match args.action {
        Some(Action::Prune { keep, dry_run }) => prune(&home, keep, dry_run, &mut out)?,
        None => list(&home, args.json, &mut out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn list(home: &Home, json: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let headers: Vec<Header> =
        home.runs()?.par_iter().filter_map(|run| home.header(run).ok()).collect();
    if json {
        return Ok(writeln!(out, "{}", json!(Vec::from_iter(headers.iter().map(run_json))))?);
    } else if headers.is_empty() {
        say(&format!("no runs are recorded in {}", home.root().display()));
    }
    for header in &headers {
        let status =
            header.exit_code.map_or(state(header).to_owned(), |code| format!("exit {code}"));
        let time = header.wall_s.map_or(String::new(), |seconds| format!("{seconds:.1} s"));
        writeln!(
            out,
            "{}  {status:8}  {time:>9}  {}",
            header.run,
            printable(&header.command.join(" "))
        )?;
    }
    Ok(())
}

fn state(header: &Header) -> &'static str {
    match header.state() {
        State::Live => "live",
        State::Killed => "killed",
        State::Exited(_) => "ended",
    }
}

fn run_json(header: &Header) -> serde_json::Value {
    json!({
        "run": header.run,
        "kind": header.kind,
        "command": header.command,
        "state": state(header),
        "started": header.started,
        "exit_code": header.exit_code,
        "wall_s": header.wall_s,
    })
}

fn prune(home: &Home, keep: usize, dry_run: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let all = home.runs()?;
    let total = all.len();
    let runs = regatta_run::prunable_runs(home, &all, keep)?;
    for run in &runs {
        if dry_run { writeln!(out, "{run}")? } else { home.remove(run)? }
    }
    let verb = if dry_run { "would delete" } else { "deleted" };
    say(&format!("{verb} {} of {total} runs", runs.len()));
    Ok(())
}
