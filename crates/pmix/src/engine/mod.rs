//! The server as a state machine with no socket, clock or process: feed it bytes and answers, and
//! drain [`Engine::poll`]. It serves what one node can, and turns the rest into calls on its host.
//!
//! Internal to regatta: unlike the rest of this crate, it may change in any release.

mod addresses;
mod calls;
mod collectives;
mod connections;
mod data;
mod dispatch;
mod events;
mod interface;
mod jobs;
mod peer;
mod pmi;
mod pmi1;
mod pmi2;
mod registered;
pub mod requests;
mod state;
#[cfg(test)]
mod tests;
mod waiting;

pub use addresses::{VERSION, environment, uri};
pub use interface::{
    Answer, CallId, Channels, Collective, CollectiveKind, Connection, Data, Describe,
    ForwardedOutput, JobRegistration, Output, OutputRequest, PMI_VALUES, Request,
};
pub use state::Engine;
