//! What a job is told of the network between its nodes: its ports, and its switches.

mod ports;
mod switches;

pub use ports::{PortPool, PortRange};
pub use switches::Switches;
