//! The observers that can watch ranks and tasks, and what becomes of their results.
//!
//! On each node, an observer preloads the recorder and gives every rank memory to count in. A thread
//! beside it reads those counters and `/proc`, and makes a result every few seconds and at the end.
//! Where the kernel's probe is available, its I/O account takes the place of the recorder's. The
//! launcher merges the results of all nodes into the run's record.
//!
//! This crate is internal to regatta and has no stable interface.

mod account;
mod bind;
mod call_sites;
mod limits;
mod monitor;
mod mounts;
mod node_result;
mod observer;
mod options;
mod preload;
mod probe;
mod rank;
mod results;
mod searches;
mod spans;
mod tasks;
mod threads;
mod trace;

use regatta_node::Observer;

pub use bind::{bind_workload, share_bound_copies};
pub use options::Options;
pub use results::{Progress, Results};
pub use tasks::{CommandResult, TaskResults};
pub use trace::has_trace;

/// Makes one node's observers from what [`Options::encode`] gave.
pub fn make(encoded: &str) -> Vec<Box<dyn Observer>> {
    let options = Options::decode(encoded);
    let mut observers: Vec<Box<dyn Observer>> = Vec::new();
    if options.bind {
        observers.push(Box::new(bind::Binder));
    }
    if options.needs_recorder() {
        observers.push(Box::new(observer::NodeObserver::new(options)));
    }
    observers
}
