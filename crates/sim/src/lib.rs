//! Replays a trace on a machine that need not exist.
//!
//! [`replay`] is a deterministic discrete-event simulation with no clock or process of its own.
//! Ranks run their events in `replay`, collectives become messages in `collective`, `cost` says
//! what one message takes, and messages cross the links of `net`, as flows or as packets.
//! [`Uncertainty`] says how far to believe the result, and [`sweep`] repeats it on many machines.
//!
//! Internal to regatta: this API may change in any release.

pub mod collective;
mod cost;
mod error;
mod fpga;
pub mod machine;
mod net;
mod placement;
mod prediction;
mod queue;
mod replay;
mod slab;
pub mod sweep;
mod uncertainty;
pub mod units;

pub use error::{Error, Unfit};
pub use machine::Machine;
pub use prediction::{
    Activity, Blocked, CriticalPath, LinkLoad, PacketCounts, Prediction, Span, Split,
};
pub use replay::{Fidelity, Options, replay};
pub use uncertainty::{Factors, Range, Uncertainty};
pub use units::Time;
