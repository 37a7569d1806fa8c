//! Finds out what this node has, and how many ranks its limits allow.

use std::net::Ipv4Addr;
use std::path::Path;

use regatta_node::limits::raise_descriptor_limit;
use regatta_node::spawners;
use rustix::process::{Resource, geteuid, getrlimit};
use tokio::net::TcpSocket;

use crate::agent::ThisNode;
use crate::fabric::PortRange;
use crate::topology::Topology;

/// A rank takes descriptors for its two output streams, and its PMI and PMIx connections.
const DESCRIPTORS_PER_RANK: u64 = 4;
/// A child agent takes descriptors for its link, and for its starter's standard error.
const DESCRIPTORS_PER_CHILD: u64 = 2;
/// Descriptors kept for the agent's own listeners, record and observers.
const RESERVED_DESCRIPTORS: u64 = 40;
/// Processes kept for the guard, and the agent's threads.
const RESERVED_PROCESSES: u64 = 8 + spawners::THREADS as u64;
/// Where a free port is looked for. The kernel gives outgoing connections ports above these.
const UNASSIGNED_PORTS: std::ops::Range<u16> = 20_000..32_000;

/// Describes the node of an agent that has this private folder and starts so many others. The
/// agent's limit on descriptors is raised, while its ranks get the user's own.
pub(super) fn this_node(folder: &Path, children: usize, ports: Option<PortRange>) -> ThisNode {
    let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
    let mut node = ThisNode::new(Topology::of_this_node(), folder.into());
    let reserved = RESERVED_DESCRIPTORS + DESCRIPTORS_PER_CHILD * children as u64;
    let descriptors = raise_descriptor_limit().saturating_sub(reserved);
    node.summary.ranks_by_descriptors = narrow(descriptors / DESCRIPTORS_PER_RANK);
    if !geteuid().is_root()
        && let Some(processes) = getrlimit(Resource::Nproc).current
    {
        node.summary.ranks_by_processes = narrow(processes.saturating_sub(RESERVED_PROCESSES));
    }
    node.summary.free_port = free_port(ports);
    node
}

/// A TCP port on which rank 0 can listen. Of the user's range it is the highest that is free, since
/// agents take theirs from the lowest.
fn free_port(ports: Option<PortRange>) -> u16 {
    let random = getrandom::u32().unwrap_or_default() % UNASSIGNED_PORTS.len() as u32;
    let start = UNASSIGNED_PORTS.start + random as u16;
    let candidates = ports.map_or(start - 1000..=start, PortRange::ports);
    let is_free = |&port: &u16| {
        let address = (Ipv4Addr::UNSPECIFIED, port).into();
        TcpSocket::new_v4().and_then(|socket| socket.bind(address)).is_ok()
    };
    candidates.rev().find(is_free).unwrap_or(start)
}
