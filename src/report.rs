//! `regatta report`: what a run's record says.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use regatta_record::{Home, RunId};
use regatta_report::{Comparison, Page, Report};
use serde_json::Value;

/// Show what happened in a run, and what to fix
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta report                    summarise the last run and write its page
  regatta report --json | jq .io    the same for scripts
  regatta report last --against 20260301 -o both.html")]
pub(crate) struct Args {
    /// A run id, a unique prefix of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Show the run beside this one
    #[arg(long, value_name = "RUN")]
    against: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Write the page here instead of in the run's folder
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    #[command(flatten)]
    batch: crate::job_report::Args,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.batch.is_given() {
        return args.batch.run(args.json, args.output.as_deref()).map(|()| ExitCode::SUCCESS);
    }
    let home = Home::from_env();
    let report_of = |name: &str| Report::of(&home.open(&home.find(name)?)?);
    let report = report_of(&args.run)?;
    let other = args.against.as_deref().map(report_of).transpose()?;
    if other.as_ref().is_some_and(|other| other.header.run == report.header.run) {
        anyhow::bail!("both name run {}; `regatta runs` lists the others", report.header.run);
    }
    let (json, summary, page, name) = match &other {
        None => (report.to_json(), report.summary(), report.page(), PAGE.to_owned()),
        Some(against) => {
            let both = Comparison { run: &report, against };
            (
                both.to_json(),
                both.summary(),
                both.page(),
                format!("against-{}.html", against.header.run),
            )
        }
    };
    let mut out = io::stdout().lock();
    if args.json {
        if let Some(path) = &args.output {
            save(&page, path)?;
        }
        writeln!(out, "{json:#}")?;
    } else {
        let path = args.output.unwrap_or_else(|| home.dir(&report.header.run).join(name));
        let saved = save(&page, &path);
        writeln!(out, "{}", summary.join("\n"))?;
        saved?;
        writeln!(out, "  page: {}", path.display())?;
        if let Some(command) = other.and_then(|_| traced(&json)) {
            crate::say(&format!("to predict it on another machine, try: {command}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The command that repeats a report's job with `--trace`, if it has several ranks and no trace.
fn traced(report: &Value) -> Option<String> {
    let ranks = report["ranks"].as_array()?.len();
    let words: Vec<_> = report["command"].as_array()?.iter().filter_map(Value::as_str).collect();
    // A job of several programs has its counts in its command.
    let size = if words.contains(&":") { String::new() } else { format!("-n {ranks} ") };
    let command = crate::printable(&shlex::try_join(words).ok()?);
    (ranks > 1 && report["mpi"].is_null()).then(|| format!("regatta run --trace {size}{command}"))
}

const PAGE: &str = "report.html";

/// Writes the page of a run that has just ended, and says a few lines of it.
pub(crate) fn after_run(home: &Home, run: &RunId) {
    let tell = || -> anyhow::Result<()> {
        let report = Report::of(&home.open(run)?)?;
        crate::say(&report.summary().join("\n"));
        let path = home.dir(run).join(PAGE);
        save(&report.page(), &path)?;
        crate::say(&format!("  page: {}", path.display()));
        Ok(())
    };
    if let Err(error) = tell() {
        crate::say(&format!("warning: {error:#}"));
    }
}

pub(crate) fn save(page: &Page, path: &Path) -> anyhow::Result<()> {
    crate::whole_file::write(path, page.html())
}
