//! `regatta report`: what a run's record says.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use regatta_host::whole_file;
use regatta_node::terminal::say;
use regatta_record::{Home, RunId};
use regatta_report::{Comparison, Page, Report};
use serde_json::Value;

/// The name of a run's page in its folder.
const PAGE: &str = "report.html";

/// Show where a run's time went, and what to fix; also while it runs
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

/// A report, or a comparison of two, in each of its forms.
struct Forms {
    json: Value,
    summary: Vec<String>,
    page: Page,
    /// Where the page goes unless the user names a place.
    page_path: PathBuf,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.batch.is_given() {
        return args.batch.run(args.json, args.output.as_deref()).map(|()| ExitCode::SUCCESS);
    }
    let home = Home::from_env();
    let report_of = |name: &str| Report::of(&home.open(&home.find(name)?)?);
    let report = report_of(&args.run)?;
    let folder = home.dir(&report.header.run);
    let Some(against) = args.against.as_deref().map(report_of).transpose()? else {
        let page_path = folder.join(PAGE);
        let forms = Forms {
            json: report.to_json(),
            summary: report.summary(),
            page: report.page(),
            page_path,
        };
        return print(forms, &args);
    };
    if against.header.run == report.header.run {
        anyhow::bail!("both name run {}; `regatta runs` lists the others", report.header.run);
    }
    let both = Comparison { run: &report, against: &against };
    let page_path = folder.join(format!("against-{}.html", against.header.run));
    let code = print(
        Forms { json: both.to_json(), summary: both.summary(), page: both.page(), page_path },
        &args,
    )?;
    if !args.json
        && let Some(command) = report.command_to_trace()
    {
        say(&format!("to predict it on another machine, try: {command}"));
    }
    Ok(code)
}

fn print(forms: Forms, args: &Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    if args.json {
        if let Some(path) = &args.output {
            save(&forms.page, path)?;
        }
        writeln!(out, "{:#}", forms.json)?;
    } else {
        let path = args.output.as_ref().unwrap_or(&forms.page_path);
        let saved = save(&forms.page, path);
        writeln!(out, "{}", forms.summary.join("\n"))?;
        saved?;
        writeln!(out, "  page: {}", path.display())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes the page of a run that has just ended, and says a few lines of it.
pub(crate) fn after_run(home: &Home, run: &RunId) {
    let tell = || -> anyhow::Result<()> {
        let report = Report::of(&home.open(run)?)?;
        say(&report.summary().join("\n"));
        let path = home.dir(run).join(PAGE);
        save(&report.page(), &path)?;
        say(&format!("  page: {}", path.display()));
        Ok(())
    };
    if let Err(error) = tell() {
        say(&format!("warning: {error:#}"));
    }
}

pub(crate) fn save(page: &Page, path: &Path) -> anyhow::Result<()> {
    Ok(whole_file::write(path, page.html())?)
}
