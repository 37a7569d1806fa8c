//! `regatta why`: how a file was made, and which files depended on a site.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::bail;
use regatta_node::terminal::say;
use regatta_record::flow::{Condition, History, HistoryTask, Origin, dependents_of_site};
use regatta_record::{Error, Home};
use regatta_text::printable;
use serde_json::json;

/// The plain form stops after this many tasks, and names this many inputs of each.
const MAX_STEPS: usize = 200;
const MAX_INPUTS: usize = 20;

/// Show how a workflow made a file, back to its inputs
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  regatta why output/average.out\n  regatta why --dot picture.ppm | dot -Tsvg > picture.svg"
)]
pub(crate) struct Args {
    /// A file that `regatta flow` made
    #[arg(required_unless_present = "site")]
    file: Option<PathBuf>,
    /// List every file that was made on this site, or from something that was
    #[arg(long, value_name = "NAME", conflicts_with_all = ["file", "dot"])]
    site: Option<String>,
    /// Print one JSON document
    #[arg(long, conflicts_with = "dot")]
    json: bool,
    /// Print a Graphviz graph
    #[arg(long)]
    dot: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let mut out = BufWriter::new(io::stdout().lock());
    if let Some(site) = &args.site {
        list_site(&mut out, &home, site, args.json)?;
    }
    if let Some(file) = &args.file {
        let history = history_of(&home, file)?;
        match (args.json, args.dot) {
            (true, _) => writeln!(out, "{}", document(&history))?,
            (_, true) => draw(&mut out, &history)?,
            _ => tell(&mut out, &history)?,
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn warn(unreadable: &[Error]) {
    for error in unreadable {
        say(&format!("warning: a record was passed over: {error}"));
    }
}

/// Tries the name itself, and then what it links to.
fn history_of(home: &Home, file: &Path) -> anyhow::Result<History> {
    let absolute = std::path::absolute(file)?;
    let named = absolute
        .parent()
        .zip(absolute.file_name())
        .and_then(|(parent, name)| Some(fs::canonicalize(parent).ok()?.join(name)));
    let mut paths = vec![named.unwrap_or(absolute)];
    paths.extend(fs::canonicalize(file).ok().filter(|real| *real != paths[0]));
    for path in &paths {
        let history = History::of(home, &path.to_string_lossy())?;
        warn(&history.unreadable);
        if !history.files.is_empty() {
            return Ok(history);
        }
    }
    let absent = if file.exists() { "" } else { ", and there is no such file" };
    bail!("no workflow recorded in {} made {}{absent}", home.root().display(), file.display())
}

/// Relative to the current directory if under it, and safe for a terminal.
fn shown(path: &str) -> String {
    let short = env::current_dir().ok().and_then(|here| Path::new(path).strip_prefix(here).ok());
    printable(short.and_then(Path::to_str).unwrap_or(path))
}

fn described(file: &Origin) -> String {
    let remark = match (file.condition, file.step) {
        (Condition::Changed, Some(_)) => " (has changed since it was made)",
        (Condition::Changed, None) => " (an input; has changed since it was read)",
        (Condition::Missing, Some(_)) => " (has been removed)",
        (Condition::Missing, None) => " (an input; has been removed)",
        (_, None) => " (an input)",
        (_, Some(_)) => "",
    };
    format!("{}{remark}", shown(&file.stamp.path))
}

fn call(step: &HistoryTask) -> String {
    let arguments: Vec<_> =
        step.made.arguments.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    printable(&format!("{}({})", step.made.procedure, arguments.join(", ")))
}

fn tell(out: &mut impl Write, history: &History) -> io::Result<()> {
    let mut outputs = vec![Vec::new(); history.steps.len()];
    for file in &history.files {
        if let Some(step) = file.step {
            outputs[step].push(file);
        }
    }
    for (at, (step, outputs)) in history.steps.iter().zip(outputs).enumerate().take(MAX_STEPS) {
        let made = &step.made;
        write!(out, "{}", if at == 0 { "" } else { "\n" })?;
        for file in outputs.iter().take(MAX_INPUTS) {
            writeln!(out, "{}", described(file))?;
        }
        writeln!(out, "  made by  {} at {}", call(step), printable(&made.place))?;
        for line in &made.commands {
            writeln!(out, "  command  {:.500}", printable(line))?;
        }
        for (kind, value) in &made.software {
            writeln!(out, "  {:8} {:.500}", printable(kind), printable(value))?;
        }
        let site =
            if made.site.is_empty() { String::new() } else { format!("site {}, ", made.site) };
        writeln!(out, "  where    {}", printable(&format!("{site}host {}", made.host)))?;
        let started = jiff::Timestamp::from_second(made.started as i64)
            .unwrap_or_default()
            .to_zoned_datetime(jiff::tz::TimeZone::system());
        writeln!(
            out,
            "  when     {} for {:.3} s, in run {}",
            started.strftime("%F %T %Z"),
            made.ended - made.started,
            step.run
        )?;
        for (position, input) in step.inputs.iter().enumerate().take(MAX_INPUTS) {
            writeln!(
                out,
                "  {:8} {}",
                if position == 0 { "from" } else { "" },
                described(&history.files[*input])
            )?;
        }
        if step.inputs.len() > MAX_INPUTS {
            writeln!(out, "           and {} more", step.inputs.len() - MAX_INPUTS)?;
        }
    }
    if history.steps.len() > MAX_STEPS {
        let changed =
            history.files.iter().filter(|file| file.condition == Condition::Changed).count();
        writeln!(
            out,
            "\n{} more tasks are in `--json` and `--dot`. Of all the files, {changed} have changed.",
            history.steps.len() - MAX_STEPS
        )?;
    }
    Ok(())
}

fn document(history: &History) -> serde_json::Value {
    let file = |Origin { stamp, condition, step }: &Origin| json!({"path": stamp.path, "bytes": stamp.bytes, "condition": condition, "task": step});
    let task = |HistoryTask { run, made, inputs }: &HistoryTask| {
        let arguments: serde_json::Map<_, _> =
            made.arguments.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        json!({
            "run": run,
            "procedure": made.procedure,
            "place": made.place,
            "arguments": arguments,
            "commands": made.commands,
            "software": serde_json::Map::from_iter(made.software.iter().map(|(kind, it)| (kind.clone(), json!(it)))),
            "site": Some(&made.site).filter(|site| !site.is_empty()),
            "host": made.host,
            "started": made.started,
            "ended": made.ended,
            "inputs": inputs,
        })
    };
    let files: Vec<_> = history.files.iter().map(file).collect();
    let tasks: Vec<_> = history.steps.iter().map(task).collect();
    json!({"format": 1, "files": files, "tasks": tasks})
}

fn draw(out: &mut impl Write, history: &History) -> io::Result<()> {
    let quoted = |text: String| {
        format!("{text:.200}").replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    writeln!(out, "digraph why {{\n  rankdir=LR;")?;
    for (at, file) in history.files.iter().enumerate() {
        let colour = if file.condition == Condition::Changed { ", color=red" } else { "" };
        writeln!(out, "  file{at} [shape=note, label=\"{}\"{colour}];", quoted(described(file)))?;
        if let Some(step) = file.step {
            writeln!(out, "  task{step} -> file{at};")?;
        }
    }
    for (at, step) in history.steps.iter().enumerate() {
        writeln!(
            out,
            "  task{at} [shape=box, style=rounded, label=\"{}\\n{}\"];",
            quoted(call(step)),
            quoted(printable(&step.made.site))
        )?;
        for input in &step.inputs {
            writeln!(out, "  file{input} -> task{at};")?;
        }
    }
    writeln!(out, "}}")
}

fn list_site(out: &mut impl Write, home: &Home, site: &str, as_json: bool) -> anyhow::Result<()> {
    let (mut files, unreadable) = dependents_of_site(home, site)?;
    warn(&unreadable);
    if as_json {
        return Ok(writeln!(out, "{}", json!({"format": 1, "site": site, "files": files}))?);
    }
    files.retain(|file| file.condition != Condition::Missing && !file.is_unmapped);
    if files.is_empty() {
        say(&format!("No file that still exists depended on the site `{site}`."));
    }
    for file in &files {
        writeln!(out, "{}", shown(&file.path))?;
    }
    Ok(())
}
