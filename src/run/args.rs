//! The command line of `regatta run`, which is also that of mpirun and of the mpiexec of Hydra, Intel
//! MPI and PALS.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Parser};
use regatta_launch::{PortPool, StdinTo};
use regatta_pmix::Rank;
use regatta_text::parse_duration;

use super::placement::{PlacementFlags, positive};
use crate::cluster::{HostList, NodeFlags, host_list};
use crate::observe;

const EXAMPLES: &str = "\
Examples:
  regatta run -n 2 --report lmp -in in.melt
  regatta run --hosts a:4,b:4 --map-by ppr:2:numa:PE=2 ./hybrid
  regatta run -n 1 ./server : -n 7 ./worker

Long flags may be written with one dash, as for mpirun.";

/// Start a parallel job
#[derive(Parser)]
#[command(name = "regatta run", bin_name = "regatta run", version, after_help = EXAMPLES, args_override_self = true)]
#[command(
    max_term_width = 100,
    override_usage = "regatta run [OPTIONS] PROG [ARG...] [: [-n N] PROG ...]"
)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) first: Program,
    #[arg(skip)]
    pub(super) others: Vec<Program>,
    /// Read the programs from a file, one on each line
    #[arg(long, alias = "configfile", value_name = "FILE")]
    app: Option<PathBuf>,
    /// Show the log on standard error; twice for more
    #[arg(short, long, action = ArgAction::Count)]
    pub(crate) verbose: u8,

    #[command(flatten, next_help_heading = "Observing")]
    pub(super) observe: observe::Flags,

    #[command(flatten, next_help_heading = "Nodes")]
    pub(super) nodes: NodeFlags,
    /// The remote shell, where one is used
    #[arg(long, alias = "launcher-exec", value_name = "CMD", hide = true)]
    pub(super) bootstrap_exec: Option<String>,
    /// The site's switches, as in Slurm's topology.conf, for the ranks' fabric coordinates
    #[arg(long, value_name = "FILE")]
    pub(super) topology: Option<PathBuf>,
    /// Run in this pool, on agents that are already there
    #[arg(long, value_name = "NAME", conflicts_with_all = ["hostfile", "rsh"])]
    pub(super) pool: Option<String>,
    /// Serve the programs, their libraries and their environments (conda, venv, Spack, EasyBuild) from each node
    #[arg(long, alias = "preload-binary", short_alias = 's')]
    pub(super) preload: bool,
    /// Serve this folder from each node too, read-only and at its own path; may be repeated
    #[arg(long, value_name = "DIR")]
    pub(super) preload_dir: Vec<PathBuf>,
    /// Send these files too; ranks find them in $REGATTA_FILES
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub(super) preload_files: Vec<PathBuf>,
    /// Give each rank a port of this pool before it starts, as PMIX_FABRIC_ENDPT
    #[arg(long, value_name = "tcp:FIRST-LAST")]
    pub(super) endpoints: Option<PortPool>,

    #[command(flatten, next_help_heading = "Placement")]
    pub(super) placement: PlacementFlags,

    /// Set a variable for every program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], action = ArgAction::Append)]
    #[arg(allow_hyphen_values = true, help_heading = "The job")]
    pub(super) genv: Vec<OsString>,
    /// Set a parameter of Open MPI 5's launcher
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], action = ArgAction::Append)]
    #[arg(allow_hyphen_values = true, help_heading = "The job")]
    pub(super) prtemca: Vec<OsString>,
    /// Set a parameter of the ranks' PMIx library
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], action = ArgAction::Append)]
    #[arg(allow_hyphen_values = true, help_heading = "The job")]
    pub(super) pmixmca: Vec<OsString>,
    /// With ulfm, as --keep-going, and turn on Open MPI's fault tolerance
    #[arg(long, value_name = "HOW", value_parser = ["ulfm", "mpi", "yes", "no"], help_heading = "The job")]
    with_ft: Option<String>,
    /// Who reads standard input: a rank, all or none
    #[arg(long, value_name = "WHO", default_value = "0", value_parser = stdin_to, help_heading = "The job")]
    pub(super) stdin: StdinTo,
    /// End the job after this long, with status 124
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "The job")]
    pub(super) timeout: Option<Duration>,
    /// Show where the ranks are, and go on, when nothing has progressed for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "The job")]
    pub(super) stall: Option<Duration>,
    /// Let the job outlive a dead rank, and tell the others by a PMIx event
    #[arg(long, alias = "enable-recovery", help_heading = "The job")]
    pub(super) keep_going: bool,
    /// Hold ranks in PMIx_Init until a debugger releases them
    #[arg(long, help_heading = "The job")]
    pub(super) hold: bool,
    /// Let Open MPI look for every fabric, even where its hardware is absent
    #[arg(long, help_heading = "The job")]
    pub(super) no_hints: bool,
    /// Accepted for mpirun's sake: root needs no flag
    #[arg(long, help_heading = "The job")]
    allow_run_as_root: bool,
    /// Accepted for Hydra's sake: all variables are passed on anyway
    #[arg(long, hide = true)]
    genvall: bool,
    /// Accepted for Hydra's sake: these variables are passed on with all others
    #[arg(long, value_name = "NAME,...", hide = true)]
    genvlist: Option<String>,
    /// Accepted for PALS's sake: programs are sent to the nodes only with --preload
    #[arg(long, hide = true, conflicts_with = "preload")]
    no_transfer: bool,

    /// Begin each line of output with its job, rank and stream
    #[arg(long, help_heading = "Output")]
    pub(super) tag_output: bool,
    /// Begin each line of output with its rank
    #[arg(
        long,
        short = 'l',
        alias = "label",
        help_heading = "Output",
        conflicts_with = "tag_output"
    )]
    pub(super) prepend_rank: bool,
    /// Also write each rank's output to DIR/1/rank.N/stdout and stderr; with :nocopy, only there
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub(super) output_filename: Option<String>,
    /// Write the ranks' standard error to standard output
    #[arg(long, help_heading = "Output")]
    pub(super) merge_stderr_to_stdout: bool,
    /// Give each rank a terminal, so that it holds no line back; Open MPI's ranks always get one
    #[arg(long, help_heading = "Output")]
    pub(super) line_buffer: bool,
}

/// One program of the job, and the flags that may follow a `:`.
#[derive(Parser)]
#[command(name = "regatta run ... :", bin_name = "regatta run ... :", about = None, long_about = None, args_override_self = true)]
pub(super) struct Program {
    /// Number of ranks [default: one for each slot]
    #[arg(short = 'n', long = "np", alias = "n", short_alias = 'c', value_name = "N")]
    #[arg(value_parser = positive())]
    pub(super) count: Option<u32>,
    /// Set a variable; all of yours are passed on anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    pub(super) export: Vec<OsString>,
    /// Set a variable for this program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], action = ArgAction::Append, allow_hyphen_values = true)]
    pub(super) env: Vec<OsString>,
    /// Set an Open MPI parameter
    #[arg(long, alias = "gmca", num_args = 2, value_names = ["NAME", "VALUE"], action = ArgAction::Append)]
    #[arg(allow_hyphen_values = true)]
    pub(super) mca: Vec<OsString>,
    /// Accepted for Hydra's sake: all variables are passed on anyway
    #[arg(long, hide = true)]
    envall: bool,
    /// Accepted for Hydra's sake: these variables are passed on with all others
    #[arg(long, value_name = "NAME,...", hide = true)]
    envlist: Option<String>,
    /// Working directory
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub(super) wdir: Option<PathBuf>,
    /// Nodes for this program
    #[arg(long, short = 'H', value_name = "HOST[:SLOTS],...", value_parser = host_list)]
    pub(super) host: Option<HostList>,
    /// Put this program's ranks in a PMIx process set
    #[arg(long, value_name = "NAME")]
    pub(super) pset: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROG")]
    pub(super) argv: Vec<OsString>,
}

fn stdin_to(text: &str) -> Result<StdinTo, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(StdinTo::Nobody),
        "all" => Ok(StdinTo::All),
        rank => rank
            .parse()
            .map(|rank| StdinTo::Rank(Rank(rank)))
            .map_err(|_| "not a rank, all or none"),
    }
}

impl Args {
    pub(super) fn programs(&self) -> impl Iterator<Item = &Program> {
        [&self.first].into_iter().chain(&self.others)
    }

    /// Whether `--with-ft` asks for Open MPI's fault tolerance.
    pub(super) fn tolerates_faults(&self) -> bool {
        self.with_ft.as_ref().is_some_and(|how| how != "no")
    }
}
