//! A machine's links, and the ones that lie between two places. Links are named by where they are,
//! so only those that a job uses ever exist.

use std::fmt;

use crate::machine::{Machine, Network, Protocol, Topology};
use crate::units::{Rate, Time};

/// Something with a limited rate that transfers share: one direction of a cable, a switch, or a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Link {
    /// From a node to its switch.
    Out { node: u32, port: u8 },
    /// From its switch to a node.
    In { node: u32, port: u8 },
    /// All that a node sends and receives.
    Duplex { node: u32 },
    /// All that a single switch carries.
    Backplane,
    /// One of the links that join a subtree of a fat tree to the level above. `choice` says
    /// which of them.
    Tree { level: u8, up: bool, subtree: u32, choice: u32 },
    /// From a node of a torus to the next along one axis.
    Ring { node: u32, axis: u8, forward: bool },
    /// From one router of a dragonfly to another.
    Routers { from: u32, to: u32 },
    /// All the messages within a node.
    Memory { node: u32 },
    /// The messages that one rank takes in from its own node.
    Core { rank: u32 },
    /// Between a node and its FPGAs.
    Bus { node: u32, to_fpga: bool },
    /// Between the FPGAs of one node.
    BetweenFpgas { node: u32 },
    /// A data server, or a node's own disk.
    Disk { index: u32 },
    /// All that a node reads from and writes to the data servers.
    StorageClient { node: u32 },
}

/// Where a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Path {
    /// From one node to another.
    Network { from: u32, to: u32, port: u8 },
    /// To a rank from another on its node.
    Memory { node: u32, to_rank: u32 },
    /// Between a node and its FPGAs.
    Bus { node: u32, to_fpga: bool },
    /// Between the FPGAs of one node.
    BetweenFpgas { node: u32 },
    /// Between a node and a data server or disk.
    Disk { node: u32, disk: u32, write: bool },
}

/// One link of a route.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub(crate) link: Link,
    /// The class of buffer that a packet uses there. It moves to class 1 where a route could close
    /// a cycle, which keeps networks that never drop from deadlock.
    pub(crate) class: u8,
}

impl From<Link> for Hop {
    fn from(link: Link) -> Self {
        Self { link, class: 0 }
    }
}

impl Link {
    /// Whether the link joins two switches.
    pub(crate) fn is_trunk(self) -> bool {
        matches!(self, Self::Tree { .. } | Self::Ring { .. } | Self::Routers { .. })
    }

    /// The link's rate, or `None` if the machine puts no limit there.
    pub(crate) fn rate(self, machine: &Machine) -> Option<Rate> {
        let network = machine.network.as_ref();
        let fpga = machine.fpga.as_ref();
        match self {
            Self::Out { .. } | Self::In { .. } => Some(network?.bandwidth),
            Self::Duplex { .. } => network?.duplex,
            Self::Backplane => network?.backplane,
            Self::Tree { .. } | Self::Ring { .. } | Self::Routers { .. } => {
                let whole = network?.trunk_bandwidth.unwrap_or(network?.bandwidth);
                Some(Rate(whole.0 * (1.0 - network?.congestion)))
            }
            Self::Memory { .. } => machine.memory.total_bandwidth,
            Self::Core { .. } => Some(machine.memory.bandwidth),
            Self::Bus { .. } => Some(fpga?.bandwidth),
            Self::BetweenFpgas { .. } => fpga?.link_bandwidth.or(Some(fpga?.bandwidth)),
            Self::Disk { .. } => Some(machine.storage.as_ref()?.bandwidth),
            Self::StorageClient { .. } => Some(machine.storage.as_ref()?.client_bandwidth()),
        }
    }

    /// How long `bytes` keep the link busy.
    pub(crate) fn time(self, machine: &Machine, bytes: u64) -> Time {
        self.rate(machine).map_or(Time::ZERO, |rate| rate.time(bytes))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = |port: u8| if port == 0 { String::new() } else { format!(" port {port}") };
        match *self {
            Self::Out { node, port: p } => write!(f, "node {node}{} out", port(p)),
            Self::In { node, port: p } => write!(f, "node {node}{} in", port(p)),
            Self::Duplex { node } => write!(f, "node {node} in and out"),
            Self::Backplane => write!(f, "backplane"),
            Self::Tree { level, up, subtree, choice } => {
                let way = if up { "up from" } else { "down to" };
                write!(f, "link {choice} {way} level-{} subtree {subtree}", level + 1)
            }
            Self::Ring { node, axis, forward } => {
                write!(
                    f,
                    "node {node} {}{}",
                    if forward { '+' } else { '-' },
                    b"xyzuvw"[axis as usize] as char
                )
            }
            Self::Routers { from, to } => write!(f, "router {from} to {to}"),
            Self::Memory { node } => write!(f, "node {node} memory"),
            Self::Core { rank } => write!(f, "memory to rank {rank}"),
            Self::Bus { node, to_fpga: true } => write!(f, "node {node} bus to FPGAs"),
            Self::Bus { node, to_fpga: false } => write!(f, "node {node} bus from FPGAs"),
            Self::BetweenFpgas { node } => write!(f, "node {node} between FPGAs"),
            Self::Disk { index } => write!(f, "disk {index}"),
            Self::StorageClient { node } => write!(f, "node {node} storage client"),
        }
    }
}

impl Path {
    /// Replaces `hops` with the path's links, and returns its latency.
    pub(crate) fn route(self, machine: &Machine, hops: &mut Vec<Hop>) -> Time {
        hops.clear();
        let mut add = |link| hops.push(Hop::from(link));
        let bus_latency = machine.fpga.as_ref().map_or(Time::ZERO, |fpga| fpga.latency);
        match self {
            Self::Network { from, to, port } => {
                let Some(network) = &machine.network else { return Time::ZERO };
                network.route(from, to, port, hops);
                if network.duplex.is_some() {
                    hops.extend([from, to].map(|node| Hop::from(Link::Duplex { node })));
                }
                let trunks = hops.iter().filter(|hop| hop.link.is_trunk()).count();
                network.latency + Time(network.hop_latency.0.saturating_mul(trunks as u64))
            }
            Self::Memory { node, to_rank } => {
                add(Link::Core { rank: to_rank });
                // With a cache size, each message's own cost holds its share of the node's memory.
                if machine.memory.total_bandwidth.is_some() && machine.memory.cache.is_none() {
                    add(Link::Memory { node });
                }
                machine.memory.latency
            }
            Self::Bus { node, to_fpga } => {
                add(Link::Bus { node, to_fpga });
                bus_latency
            }
            Self::BetweenFpgas { node } => {
                add(Link::BetweenFpgas { node });
                bus_latency
            }
            Self::Disk { node, disk, write } => {
                let Some(storage) = &machine.storage else { return Time::ZERO };
                add(Link::Disk { index: disk });
                if storage.servers > 0 {
                    add(Link::StorageClient { node });
                }
                if storage.servers > 0 && machine.network.is_some() {
                    add(if write {
                        Link::Out { node, port: 0 }
                    } else {
                        Link::In { node, port: 0 }
                    });
                }
                storage.latency
            }
        }
    }
}

impl Network {
    /// Appends the links from one node to another. The way on depends only on where a packet is
    /// and where it is going, as with the routing tables of real switches.
    pub(crate) fn route(&self, from: u32, to: u32, port: u8, hops: &mut Vec<Hop>) {
        hops.push(Link::Out { node: from, port }.into());
        match self.topology {
            Topology::Switch => hops.extend(self.backplane.map(|_| Hop::from(Link::Backplane))),
            Topology::FatTree => self.tree(from, to, hops),
            Topology::Torus => self.torus(from, to, hops),
            Topology::Dragonfly => self.dragonfly(from, to, hops),
        }
        hops.push(Link::In { node: to, port }.into());
    }

    /// Up to the lowest common switch and down again, spreading destinations over the uplinks.
    fn tree(&self, from: u32, to: u32, hops: &mut Vec<Hop>) {
        let first = hops.len();
        // The nodes below a switch of each level in turn, and the links up from it.
        let mut nodes = 1;
        let mut ways = 1u32;
        for (level, &children) in self.shape.iter().enumerate() {
            nodes *= children;
            if from / nodes == to / nodes {
                break;
            }
            ways = ways.saturating_mul(self.uplinks.get(level).copied().unwrap_or(children));
            let link = |up, node| Link::Tree {
                level: level as u8,
                up,
                subtree: node / nodes,
                choice: to % ways,
            };
            hops.insert(first + level, link(false, to).into());
            hops.insert(first + level, link(true, from).into());
        }
    }

    /// One dimension after another, the shorter way round. SCI's ringlets run one way only.
    pub(crate) fn torus(&self, mut node: u32, to: u32, hops: &mut Vec<Hop>) {
        let mut stride = 1;
        for (axis, &extent) in (0..).zip(&self.shape) {
            let mut here = node / stride % extent;
            let there = to / stride % extent;
            let distance = (there + extent - here) % extent;
            let forward = self.protocol == Some(Protocol::Sci) || 2 * distance <= extent;
            let mut class = 0;
            while here != there {
                let next = (here + if forward { 1 } else { extent - 1 }) % extent;
                class |= u8::from((next < here) == forward);
                hops.push(Hop { link: Link::Ring { node, axis, forward }, class });
                node = node - here * stride + next * stride;
                here = next;
            }
            stride *= extent;
        }
    }

    /// The shortest way: each group's routers are all joined, and each pair of groups has one link.
    fn dragonfly(&self, from: u32, to: u32, hops: &mut Vec<Hop>) {
        let [nodes, routers, _] = self.shape[..] else { return };
        let [from, to] = [from, to].map(|node| node / nodes);
        let [here, there] = [from, to].map(|router| router / routers);
        let gateway =
            |group: u32, other: u32| group * routers + (other - u32::from(other > group)) % routers;
        let (exit, entry) =
            if here == there { (to, to) } else { (gateway(here, there), gateway(there, here)) };
        for (from, to, class) in [(from, exit, 0), (exit, entry, 0), (entry, to, 1)] {
            if from != to {
                hops.push(Hop { link: Link::Routers { from, to }, class });
            }
        }
    }
}
