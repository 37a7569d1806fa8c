//! Everything that carries bytes: the network, memory, buses and disks.
//!
//! A model takes [`Transfer`]s, says when it next has something to do, and returns [`Notice`]s.

mod flow;
mod links;
mod packet;
mod sharing;
mod transfer;

pub(crate) use flow::FlowModel;
pub(crate) use links::{Link, Path};
pub(crate) use packet::PacketModel;
pub(crate) use transfer::{Load, Notice, Notices, Transfer};
