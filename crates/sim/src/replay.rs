//! The replay: ranks run their events until they must wait, and an event loop moves time on.
//!
//! An *actor* runs one rank's events, one nonblocking collective or one operation of a GOAL
//! schedule. It has a clock of its own and runs ahead until it needs a *request* that is not done,
//! so only messages and devices pass through the event queue. `state` holds the types, and each
//! other module adds one kind of behaviour to the engine.

mod actors;
mod clock;
mod collectives;
mod device_state;
mod devices;
mod event_loop;
mod matching;
mod messages;
mod outcome;
mod state;

pub use event_loop::replay;
pub use state::{Fidelity, Options};
