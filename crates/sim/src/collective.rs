//! Collectives as the messages that one member sends and receives.

mod by_node;
mod communicator;
mod exchanges;
mod plan;
mod rounds;
mod rules;
mod steps;
mod trees;

pub(crate) use communicator::Communicator;
pub(crate) use plan::{Shifts, Step};
pub(crate) use rounds::RoundModel;
pub(crate) use rules::Choices;
pub use steps::expand;
pub(crate) use steps::steps;
