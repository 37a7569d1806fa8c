//! A node's agent as a state machine with no socket, clock or process. It routes messages through the
//! tree, joins its node's PMIx server to the others, and at the root carries the launcher's head.

mod collectives;
mod description;
mod interface;
mod jobs;
mod known_job;
mod rounds;
mod routing;
mod stack_merges;
mod state;
mod this_node;

pub(crate) use interface::{Action, Event};
pub(crate) use state::Agent;
pub(crate) use this_node::ThisNode;
