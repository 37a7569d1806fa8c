//! `regatta ps`: lists the live jobs.

use std::io::{self, Write};
use std::process::ExitCode;

use regatta_launch::session::{JobStatus, RankStatus};
use regatta_record::{Home, State};
use serde_json::json;

use crate::live;

/// List live jobs with their ranks, hosts and pids
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta ps")]
pub(crate) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (home, mut jobs) = (Home::from_env(), Vec::new());
    for run in home.runs()? {
        let is_dead = || home.header(&run).is_ok_and(|header| header.state() != State::Live);
        let Ok(Some(contact)) =
            live::run(&home, &run).map(|contact| contact.filter(|_| !is_dead()))
        else {
            continue;
        };
        match live::status(&contact) {
            // A pool also tells of its other runs.
            Ok(status) => {
                jobs.extend(status.jobs.into_iter().filter(|job| job.run == run.as_str()))
            }
            Err(error) => crate::say(&format!("warning: run {run} does not answer: {error:#}")),
        }
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        writeln!(out, "{}", json!(Vec::from_iter(jobs.iter().map(job_json))))?;
    } else {
        print(&mut out, &jobs)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn job_json(job: &JobStatus) -> serde_json::Value {
    let rank = |rank: &RankStatus| json!({"rank": rank.rank, "host": rank.host, "pid": rank.pid});
    json!({
        "run": job.run,
        "namespace": job.nspace,
        "command": job.command,
        "preemptible": job.preemptible,
        "ranks": Vec::from_iter(job.ranks.iter().map(rank)),
    })
}

fn print(out: &mut impl Write, jobs: &[JobStatus]) -> io::Result<()> {
    let hosts = jobs.iter().flat_map(|job| &job.ranks).map(|rank| rank.host.len());
    let width = hosts.max().unwrap_or(0).max("HOST".len());
    writeln!(out, "{:24}  {:>5}  {:width$}  {:>7}  COMMAND", "RUN", "RANK", "HOST", "PID")?;
    for job in jobs {
        for RankStatus { rank, host, pid, .. } in &job.ranks {
            let pid = pid.map_or("-".to_owned(), |pid| pid.to_string());
            writeln!(
                out,
                "{:24}  {rank:>5}  {host:width$}  {pid:>7}  {}",
                job.run,
                crate::printable(&job.command)
            )?;
        }
    }
    Ok(())
}
