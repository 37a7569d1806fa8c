//! `regatta cache`: what a program would gain if some of its accesses went round the caches.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use regatta_cache::{Accesses, Study, valgrind};
use regatta_node::terminal::say;
use regatta_record::{Home, Kind};
use regatta_report::Unit;
use regatta_sim::machine::{MachineFile, Setting};
use regatta_text::printable_lines;

use crate::predict::text;

/// Simulate a program's caches, and find the lines worth making non-temporal
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta cache -- ./kernel 1000          build with -g to see source lines; needs valgrind
  regatta cache --bypass kernel.c:42 -- ./kernel 1000
  regatta cache addresses.txt --set cache.l2.size=2MiB --json")]
pub(crate) struct Args {
    /// A file of addresses, or a run whose command is run again as one process [default: last]
    #[arg(value_name = "RUN|ADDRESS_TRACE", conflicts_with = "program")]
    source: Option<String>,
    /// A program to run under Valgrind, a thousand times slower than usual
    #[arg(last = true, value_name = "PROG")]
    program: Vec<OsString>,
    /// Take the caches from this machine
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<String>,
    /// Change one key of the machine
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Setting>,
    /// Choose the accesses of the static policy, by source line or instruction address
    #[arg(long, value_name = "FILE:LINE|0xADDRESS")]
    bypass: Vec<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = match &args.machine {
        Some(name) => MachineFile::open(name)?,
        None => MachineFile::parse("[cache]", "the default machine")?,
    };
    let cache = file.machine(&args.set)?.cache;
    let study = Study::new(&accesses(&args)?, &cache, &args.bypass)?;
    let shown = if args.json {
        serde_json::to_string_pretty(&study)?
    } else {
        printable_lines(&summary(&study, &args).join("\n"))
    };
    writeln!(io::stdout(), "{shown}")?;
    Ok(ExitCode::SUCCESS)
}

/// The addresses of the program, the file or the run that the user named.
fn accesses(args: &Args) -> anyhow::Result<Accesses> {
    if !args.program.is_empty() {
        return under_valgrind(&args.program, Path::new("."));
    }
    let source = args.source.as_deref().unwrap_or("last");
    if crate::predict::names_a_file(source) {
        return Ok(Accesses::open(Path::new(source))?);
    }
    let home = Home::from_env();
    let header = home.header(&home.find(source)?)?;
    ensure!(header.kind == Kind::Run, "run {} is a workflow, not one program", header.run);
    let words = header.command.join(" ");
    say(&format!("running `{words}` again under Valgrind, as one process"));
    let command: Vec<_> = header.command.iter().map(OsString::from).collect();
    under_valgrind(&command, Path::new(&header.cwd))
}

fn under_valgrind(command: &[OsString], folder: &Path) -> anyhow::Result<Accesses> {
    let (accesses, status) = valgrind::run(command, folder)?;
    if !status.success() {
        say(&format!("warning: the program failed ({status})"));
    }
    Ok(accesses)
}

fn summary(study: &Study, args: &Args) -> Vec<String> {
    let count = |number| Unit::Count.of(number);
    let plain = &study.policies[0];
    let mut headings = ["bypass", "cycles", "speed-up"].map(String::from).to_vec();
    headings.extend((1..=plain.misses.len()).map(|level| format!("L{level} misses")));
    headings.push("bypassed".into());
    let mut rows = vec![headings];
    for policy in &study.policies {
        let speed_up = plain.cycles as f64 / policy.cycles as f64;
        let mut row = vec![policy.name.into(), count(policy.cycles), format!("{speed_up:.2}")];
        row.extend(policy.misses.iter().map(|&misses| count(misses)));
        row.push(count(policy.bypassed));
        rows.push(row);
    }
    let mut lines = vec![format!(
        "{} instructions, {} data accesses",
        count(study.instructions),
        count(study.accesses)
    )];
    lines.extend(text::table(&rows));
    lines.push(match (study.lines.is_empty(), args.bypass.is_empty()) {
        (true, _) => "no access is worth making non-temporal".into(),
        (false, true) => "worth making non-temporal, as the static policy does:".into(),
        (false, false) => "the static policy bypasses:".into(),
    });
    for line in &study.lines {
        let share = format!("{} of {}", count(line.misses), count(line.accesses));
        lines.push(format!("  {}: {share} accesses go to memory", line.place));
    }
    lines
}
