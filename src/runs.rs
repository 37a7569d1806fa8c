//! `regatta runs`: lists and prunes the recorded runs.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use regatta_record::{Header, Home, State};

/// List the recorded runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta runs | tail")]
pub(crate) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let headers: Vec<Header> =
        home.runs()?.iter().filter_map(|run| home.header(run).ok()).collect();
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer(&mut out, &headers)?;
    } else {
        for header in &headers {
            let status = match header.state() {
                State::Live => "live".to_owned(),
                State::Killed => "killed".to_owned(),
                State::Exited(code) => format!("exit {code}"),
            };
            writeln!(out, "{}  {status:8}  {}", header.run, header.command.join(" "))?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
