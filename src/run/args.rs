//! The command line of `regatta run`, which is also that of mpirun and Hydra's mpiexec.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};
use regatta_launch::placement::{BindTo, MapBy};
use regatta_launch::{PortPool, StdinTo};
use regatta_pmix::Rank;

use crate::cluster::{HostList, Nodes, host_list};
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

    #[command(flatten, next_help_heading = "Observing")]
    pub(super) observe: observe::Flags,

    #[command(flatten, next_help_heading = "Nodes")]
    pub(super) nodes: Nodes,
    /// Run in this pool, on agents that are already there
    #[arg(long, value_name = "NAME", conflicts_with_all = ["hostfile", "rsh"])]
    pub(super) pool: Option<String>,
    /// Send the programs and their libraries to a cache on each node
    #[arg(long, alias = "preload-binary", short_alias = 's')]
    pub(super) preload: bool,
    /// Send these files too; ranks find them in $REGATTA_FILES
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub(super) preload_files: Vec<PathBuf>,
    /// Give each rank a port of this pool before it starts, as PMIX_FABRIC_ENDPT
    #[arg(long, value_name = "tcp:FIRST-LAST")]
    pub(super) endpoints: Option<PortPool>,

    /// slot, node, package, numa, l3cache, core, hwthread or ppr:N:PART; then :PE=CORES
    #[arg(long, value_name = "HOW", help_heading = "Placement")]
    pub(super) map_by: Option<MapBy>,
    /// none, package, numa, l3cache, core or hwthread
    #[arg(long, value_name = "PART", help_heading = "Placement")]
    pub(super) bind_to: Option<BindTo>,
    /// Ranks on each node
    #[arg(
        long,
        short_alias = 'N',
        alias = "npernode",
        value_name = "N",
        help_heading = "Placement"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) ppn: Option<u32>,
    /// Place each rank by a line of `rank N=HOST slot=CORES`
    #[arg(long, alias = "rf", value_name = "FILE", help_heading = "Placement")]
    pub(super) rankfile: Option<PathBuf>,
    /// Allow more ranks than the slots that you or the batch system stated
    #[arg(long, help_heading = "Placement")]
    pub(super) oversubscribe: bool,
    /// Count hardware threads as cores
    #[arg(long, help_heading = "Placement")]
    pub(super) use_hwthread_cpus: bool,
    /// Show each rank only the GPU nearest to its cores
    #[arg(long, help_heading = "Placement")]
    pub(super) nearest_gpu: bool,
    /// Print where each rank is bound
    #[arg(long, help_heading = "Placement")]
    pub(super) report_bindings: bool,

    /// Set a variable for every program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], action = ArgAction::Append)]
    #[arg(allow_hyphen_values = true, help_heading = "The job")]
    pub(super) genv: Vec<OsString>,
    /// Begin each line of output with its job, rank and stream
    #[arg(long, help_heading = "The job")]
    pub(super) tag_output: bool,
    /// Who reads standard input: a rank, all or none
    #[arg(long, value_name = "WHO", default_value = "0", value_parser = stdin_to, help_heading = "The job")]
    pub(super) stdin: StdinTo,
    /// End the job after this long, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "The job")]
    pub(super) timeout: Option<Duration>,
    /// Show where the ranks are, and go on, when nothing has progressed for this long
    #[arg(long, value_name = "TIME", value_parser = regatta_text::parse_duration, help_heading = "The job")]
    pub(super) stall: Option<Duration>,
    /// Let the job outlive a dead rank, and tell the others by a PMIx event
    #[arg(long, alias = "enable-recovery", help_heading = "The job")]
    pub(super) keep_going: bool,
    /// Hold ranks in PMIx_Init until a debugger releases them
    #[arg(long, help_heading = "The job")]
    pub(super) hold: bool,
    /// Let each Open MPI rank discover the node and its fabrics by itself
    #[arg(long, help_heading = "The job")]
    pub(super) no_hints: bool,
    /// Accepted for mpirun's sake: root needs no flag
    #[arg(long, help_heading = "The job")]
    allow_run_as_root: bool,
}

/// One program of the job, and the flags that may follow a `:`.
#[derive(Parser)]
#[command(name = "regatta run ... :", bin_name = "regatta run ... :", about = None, long_about = None, args_override_self = true)]
pub(super) struct Program {
    /// Number of ranks [default: one for each slot]
    #[arg(short = 'n', long = "np", alias = "n", short_alias = 'c', value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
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
    pub(super) mca: Vec<String>,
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

/// Reads a time of up to a year.
pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=365.0 * 86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("not a number of seconds")
}

impl Args {
    /// Reads the words after `run`, and exits on a usage error.
    pub(crate) fn read(words: &[OsString]) -> Self {
        let mut command = Self::command();
        command.build();
        let segments = words.split(|word| word == ":").map(|words| spell_out(&command, words));
        let mut segments = Vec::from_iter(segments).into_iter();
        let matches = command.get_matches_from(segments.next().unwrap_or_default());
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        args.others = segments.map(Program::parse_from).collect();
        args
    }

    pub(super) fn programs(&self) -> impl Iterator<Item = &Program> {
        [&self.first].into_iter().chain(&self.others)
    }
}

/// Gives the flags before a program two dashes where they need them, and puts a name in front.
fn spell_out(command: &clap::Command, words: &[OsString]) -> Vec<OsString> {
    let (mut spelt, mut rest) = (vec![OsString::from("regatta run")], words);
    while let Some(flag) = rest
        .first()
        .and_then(|word| word.to_str())
        .filter(|word| word.starts_with('-') && *word != "--")
    {
        let name = flag.trim_start_matches('-');
        let (name, attached) = name.split_once('=').map_or((name, false), |(name, _)| (name, true));
        let is_long = |arg: &&clap::Arg| {
            arg.get_long() == Some(name)
                || arg.get_all_aliases().is_some_and(|all| all.contains(&name))
        };
        let is_short = |arg: &&clap::Arg| {
            let mut shorts =
                arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
            // Only a number may be attached, so that `-nolocal` is not read as `-n olocal`.
            shorts.any(|short| {
                name.strip_prefix(short)
                    .is_some_and(|rest| rest.bytes().all(|b| b.is_ascii_digit()))
            })
        };
        let (arg, word, attached) =
            match (command.get_arguments().find(is_long), command.get_arguments().find(is_short)) {
                (Some(arg), _) => (arg, format!("--{}", flag.trim_start_matches('-')), attached),
                (_, Some(arg)) => {
                    (arg, format!("-{}", flag.trim_start_matches('-')), attached || name.len() > 1)
                }
                _ => command
                    .clone()
                    .error(
                        ErrorKind::UnknownArgument,
                        format!("the flag '{flag}' is not supported"),
                    )
                    .exit(),
            };
        let values = arg
            .get_num_args()
            .map_or(0, |range| range.min_values())
            .saturating_sub(attached.into());
        spelt.push(word.into());
        spelt.extend(rest[1..].iter().take(values).cloned());
        rest = rest.get(1 + values..).unwrap_or_default();
    }
    spelt.extend_from_slice(rest);
    spelt
}
