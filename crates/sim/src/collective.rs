//! Collectives as the messages that one member sends and receives.

mod by_node;
mod communicator;
mod exchanges;
mod rounds;
mod rules;
mod step_writer;
mod steps;
mod trees;

pub(crate) use communicator::Communicator;
pub(crate) use rounds::RoundModel;
pub(crate) use rules::AlgorithmChoices;
pub(crate) use step_writer::{ExchangeRounds, Step};
pub use steps::expand;
pub(crate) use steps::steps;
