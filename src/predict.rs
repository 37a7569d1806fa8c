//! `regatta predict`: how long a recorded program would take on another machine.

mod page;
mod sweep;
pub(crate) mod text;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use regatta_record::{Home, RunId};
use regatta_sim::machine::{BUILT_IN, MachineFile};
use regatta_sim::{Activity, Fidelity, Machine, Options, Prediction, Time, collective, replay};
use regatta_trace::perfetto::{self, Slice};
use regatta_trace::{CallTotal, Trace, native, simgrid};
use serde_json::{Value, json};

use self::sweep::Sweep;
use crate::whole_file;

/// Replay a traced run on another machine
#[derive(clap::Args)]
#[command(after_help = format!("Examples:
  regatta run -n 8 --trace ./solver
  regatta predict last --machine infiniband-edr
  regatta predict last --machine ethernet-10g --set node.cores=4 --fidelity packet
  regatta predict last --machine my.toml --sweep network.bandwidth=10Gb/s,100Gb/s -o sweep.html

Built-in machines:\n  {}", built_in_names()))]
pub(crate) struct Args {
    /// A run id or `last` (the last traced run), a folder of traces, a SimGrid trace or a GOAL schedule [default: last]
    #[arg(value_name = "RUN|TRACE")]
    trace: Option<String>,
    /// A built-in machine, a machine file or a SimGrid platform
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<String>,
    /// How closely to model the network
    #[arg(long, default_value = "flow", value_parser = ["flow", "packet"])]
    fidelity: String,
    /// Change one key of the machine
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<Setting>,
    /// Try every combination of these values; the key `machine` tries whole machines
    #[arg(long, value_name = "KEY=V1,V2", num_args = 1..)]
    sweep: Vec<String>,
    /// Name the cheapest machine of the sweep that takes no longer than this, such as `90s`
    #[arg(long, value_name = "TIME", requires = "sweep")]
    deadline: Option<Time>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Write the page here; a run's goes in its folder otherwise
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// Write the sweep as a table
    #[arg(long, value_name = "FILE.csv", requires = "sweep")]
    csv: Option<PathBuf>,
    /// Write a timeline for Perfetto: the predicted one, or with no machine the recorded one
    #[arg(long, value_name = "FILE.json", conflicts_with = "sweep")]
    perfetto: Option<PathBuf>,
    /// Write the trace in SimGrid's time-independent format
    #[arg(long, value_name = "DIR")]
    simgrid: Option<PathBuf>,
}

/// A dotted key of a machine file, and its value.
pub(crate) type Setting = (String, String);

pub(crate) fn setting(text: &str) -> Result<Setting, String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as node.cores=4")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn built_in_names() -> String {
    let names: Vec<_> = BUILT_IN.iter().map(|machine| machine.0).collect();
    names.chunks(6).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n  ")
}

fn no_machine() -> ! {
    let message = format!("give --machine, with a file or one of:\n  {}\n", built_in_names());
    clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    // `--sweep` takes several values, so it also takes a trace that follows it.
    if args.trace.is_none() && args.sweep.len() > 1 {
        args.trace = args.sweep.pop_if(|last| !last.contains('='));
    }
    let sweep = Sweep::plan(&args)?;
    let machine = args.machine.as_deref().or(sweep.as_ref().and_then(Sweep::first_machine));
    let machine =
        machine.map(|name| anyhow::Ok(machine_file(name)?.machine(&args.set)?)).transpose()?;
    if machine.is_none() && args.perfetto.is_none() && args.simgrid.is_none() {
        no_machine();
    }
    let (trace, folder) = open(args.trace.as_deref().unwrap_or("last"))?;
    if let Some(folder) = &args.simgrid {
        let left_out =
            simgrid::write(&trace, folder, |rank, op| collective::expand(&trace, rank, op))?;
        left_out
            .iter()
            .for_each(|call| crate::say(&format!("warning: SimGrid's format cannot hold {call}")));
    }
    let Some(machine) = machine else {
        args.perfetto
            .iter()
            .try_for_each(|path| write_timeline(path, &trace, perfetto::recorded(&trace)))?;
        return Ok(ExitCode::SUCCESS);
    };
    let folder = folder.filter(|_| !args.json);
    let page_path = args.output.clone().or(folder.as_ref().map(|f| f.join("predict.html")));
    let (document, lines, page) = match sweep {
        Some(sweep) => sweep.run(&args, &trace, &machine)?,
        None => single(&args, &trace, &machine, page_path.is_some())?,
    };
    show(&args, &trace, document, &lines)?;
    if let Some(path) = &page_path {
        match crate::report::save(&page, path) {
            Ok(()) if args.json => {}
            Ok(()) => writeln!(io::stdout(), "page: {}", path.display())?,
            Err(error) if args.output.is_none() => crate::say(&format!("warning: {error:#}")),
            Err(error) => return Err(error),
        }
    }
    if folder.is_some() {
        crate::say("to run it for many inputs, see: regatta flow --help");
    }
    // Freeing a large trace piece by piece would only delay the exit.
    std::mem::forget(trace);
    Ok(ExitCode::SUCCESS)
}

/// A result as JSON, for the terminal and as a page.
type Shown = (Value, Vec<String>, regatta_report::Page);

impl Args {
    fn options(&self) -> Options {
        let fidelity = if self.fidelity == "packet" { Fidelity::Packet } else { Fidelity::Flow };
        Options { fidelity, timeline_ranks: 0 }
    }
}

fn single(args: &Args, trace: &Trace, machine: &Machine, paged: bool) -> anyhow::Result<Shown> {
    let timeline_ranks =
        if args.perfetto.is_some() { u32::MAX } else { u32::from(paged) * page::LANES };
    let prediction = replay(trace, machine, Options { timeline_ranks, ..args.options() })?;
    if let Some(path) = &args.perfetto {
        write_timeline(path, trace, predicted_slices(trace, &prediction))?;
    }
    let (mut document, mut lines) =
        (serde_json::to_value(&prediction)?, text::prediction(&prediction));
    if !machine.kernels.is_empty() {
        let plain = Machine { kernels: Vec::new(), ..machine.clone() };
        let time = replay(trace, &plain, args.options())?.time;
        document["without_offload_s"] = json!(time);
        lines.insert(1, text::offload(prediction.time, time));
    }
    Ok((document, lines, page::prediction(&prediction, machine)))
}

fn show(args: &Args, trace: &Trace, mut document: Value, lines: &[String]) -> io::Result<()> {
    // Only a recorded trace can hold such calls, and counting them means reading all of it.
    let recorded = trace.library != regatta_trace::Library::Unknown;
    let mut unmodelled = if recorded { trace.calls() } else { Vec::new() };
    unmodelled.retain(|call| call.unmodelled);
    let mut out = io::stdout().lock();
    if args.json {
        let entry = |call: &CallTotal| json!({"name": call.name, "count": call.count});
        document["unmodelled"] = unmodelled.iter().map(entry).collect();
        document["fidelity"] = json!(args.fidelity);
        document["sweep"] = document["sweep"].take();
        return writeln!(out, "{document:#}");
    }
    let remarks =
        recorded.then(|| text::recorded(trace)).into_iter().chain(text::unmodelled(&unmodelled));
    lines.iter().cloned().chain(remarks).try_for_each(|line| writeln!(out, "{line}"))
}

/// The machine of that name, or else the file.
pub(crate) fn machine_file(name: &str) -> anyhow::Result<MachineFile> {
    if let Some(built_in) = MachineFile::built_in(name) {
        return Ok(built_in);
    } else if !Path::new(name).exists() {
        bail!("`{name}` is neither a file nor a built-in machine:\n  {}", built_in_names());
    }
    let mut text = String::new();
    let read = File::open(name)
        .and_then(|file| file.take(MachineFile::MAX_SIZE + 1).read_to_string(&mut text));
    if read.with_context(|| format!("cannot read {name}"))? as u64 > MachineFile::MAX_SIZE {
        bail!("{name}: a machine file may take at most 1 MiB");
    }
    Ok(MachineFile::parse(&text, name)?)
}

/// Reads a trace, and returns its run's folder if it has one.
fn open(name: &str) -> anyhow::Result<(Trace, Option<PathBuf>)> {
    let path = Path::new(name);
    if name != "last" && (path.exists() || name.contains(['/', '.'])) {
        let files = path.join("files");
        return Ok((Trace::open(if files.is_dir() { &files } else { path })?, None));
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

fn predicted_slices<'a>(
    trace: &'a Trace,
    prediction: &'a Prediction,
) -> impl Iterator<Item = Slice<'a>> {
    prediction.spans.iter().map(|span| Slice {
        rank: span.rank,
        name: match span.activity {
            Activity::Compute | Activity::Offload => span.activity.name(),
            _ => &trace.names[span.call as usize],
        },
        start: span.start.seconds() * 1e6,
        length: (span.end - span.start).seconds() * 1e6,
    })
}

fn write_timeline<'a>(
    path: &Path,
    trace: &Trace,
    slices: impl Iterator<Item = Slice<'a>>,
) -> anyhow::Result<()> {
    whole_file::fill(path, |file| perfetto::write(trace.ranks(), slices, BufWriter::new(file)))
}
