//! A machine's links, and the ones that lie between two places. Links are named by where they are,
//! so only those that a job uses ever exist.

use std::fmt;

use crate::Time;
use crate::machine::{Machine, Network, Protocol, Topology};
use crate::units::Rate;

/// One direction of something with a limited rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Link {
    Out {
        node: u32,
        port: u8,
    },
    In {
        node: u32,
        port: u8,
    },
    Duplex {
        node: u32,
    },
    Backplane,
    /// One of the links that join a subtree of a fat tree to the level above.
    Tree {
        level: u8,
        up: bool,
        subtree: u32,
        choice: u32,
    },
    Ring {
        node: u32,
        axis: u8,
        forward: bool,
    },
    /// From one router of a dragonfly to another.
    Routers {
        from: u32,
        to: u32,
    },
    Memory {
        node: u32,
    },
    Core {
        rank: u32,
    },
    Bus {
        node: u32,
        to_fabric: bool,
    },
    Fabrics {
        node: u32,
    },
    Disk {
        index: u32,
    },
}

/// Where a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Path {
    Network { from: u32, to: u32, port: u8 },
    Memory { node: u32, to_rank: u32 },
    Bus { node: u32, to_fabric: bool },
    Fabrics { node: u32 },
    Disk { node: u32, disk: u32, write: bool },
}

/// A link of a route, and the class of buffer to use on it. A packet moves to class 1 where a route
/// could close a cycle, which keeps networks that never drop from deadlock.
pub(crate) type Hop = (Link, u8);

impl Link {
    /// Whether the link joins two switches.
    pub(crate) fn is_trunk(self) -> bool {
        matches!(self, Self::Tree { .. } | Self::Ring { .. } | Self::Routers { .. })
    }

    /// The link's rate, or `None` if the machine puts no limit there.
    pub(crate) fn rate(self, machine: &Machine) -> Option<Rate> {
        let (network, fpga) = (machine.network.as_ref(), machine.fpga.as_ref());
        match self {
            Self::Out { .. } | Self::In { .. } => Some(network?.bandwidth),
            Self::Duplex { .. } => network?.duplex,
            Self::Backplane => network?.backplane,
            Self::Tree { .. } | Self::Ring { .. } | Self::Routers { .. } => {
                network?.trunk_bandwidth.or(Some(network?.bandwidth))
            }
            Self::Memory { .. } => machine.memory.total_bandwidth,
            Self::Core { .. } => Some(machine.memory.bandwidth),
            Self::Bus { .. } => Some(fpga?.bandwidth),
            Self::Fabrics { .. } => fpga?.link_bandwidth.or(Some(fpga?.bandwidth)),
            Self::Disk { .. } => Some(machine.storage.as_ref()?.bandwidth),
        }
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
            Self::Bus { node, to_fabric: true } => write!(f, "node {node} bus to FPGAs"),
            Self::Bus { node, to_fabric: false } => write!(f, "node {node} bus from FPGAs"),
            Self::Fabrics { node } => write!(f, "node {node} between FPGAs"),
            Self::Disk { index } => write!(f, "disk {index}"),
        }
    }
}

impl Path {
    /// Replaces `hops` with the path's links, and returns its latency.
    pub(crate) fn route(self, machine: &Machine, hops: &mut Vec<Hop>) -> Time {
        hops.clear();
        let mut add = |link| hops.push((link, 0));
        let bus_latency = machine.fpga.as_ref().map_or(Time::ZERO, |fpga| fpga.latency);
        match self {
            Self::Network { from, to, port } => {
                let Some(network) = &machine.network else { return Time::ZERO };
                network.route(from, to, port, hops);
                if network.duplex.is_some() {
                    hops.extend([from, to].map(|node| (Link::Duplex { node }, 0)));
                }
                let trunks = hops.iter().filter(|hop| hop.0.is_trunk()).count();
                network.latency + Time(network.hop_latency.0.saturating_mul(trunks as u64))
            }
            Self::Memory { node, to_rank } => {
                add(Link::Core { rank: to_rank });
                machine.memory.total_bandwidth.inspect(|_| add(Link::Memory { node }));
                machine.memory.latency
            }
            Self::Bus { node, to_fabric } => {
                add(Link::Bus { node, to_fabric });
                bus_latency
            }
            Self::Fabrics { node } => {
                add(Link::Fabrics { node });
                bus_latency
            }
            Self::Disk { node, disk, write } => {
                let Some(storage) = &machine.storage else { return Time::ZERO };
                add(Link::Disk { index: disk });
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
        hops.push((Link::Out { node: from, port }, 0));
        match self.topology {
            Topology::Switch => hops.extend(self.backplane.map(|_| (Link::Backplane, 0))),
            Topology::FatTree => self.tree(from, to, hops),
            Topology::Torus => self.torus(from, to, hops),
            Topology::Dragonfly => self.dragonfly(from, to, hops),
        }
        hops.push((Link::In { node: to, port }, 0));
    }

    /// Up to the lowest common switch and down again, spreading destinations over the uplinks.
    fn tree(&self, from: u32, to: u32, hops: &mut Vec<Hop>) {
        let (mut nodes, mut ways, first) = (1, 1u32, hops.len());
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
            hops.insert(first + level, (link(false, to), 0));
            hops.insert(first + level, (link(true, from), 0));
        }
    }

    /// One dimension after another, the shorter way round. SCI's ringlets run one way only.
    pub(crate) fn torus(&self, mut node: u32, to: u32, hops: &mut Vec<Hop>) {
        let mut stride = 1;
        for (axis, &extent) in (0..).zip(&self.shape) {
            let (mut here, there) = (node / stride % extent, to / stride % extent);
            let distance = (there + extent - here) % extent;
            let forward = self.protocol == Some(Protocol::Sci) || 2 * distance <= extent;
            let mut class = 0;
            while here != there {
                let next = (here + if forward { 1 } else { extent - 1 }) % extent;
                class |= u8::from((next < here) == forward);
                hops.push((Link::Ring { node, axis, forward }, class));
                (node, here) = (node - here * stride + next * stride, next);
            }
            stride *= extent;
        }
    }

    /// The shortest way: each group's routers are all joined, and each pair of groups has one link.
    fn dragonfly(&self, from: u32, to: u32, hops: &mut Vec<Hop>) {
        let (nodes, routers) = (self.shape[0], self.shape[1]);
        let (from, to) = (from / nodes, to / nodes);
        let (here, there) = (from / routers, to / routers);
        let gateway =
            |group: u32, other: u32| group * routers + (other - u32::from(other > group)) % routers;
        let (exit, entry) =
            if here == there { (to, to) } else { (gateway(here, there), gateway(there, here)) };
        for (from, to, class) in [(from, exit, 0), (exit, entry, 0), (entry, to, 1)] {
            hops.extend((from != to).then_some((Link::Routers { from, to }, class)));
        }
    }
}
