//! `regatta cache`: what a program would gain if some of its accesses went round the caches.

mod lackey;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use rayon::prelude::*;
use regatta_record::{Home, Kind};
use regatta_report::Unit;
use regatta_sim::cache::{Accesses, Outcome, Policy, simulate, worth_bypassing};
use regatta_sim::machine::MachineFile;
use serde_json::{Value, json};

use crate::predict::{Setting, machine_file, setting, text};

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
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<Setting>,
    /// Choose the accesses of the static policy, by source line or instruction address
    #[arg(long, value_name = "FILE:LINE|0xADDRESS")]
    bypass: Vec<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

const POLICIES: [&str; 5] = ["none", "static", "by-instruction", "by-address", "recovering"];

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = args
        .machine
        .as_deref()
        .map_or_else(|| Ok(MachineFile::parse("[cache]", "the default machine")?), machine_file)?;
    let cache = file.machine(&args.set)?.cache;
    let accesses = accesses(&args)?;
    ensure!(accesses.data() > 0, "there are no data accesses to simulate");
    let plain = simulate(&accesses, &cache, &Policy::None);
    let chosen = match &args.bypass[..] {
        [] => worth_bypassing(&accesses, &cache, &plain),
        places => named(places, &accesses, &plain)?,
    };
    let others = [
        Policy::Static(chosen.clone()),
        Policy::ByInstruction,
        Policy::ByAddress,
        Policy::Recovering,
    ];
    let others: Vec<_> =
        others.par_iter().map(|policy| simulate(&accesses, &cache, policy)).collect();
    let outcomes: Vec<_> = POLICIES.into_iter().zip([&plain].into_iter().chain(&others)).collect();

    let mut lines: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for (pc, place) in lackey::places(&accesses, &chosen) {
        let line = lines.entry(place).or_default();
        *line = (line.0 + plain.uses[&pc].accesses, line.1 + plain.uses[&pc].misses);
    }
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort_by_key(|(_, (_, misses))| std::cmp::Reverse(*misses));
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{:#}", document(&accesses, &outcomes, &lines))?;
    } else {
        writeln!(
            out,
            "{}",
            summary(&accesses, &outcomes, &lines, args.bypass.is_empty()).join("\n")
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

fn accesses(args: &Args) -> anyhow::Result<Accesses> {
    let source = args.source.as_deref().unwrap_or("last");
    if !args.program.is_empty() {
        lackey::run(&args.program, Path::new("."))
    } else if source != "last" && (Path::new(source).exists() || source.contains(['/', '.'])) {
        let file = File::open(source).with_context(|| format!("cannot read {source}"))?;
        Accesses::read(BufReader::new(file))
            .map_err(|(line, cause)| anyhow!("{source}:{line}: {cause}"))
    } else {
        let home = Home::from_env();
        let header = home.header(&home.find(source)?)?;
        ensure!(header.kind == Kind::Run, "run {} is a workflow, not one program", header.run);
        crate::say(&format!(
            "running `{}` again under Valgrind, as one process",
            header.command.join(" ")
        ));
        lackey::run(
            &header.command.iter().map(OsString::from).collect::<Vec<_>>(),
            Path::new(&header.cwd),
        )
    }
}

/// The instructions at the places that the user named.
fn named(wanted: &[String], accesses: &Accesses, plain: &Outcome) -> anyhow::Result<Vec<u64>> {
    let places = lackey::places(accesses, &plain.uses.keys().copied().collect::<Vec<_>>());
    let mut chosen = Vec::new();
    for name in wanted {
        let address =
            name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let here = places
            .iter()
            .filter(|&(&pc, place)| address == Some(pc) || Path::new(place).ends_with(name));
        let before = chosen.len();
        chosen.extend(here.map(|(&pc, _)| pc));
        ensure!(
            chosen.len() > before,
            "--bypass {name}: no instruction there accesses data (was it built with -g?)"
        );
    }
    Ok(chosen)
}

/// A place in the source, with its accesses and those of them that go to memory.
type Line = (String, (u64, u64));

fn document(accesses: &Accesses, outcomes: &[(&str, &Outcome)], lines: &[Line]) -> Value {
    let policy = |&(name, outcome): &(&str, &Outcome)| {
        let mut json = json!(outcome);
        json["name"] = name.into();
        json
    };
    let line = |(place, (accesses, misses)): &Line| json!({"place": place, "accesses": accesses, "misses": misses});
    json!({
        "instructions": accesses.instructions,
        "accesses": accesses.data(),
        "policies": outcomes.iter().map(policy).collect::<Value>(),
        "lines": lines.iter().map(line).collect::<Value>(),
    })
}

fn summary(
    accesses: &Accesses,
    outcomes: &[(&str, &Outcome)],
    lines: &[Line],
    found: bool,
) -> Vec<String> {
    let (count, plain) = (|n| Unit::Count.of(n), outcomes[0].1);
    let mut rows = vec![["bypass", "cycles", "speed-up"].map(String::from).to_vec()];
    rows[0].extend(
        (1..=plain.misses.len()).map(|level| format!("L{level} misses")).chain(["bypassed".into()]),
    );
    for &(name, outcome) in outcomes {
        let mut row = vec![
            name.into(),
            count(outcome.cycles),
            format!("{:.2}", plain.cycles as f64 / outcome.cycles as f64),
        ];
        row.extend(outcome.misses.iter().chain([&outcome.bypassed]).map(|&n| count(n)));
        rows.push(row);
    }
    let mut text = vec![format!(
        "{} instructions, {} data accesses",
        count(accesses.instructions),
        count(accesses.data())
    )];
    text.extend(text::table(&rows));
    text.push(match (lines.is_empty(), found) {
        (true, _) => "no access is worth making non-temporal".into(),
        (false, true) => "worth making non-temporal, as the static policy does:".into(),
        (false, false) => "the static policy bypasses:".into(),
    });
    let line = |(place, (accesses, misses)): &Line| {
        format!("  {place}: {} of {} accesses go to memory", count(*misses), count(*accesses))
    };
    text.extend(lines.iter().map(line));
    text
}
