//! The observers that `regatta run` can put on each node, and what becomes of their results.

mod bind;
mod io;
mod store;
mod trace;

use regatta_launch::{NodeJob, Observer, Setup};
use regatta_record::{Home, RunId, Writer};
use regatta_watch::{Collector, Trace};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The flags that ask for observers. They travel to every node.
#[derive(clap::Args, Default, PartialEq, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub(crate) struct Options {
    /// Account for the job's file I/O, and leave a page that says what to fix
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
}

/// Makes one node's observers. Each one's result comes back under its name.
pub(crate) fn make(encoded: &str) -> Vec<Box<dyn Observer>> {
    let options: Options = serde_json::from_str(encoded).unwrap_or_default();
    let mut observers: Vec<(&'static str, Box<dyn Observer>)> = Vec::new();
    if options.bind {
        observers.push(("bind", Box::new(bind::Binder)));
    }
    if options.report || options.profile || options.otlp.is_some() {
        observers.push(("io", Box::new(io::Probe::new(options.profile, options.otlp.clone()))));
    }
    if options.trace {
        observers.push(("trace", Box::new(trace::Tracer::default())));
    }
    observers.into_iter().map(|(name, inner)| Box::new(Named { name, inner }) as _).collect()
}

impl Options {
    /// What [`make`] takes; empty if no observer is wanted.
    pub(crate) fn encode(&self) -> String {
        if *self == Self::default() { String::new() } else { json!(self).to_string() }
    }

    /// Adds the results of all nodes to the record. Their files are on their way to its `files/`.
    pub(crate) fn record(&self, writer: &Writer, observed: &[String]) {
        let results = |name: &str| -> Vec<Value> {
            let named = observed
                .iter()
                .filter_map(|text| serde_json::from_str::<(String, Value)>(text).ok());
            named.filter(|(own, _)| own == name).map(|(_, result)| result).collect()
        };
        io::record(writer, results("io"), self.bind);
        // Once the folder answers, every file has been written to it.
        if let Some(folder) = self.trace.then(|| writer.folder().ok()).flatten() {
            match trace::section(&folder.join("files")) {
                Ok(section) => writer.put(section),
                Err(error) => crate::say(&format!("warning: {error:#}")),
            }
        }
    }

    /// Tells the user what was found, once the record is published.
    pub(crate) fn after_run(&self, home: &Home, run: &RunId) {
        if self.report || self.profile {
            crate::report::after_run(home, run);
        }
        if let Some(collector) = &self.otlp {
            crate::say(&format!("trace {} at {collector}", Trace::id(run.as_str())));
        }
        if self.trace {
            trace::after_run(home, run);
        }
    }
}

struct Named {
    name: &'static str,
    inner: Box<dyn Observer>,
}

impl Observer for Named {
    fn prepare(&mut self, job: &NodeJob<'_>) -> Setup {
        self.inner.prepare(job)
    }

    fn started(&mut self, rank: u32, pid: u32) {
        self.inner.started(rank, pid);
    }

    fn finish(self: Box<Self>) -> Value {
        json!([self.name, self.inner.finish()])
    }
}
