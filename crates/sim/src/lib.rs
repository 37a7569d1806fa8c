//! Replays a trace on a machine that need not exist.
//!
//! [`replay`] is a deterministic discrete-event simulation with no clock, thread or file of its
//! own. Ranks run their events in `replay`, collectives become messages in `collective`, and
//! messages cross the links of `net`, as flows or as packets.
//!
//! Internal to regatta: this API may change in any release.

pub mod cache;
pub mod collective;
mod fpga;
pub mod machine;
pub mod net;
mod placement;
mod prediction;
mod queue;
mod replay;
mod slab;
pub mod units;

pub use machine::Machine;
pub use prediction::{Activity, Blocked, CriticalPath, LinkLoad, Prediction, Span, Split};
pub use replay::{Error, Fidelity, Options, replay};
pub use units::Time;
