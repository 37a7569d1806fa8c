//! `regatta predict`: how long a recorded program would take on another machine.

mod args;
mod page;
mod shown;
mod sweep;
pub(crate) mod text;

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use regatta_host::whole_file;
use regatta_record::{Home, RunId};
use regatta_sim::sweep::Sweep;
use regatta_sim::{Machine, Options, Trust, collective, replay};
use regatta_trace::perfetto::{self, Slice};
use regatta_trace::{CallTotal, Trace, native, simgrid};
use serde_json::json;

pub(crate) use self::args::Args;
use self::args::no_machine;
use self::shown::Shown;

pub(crate) fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    // `--sweep` takes several values, so it also takes a trace that follows it.
    if args.trace.is_none() && args.sweep.len() > 1 {
        args.trace = args.sweep.pop_if(|last| !last.contains('='));
    }
    let sweep = args.sweep()?;
    let name = args.machine.as_deref().or(sweep.as_ref().and_then(Sweep::first_machine));
    let machine = name.map(|name| args.machine_named(name)).transpose()?;
    if machine.is_none() && args.perfetto.is_none() && args.simgrid.is_none() {
        no_machine();
    }
    let (trace, run_folder) = open(args.trace.as_deref().unwrap_or("last"))?;
    if let Some(folder) = &args.simgrid {
        export_to_simgrid(&trace, folder)?;
    }
    let Some(machine) = machine else {
        if let Some(path) = &args.perfetto {
            write_timeline(path, &trace, perfetto::recorded(&trace))?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let run_folder = run_folder.filter(|_| !args.json);
    let mut shown = match sweep {
        Some(sweep) => sweep::run(&sweep, &args, &trace, &machine)?,
        None => single(&args, &trace, &machine, args.output.is_some() || run_folder.is_some())?,
    };
    describe_recording(&mut shown, &args, &trace);
    shown.print(args.json, args.output.as_deref(), run_folder.as_deref())?;
    if run_folder.is_some() {
        crate::say("to run it for many inputs, see: regatta flow --help");
    }
    // Freeing a large trace piece by piece would only delay the exit.
    std::mem::forget(trace);
    Ok(ExitCode::SUCCESS)
}

/// The prediction for one machine. Only if it is `paged` does it need a timeline for its page.
fn single(args: &Args, trace: &Trace, machine: &Machine, paged: bool) -> anyhow::Result<Shown> {
    let timeline_ranks = match (&args.perfetto, paged) {
        (Some(_), _) => u32::MAX,
        (None, true) => page::LANES,
        (None, false) => 0,
    };
    let prediction = replay(trace, machine, Options { timeline_ranks, ..args.options() })?;
    if let Some(path) = &args.perfetto {
        write_timeline(path, trace, prediction.slices(trace))?;
    }
    let range = Trust::new(trace, machine, prediction.nodes).range(&prediction);
    let mut document = serde_json::to_value(&prediction)?;
    document["low_s"] = json!(range.low);
    document["high_s"] = json!(range.high);
    document["caveats"] = json!(range.reasons);
    let mut lines = text::prediction(&prediction, &range);
    if !machine.kernels.is_empty() {
        let plain = Machine { kernels: Vec::new(), ..machine.clone() };
        let time = replay(trace, &plain, args.options())?.time;
        document["without_offload_s"] = json!(time);
        lines.insert(1, text::offload(prediction.time, time));
    }
    Ok(Shown { document, lines, page: page::prediction(&prediction, &range, machine) })
}

/// Adds how the recording went, and which of its calls a replay leaves out.
fn describe_recording(shown: &mut Shown, args: &Args, trace: &Trace) {
    // Only a recorded trace can hold such calls, and counting them means reading all of it.
    let recorded = trace.library != regatta_trace::Library::Unknown;
    let mut unmodelled = if recorded { trace.calls() } else { Vec::new() };
    unmodelled.retain(|call| call.unmodelled);
    let entry = |call: &CallTotal| json!({"name": call.name, "count": call.count});
    shown.document["unmodelled"] = unmodelled.iter().map(entry).collect();
    shown.document["fidelity"] = json!(args.fidelity);
    if recorded && !args.json {
        shown.lines.push(text::recorded(trace));
        shown.lines.extend(text::unmodelled(&unmodelled));
    }
}

/// Whether a word that could also name a run names a file or a folder.
pub(crate) fn names_a_file(word: &str) -> bool {
    word != "last" && (Path::new(word).exists() || word.contains(['/', '.']))
}

/// Reads a trace, and returns its run's folder if it has one.
fn open(name: &str) -> anyhow::Result<(Trace, Option<PathBuf>)> {
    if names_a_file(name) {
        let files = Path::new(name).join("files");
        return Ok((Trace::open(if files.is_dir() { &files } else { Path::new(name) })?, None));
    }
    let home = Home::from_env();
    let traced = |run: &RunId| {
        native::files(&home.dir(run).join("files")).is_ok_and(|files| !files.is_empty())
    };
    let mut run = home.find(name)?;
    if !traced(&run) {
        let earlier =
            (name == "last").then(|| home.last(|header| traced(&header.run)).ok()).flatten();
        run = earlier.with_context(|| {
            format!("run {run} has no trace; record one with `regatta run --trace`")
        })?;
        crate::say(&format!("predicting run {run}, the last with a trace"));
    }
    let folder = home.dir(&run);
    Ok((native::read(&folder.join("files"))?, Some(folder)))
}

fn export_to_simgrid(trace: &Trace, folder: &Path) -> anyhow::Result<()> {
    for call in simgrid::write(trace, folder, |rank, op| collective::expand(trace, rank, op))? {
        crate::say(&format!("warning: SimGrid's format cannot hold {call}"));
    }
    Ok(())
}

fn write_timeline<'a>(
    path: &Path,
    trace: &Trace,
    slices: impl Iterator<Item = Slice<'a>>,
) -> io::Result<()> {
    whole_file::fill(path, |file| perfetto::write(trace.ranks(), slices, BufWriter::new(file)))
}
