//! The loop that joins the evaluator, the scheduler and the sites.
//!
//! [`Engine`](state::Engine) is one struct on one thread. A task passes through its files in this
//! order:
//!
//! 1. `admission` checks that the task's outputs harm nothing, and waits for its inputs.
//! 2. `decision` hashes what the task is, and skips it if an earlier run did the same.
//! 3. `attempts` has the scheduler and the sites try it.
//! 4. `commit` moves its outputs to their names and logs it, or `failed_try` keeps the evidence.

mod active_task;
mod admission;
mod attempts;
mod background;
mod claims;
mod commit;
mod decision;
mod describe;
mod ending;
mod error;
mod failed_try;
mod input_watch;
mod observations;
mod observing;
mod on_demand;
mod overview;
mod ownership;
mod products;
mod provisions;
mod requests;
mod run_loop;
mod state;

pub(crate) use run_loop::run;
pub(crate) use state::{RunInputs, Selection};
