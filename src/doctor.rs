//! `regatta doctor`: says what works on this machine, and the cure for what does not.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use regatta_host::whole_file;
use regatta_node::terminal::say;
use regatta_record::Home;
use regatta_run::doctor;
use regatta_text::printable_lines;

/// Check what works on this machine, and how to get the rest
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  regatta doctor\n  regatta doctor --bundle report.txt")]
pub(crate) struct Args {
    /// Also write what a bug report needs to this file, with no keys or environment values
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Be one rank of a trial of this MPI library
    #[arg(long, hide = true)]
    trial_rank: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout();
    if let Some(library) = &args.trial_rank {
        writeln!(out, "{}", doctor::run_trial_rank(library)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut findings = Vec::new();
    let mut printed = Ok(());
    doctor::check_all(|finding| {
        if printed.is_ok() {
            printed = writeln!(out, "{}", printable_lines(&finding.to_string()));
        }
        findings.push(finding);
    });
    if let Some(path) = &args.bundle {
        whole_file::write(path, doctor::bundle(&Home::from_env(), &findings))
            .context("writing the bundle")?;
        say(&format!("wrote {}; read it before you send it", path.display()));
    }
    printed?;
    let has_failed =
        findings.iter().any(|finding| finding.is_essential && finding.outcome.is_err());
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
