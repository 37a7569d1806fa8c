//! What several fuzzers share.

mod pmix_server;
mod workflow;

pub use pmix_server::{JOB, answer_all, server, wind_up};
pub use workflow::evaluate;
