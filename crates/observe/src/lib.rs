//! The observers that can watch ranks and tasks, and what becomes of their results.
//!
//! This crate is internal to regatta and has no stable interface.

mod bind;
mod io;
mod store;
mod trace;

use regatta_node::{Observer, Setup, Workload};
use regatta_record::Writer;
use regatta_watch::Collector;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use trace::has_trace;

/// Which observers are wanted. It travels to every node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Whether to account for file I/O.
    pub report: bool,
    /// Whether to record MPI calls.
    pub trace: bool,
    /// Whether to sample stacks.
    pub profile: bool,
    /// Where to send MPI calls as spans.
    pub otlp: Option<Collector>,
    /// Whether to spare the programs their search for libraries and Python modules.
    pub bind: bool,
}

/// Makes one node's observers. Each one's result comes back under its name.
pub fn make(encoded: &str) -> Vec<Box<dyn Observer>> {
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
    pub fn encode(&self) -> String {
        if *self == Self::default() { String::new() } else { json!(self).to_string() }
    }

    /// Adds the results of all nodes to the record. Their files are on their way to its `files/`.
    pub fn record(&self, writer: &Writer, observed: &[String]) {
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
                Err(error) => regatta_node::terminal::say(&format!("warning: {error:#}")),
            }
        }
    }
}

struct Named {
    name: &'static str,
    inner: Box<dyn Observer>,
}

impl Observer for Named {
    fn prepare(&mut self, job: &Workload<'_>) -> Setup {
        self.inner.prepare(job)
    }

    fn started(&mut self, rank: u32, pid: u32) {
        self.inner.started(rank, pid);
    }

    fn finish(self: Box<Self>) -> Value {
        json!([self.name, self.inner.finish()])
    }
}
