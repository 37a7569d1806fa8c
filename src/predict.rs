//! `regatta predict`: how long a recorded program would take on another machine.

mod args;
mod page;
mod scaling;
mod shown;
mod sweep;
pub(crate) mod text;

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use regatta_host::whole_file;
use regatta_node::terminal::say;
use regatta_record::{Home, RunId};
use regatta_scaling::{Advice, Model, Study};
use regatta_sim::sweep::Sweep;
use regatta_sim::{Machine, Options, Time, Uncertainty, collective, replay};
use regatta_trace::perfetto::{self, Slice};
use regatta_trace::{CallTotal, Trace, native, simgrid};
use serde_json::json;

pub(crate) use self::args::Args;
use self::args::no_machine;
use self::shown::Shown;

/// The machine for `--ranks` if none is given: a common kind, with full nodes.
const USUAL_MACHINE: &str = "infiniband-hdr-128";

pub(crate) fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    // `--sweep` takes several values, so it also takes a trace that follows it.
    if args.traces.is_empty() && args.sweep.len() > 1 {
        args.traces.extend(args.sweep.pop_if(|last| !last.contains('=')));
    }
    if !args.ranks.is_empty() {
        return study_scaling(&args);
    }
    ensure!(
        args.traces.len() <= 1,
        "several recordings serve to predict other sizes; give --ranks"
    );
    let sweep = args.sweep()?;
    let name = args.machine.as_deref().or(sweep.as_ref().and_then(Sweep::first_machine));
    let machine = name.map(|name| args.machine_named(name)).transpose()?;
    if machine.is_none() && args.perfetto.is_none() && args.simgrid.is_none() {
        no_machine();
    }
    let (mut trace, run_folder) = open(args.traces.first().map_or("last", String::as_str))?;
    if let Some(folder) = &args.simgrid {
        export_to_simgrid(&trace, folder)?;
    }
    let Some(machine) = machine else {
        if let Some(path) = &args.perfetto {
            write_timeline(path, &trace, perfetto::recorded(&trace))?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let run_folder = if args.json { None } else { run_folder };
    let as_recorded = (is_recorded(&trace) && !args.json).then(|| text::recorded(&trace));
    trace.steady();
    let mut shown = match sweep {
        Some(sweep) => sweep::run(&sweep, &args, &trace, &machine)?,
        None => single(&args, &trace, &machine, args.output.is_some() || run_folder.is_some())?,
    };
    shown.lines.extend(as_recorded);
    list_unmodelled(&mut shown, &trace);
    shown.document["fidelity"] = json!(args.fidelity);
    shown.print(args.json, args.output.as_deref(), run_folder.as_deref())?;
    if run_folder.is_some() {
        say("to run it for many inputs, see: regatta flow --help");
    }
    // Freeing a large trace piece by piece would only delay the exit.
    std::mem::forget(trace);
    Ok(ExitCode::SUCCESS)
}

/// Predicts each size of `--ranks`, from recordings, from real times or from both.
fn study_scaling(args: &Args) -> anyhow::Result<ExitCode> {
    let deadline = args.deadline.map(Time::seconds);
    let machine = args.machine_named(args.machine.as_deref().unwrap_or(USUAL_MACHINE))?;
    if args.traces.is_empty() && !args.measured.is_empty() {
        ensure!(args.simgrid.is_none(), "--simgrid needs a recording to extend");
        let machine = (args.machine.is_some() || !args.set.is_empty()).then_some(&machine);
        let study = Study::of_measurements(&args.measured, &args.ranks, args.problem, machine)?;
        let shown = scaling::shown(&study, &Advice::new(&study, deadline), machine)?;
        shown.print(args.json, args.output.as_deref(), None)?;
        return Ok(ExitCode::SUCCESS);
    }
    let names = if args.traces.is_empty() { vec!["last".to_owned()] } else { args.traces.clone() };
    let mut recordings = Vec::new();
    let mut run_folder = None;
    for name in names {
        let (trace, folder) = open(&name)?;
        recordings.push((name, trace));
        run_folder = if args.json { None } else { folder };
    }
    let model = Model::new(recordings, args.problem)?;
    if let Some(folder) = &args.simgrid {
        let [ranks] = args.ranks[..] else {
            bail!("--simgrid writes one trace; give --ranks one size")
        };
        export_to_simgrid(&model.extend(ranks, &machine)?.trace, folder)?;
    }
    let study = Study::of_model(&model, &args.measured, &args.ranks, &machine, args.options())?;
    let shown = scaling::shown(&study, &Advice::new(&study, deadline), Some(&machine))?;
    shown.print(args.json, args.output.as_deref(), run_folder.as_deref())?;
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
    let range = Uncertainty::new(trace, machine, prediction.nodes).range(&prediction);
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

/// Whether regatta recorded the trace, so that it has real times and may have any call.
fn is_recorded(trace: &Trace) -> bool {
    trace.library != regatta_trace::Library::Unknown
}

/// Adds the calls that a replay leaves out. Counting them means reading the whole trace.
fn list_unmodelled(shown: &mut Shown, trace: &Trace) {
    let mut unmodelled = if is_recorded(trace) { trace.calls() } else { Vec::new() };
    unmodelled.retain(|call| call.unmodelled);
    let entry = |call: &CallTotal| json!({"name": call.name, "count": call.count});
    shown.document["unmodelled"] = unmodelled.iter().map(entry).collect();
    shown.lines.extend(text::unmodelled(&unmodelled));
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
        say(&format!("predicting run {run}, the last with a trace"));
    }
    let folder = home.dir(&run);
    Ok((native::read(&folder.join("files"))?, Some(folder)))
}

fn export_to_simgrid(trace: &Trace, folder: &Path) -> anyhow::Result<()> {
    for call in simgrid::write(trace, folder, |rank, op| collective::expand(trace, rank, op))? {
        say(&format!("warning: SimGrid's format cannot hold {call}"));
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
