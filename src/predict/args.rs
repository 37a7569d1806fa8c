//! The command line of `regatta predict`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use regatta_scaling::{Measurement, Problem};
use regatta_sim::machine::{MachineFile, Setting};
use regatta_sim::sweep::{Sweep, SweepError};
use regatta_sim::{Fidelity, Machine, Options, Time};

/// Replay a traced run on another machine, or find how many nodes to ask for
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("search").args(["sweep", "ranks"]))]
#[command(after_help = format!("Examples:
  regatta run -n 8 --trace ./solver
  regatta predict last --machine infiniband-edr
  regatta predict last --machine ethernet-10g --set node.cores=4 --fidelity packet
  regatta predict last --machine my.toml --sweep network.bandwidth=10Gb/s,100Gb/s -o sweep.html
  regatta predict SMALL_RUN LARGER_RUN --ranks 256,1024,4096 --machine slingshot-11
  regatta predict --measured 128=600 --measured 256=340 --ranks 512,1024

Built-in machines:\n  {}", MachineFile::built_in_names()))]
pub(crate) struct Args {
    /// A run id or `last` (the last traced run), a folder of traces, a SimGrid trace or a GOAL schedule; with --ranks, several [default: last]
    #[arg(value_name = "RUN|TRACE")]
    pub(super) traces: Vec<String>,
    /// A built-in machine, a machine file or a SimGrid platform
    #[arg(long, value_name = "NAME|FILE")]
    pub(super) machine: Option<String>,
    /// How closely to model the network
    #[arg(long, default_value = "flow", value_parser = ["flow", "packet"])]
    pub(super) fidelity: String,
    /// Change one key of the machine
    #[arg(long, value_name = "KEY=VALUE")]
    pub(super) set: Vec<Setting>,
    /// Try every combination of these values; the key `machine` tries whole machines
    #[arg(long, value_name = "KEY=V1,V2", num_args = 1..)]
    pub(super) sweep: Vec<String>,
    /// Predict these numbers of ranks, from recordings of other sizes
    #[arg(long, value_name = "N,N", value_delimiter = ',', conflicts_with = "perfetto")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(regatta_trace::MAX_RANKS)))]
    pub(super) ranks: Vec<u32>,
    /// A real time on the machine of interest, alone or to anchor the recordings
    #[arg(long, value_name = "RANKS=SECONDS", value_delimiter = ',', requires = "ranks")]
    pub(super) measured: Vec<Measurement>,
    /// Whether the problem stays the same on more ranks [default: as the recordings show]
    #[arg(long, requires = "ranks", value_parser = PossibleValuesParser::new(["fixed", "growing"]).map(problem))]
    pub(super) problem: Option<Problem>,
    /// Name the cheapest machine of the sweep, or the fewest ranks, that take no longer than this, such as `90s`
    #[arg(long, value_name = "TIME", value_parser = deadline, requires = "search")]
    pub(super) deadline: Option<Time>,
    /// Print one JSON document
    #[arg(long)]
    pub(super) json: bool,
    /// Write the page here; a run's goes in its folder otherwise
    #[arg(short, long, value_name = "FILE.html")]
    pub(super) output: Option<PathBuf>,
    /// Write the sweep as a table
    #[arg(long, value_name = "FILE.csv", requires = "sweep")]
    pub(super) csv: Option<PathBuf>,
    /// Write a timeline for Perfetto: the predicted one, or with no machine the recorded one
    #[arg(long, value_name = "FILE.json", conflicts_with = "sweep")]
    pub(super) perfetto: Option<PathBuf>,
    /// Write the trace in SimGrid's time-independent format; with one size in --ranks, the extended trace
    #[arg(long, value_name = "DIR")]
    pub(super) simgrid: Option<PathBuf>,
}

fn problem(word: String) -> Problem {
    if word == "growing" { Problem::Growing } else { Problem::Fixed }
}

/// Reads a time as machine files spell it, which may be far below a second, or as other flags do.
fn deadline(text: &str) -> Result<Time, regatta_text::BadDuration> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    Ok(Time::from_seconds(regatta_text::parse_duration(text)?.as_secs_f64()))
}

/// Ends the command as a missing argument does.
pub(super) fn no_machine() -> ! {
    let names = MachineFile::built_in_names();
    let message = format!("give --machine, with a file or one of:\n  {names}\n");
    clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
}

impl Args {
    pub(super) fn options(&self) -> Options {
        let fidelity = if self.fidelity == "packet" { Fidelity::Packet } else { Fidelity::Flow };
        Options { fidelity, timeline_ranks: 0 }
    }

    /// The machine of this name, as `--set` changes it.
    pub(super) fn machine_named(&self, name: &str) -> anyhow::Result<Machine> {
        Ok(MachineFile::open(name)?.machine(&self.set)?)
    }

    pub(super) fn sweep(&self) -> anyhow::Result<Option<Sweep>> {
        if self.sweep.is_empty() {
            return Ok(None);
        }
        match Sweep::new(&self.sweep, self.machine.as_deref(), &self.set) {
            Err(SweepError::NoMachine) => no_machine(),
            planned => Ok(Some(planned?)),
        }
    }
}
