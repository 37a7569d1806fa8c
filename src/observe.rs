//! The flags of `regatta run` that ask for observers, and what is printed of their results.

use regatta_node::terminal::say;
use regatta_observe::Options;
use regatta_record::{Home, RunId};
use regatta_watch::{Collector, Trace};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Flags {
    /// Say where the job's time went and what to fix, and leave a page
    #[arg(long)]
    report: bool,
    /// Record the job's MPI calls, for the report and for `regatta predict`
    #[arg(long)]
    trace: bool,
    /// Sample the job's CPU stacks, and put a flame graph in the report
    #[arg(long)]
    profile: bool,
    /// Send MPI calls as spans to this OTLP/HTTP collector, or to Zipkin's /api/v2/spans
    #[arg(long, value_name = "URL")]
    otlp: Option<Collector>,
    /// Spare this run the search for libraries and Python modules, changing no file
    #[arg(long)]
    bind: bool,
    /// Print no report, since the job is a task of a flow that reports on it
    #[arg(long, hide = true)]
    for_task: bool,
}

impl Flags {
    pub(crate) fn options(&self) -> Options {
        let Self { report, trace, profile, bind, .. } = *self;
        let otlp = self.otlp.clone();
        let is_for_task = self.for_task;
        Options { report, trace, profile, otlp, bind, is_for_task, ..Options::default() }
    }
}

/// Tells the user what was found, once the record is published.
pub(crate) fn after_run(options: &Options, home: &Home, run: &RunId) {
    if (options.report || options.profile) && !options.is_for_task {
        crate::report::after_run(home, run);
    }
    if let Some(collector) = &options.otlp {
        say(&format!("trace {} at {collector}", Trace::id(run.as_str())));
    }
    if options.trace && regatta_observe::has_trace(home, run) {
        say(&format!("traced; try: regatta predict {run} --machine infiniband-edr"));
    }
}
