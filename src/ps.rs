//! `regatta ps`: lists the live jobs and flows.

use std::io::{self, Write};
use std::process::ExitCode;

use regatta_launch::session::{JobStatus, RankStatus};
use regatta_node::log::Few;
use regatta_record::Home;
use regatta_run::live::{self, Activity, LiveRun};
use regatta_text::printable;
use serde_json::{Value, json};

use crate::live_flow::LiveFlow;

/// List live jobs with their ranks, hosts and pids, and live flows with their tasks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta ps")]
pub(crate) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// With --json, list the runs that have no job yet too
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let runs = live::runs(&home)?;
    let flows = Vec::from_iter(home.runs()?.iter().filter_map(|run| LiveFlow::find(&home, run)));
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        let listed =
            runs.iter().filter(|run| args.all || matches!(run.activity, Activity::Running(_)));
        let entries = listed.flat_map(run_json).chain(flows.iter().map(LiveFlow::json));
        writeln!(out, "{}", Value::from_iter(entries))?;
    } else {
        if !runs.is_empty() || flows.is_empty() {
            print(&mut out, &runs)?;
        }
        for flow in &flows {
            flow.print(&mut out)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// An entry for each of a run's jobs, or one for the run if it has none yet.
fn run_json(run: &LiveRun) -> Vec<Value> {
    let (state, waiting_for) = match &run.activity {
        Activity::Running(jobs) => return jobs.iter().map(job_json).collect(),
        Activity::Starting(hosts) => ("starting", hosts.as_slice()),
        Activity::Queued => ("queued", [].as_slice()),
    };
    vec![json!({
        "run": run.run,
        "namespace": "",
        "command": run.command,
        "preemptible": false,
        "ranks": [],
        "state": state,
        "waiting_for": waiting_for,
    })]
}

pub(crate) fn job_json(job: &JobStatus) -> Value {
    let rank = |rank: &RankStatus| json!({"rank": rank.rank, "host": rank.host, "pid": rank.pid});
    json!({
        "run": job.run,
        "namespace": job.nspace,
        "command": job.command,
        "preemptible": job.preemptible,
        "ranks": Value::from_iter(job.ranks.iter().map(rank)),
        "state": "running",
    })
}

/// The cells of a run's lines: its id, a rank, a host, a pid and a command.
fn rows(run: &LiveRun) -> Vec<[String; 5]> {
    let none = || "-".to_owned();
    let state = match &run.activity {
        Activity::Running(jobs) => {
            let row = |job: &JobStatus, rank: &RankStatus| {
                let pid = rank.pid.map_or_else(none, |pid| pid.to_string());
                [
                    job.run.clone(),
                    rank.rank.to_string(),
                    rank.host.clone(),
                    pid,
                    job.command.clone(),
                ]
            };
            return jobs
                .iter()
                .flat_map(|job| job.ranks.iter().map(|rank| row(job, rank)))
                .collect();
        }
        Activity::Starting(hosts) if hosts.is_empty() => "starting".to_owned(),
        Activity::Starting(hosts) => format!("starting, waits for {}", Few(hosts)),
        Activity::Queued => "waits for slots".to_owned(),
    };
    vec![[run.run.to_string(), none(), none(), none(), format!("{} ({state})", run.command)]]
}

fn print(out: &mut impl Write, runs: &[LiveRun]) -> io::Result<()> {
    let heading = ["RUN", "RANK", "HOST", "PID", "COMMAND"].map(str::to_owned);
    let table: Vec<_> = [heading].into_iter().chain(runs.iter().flat_map(rows)).collect();
    let width = table.iter().map(|[_, _, host, ..]| host.len()).max().unwrap_or(0);
    for [run, rank, host, pid, command] in table {
        writeln!(
            out,
            "{}",
            printable(&format!("{run:24}  {rank:>5}  {host:width$}  {pid:>7}  {command}"))
        )?;
    }
    Ok(())
}
