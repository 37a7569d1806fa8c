//! A site on a batch system: batch jobs whose workers connect back and are given tasks.
//!
//! A batch job is a pilot, a cluster of short tasks, or one task. The [`planner`] decides by its
//! [`rules`], the [`batch_client`] runs the batch system's commands, and the [`driver`] joins the two
//! to the workers.

mod batch_client;
mod driver;
mod message;
mod opening;
mod planner;
mod planning;
mod rules;
#[cfg(test)]
mod tests;

pub(super) use opening::open;
pub(super) use rules::LEAST_PARALLELISM;
