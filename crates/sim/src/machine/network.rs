//! The network between a machine's nodes.

use serde::Deserialize;

use super::curve::Curve;
use super::spelling;
use crate::units::{Bytes, Rate, Time};

/// How switches are joined.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Topology {
    /// Every node is on one switch.
    #[default]
    Switch,
    /// Switches form a tree, with several links from each to the level above.
    FatTree,
    /// Nodes form a ring in each of several dimensions.
    Torus,
    /// The routers of a group are all joined, and each pair of groups has one link.
    Dragonfly,
}

/// What the links carry.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// InfiniBand, or another network whose links send only against credit.
    Infiniband,
    /// The Scalable Coherent Interface.
    Sci,
    /// RapidIO's message passing.
    Rapidio,
    /// TCP over Ethernet.
    Tcp,
}

/// What messages between nodes cost.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    /// The data rate of a node's link in each direction, headers included.
    pub bandwidth: Rate,
    /// The time that an empty message spends from node to node through one switch.
    pub latency: Time,
    /// The measured time of one message between two idle nodes, where it is longer than the other
    /// keys make it.
    #[serde(default)]
    pub times: Curve,
    /// How many empty messages a link of a node carries in a second.
    pub message_rate: Option<f64>,
    /// How switches are joined.
    #[serde(default, deserialize_with = "spelling::any_case")]
    pub topology: Topology,
    /// The topology's sizes, whose meaning `docs/machines.md` gives for each.
    #[serde(default)]
    pub shape: Vec<u32>,
    /// For each level of a fat tree but the top, the links from a switch to the level above.
    #[serde(default)]
    pub uplinks: Vec<u32>,
    /// The latency that each link between switches adds.
    #[serde(default)]
    pub hop_latency: Time,
    /// The rate of each link between switches, if it is not `bandwidth`.
    pub trunk_bandwidth: Option<Rate>,
    /// The share of that rate which is lost because routes collide and other jobs use the links.
    #[serde(default)]
    pub congestion: f64,
    /// What a single switch can carry in all.
    pub backplane: Option<Rate>,
    /// What a node can send and receive in all.
    pub duplex: Option<Rate>,
    /// The number of links that each node has.
    pub ports: Option<u32>,
    /// What an idle link lets through at once, as a token bucket does.
    #[serde(default)]
    pub burst: Bytes,
    /// The processor time that a message takes at each end.
    #[serde(default)]
    pub overhead: Time,
    /// How fast the sender's processor handles a message's bytes, if it has to.
    pub copy: Option<Rate>,
    /// How many of a message's bytes `overhead` already covers.
    #[serde(default)]
    pub copy_threshold: Bytes,
    /// The largest message that is sent without asking the receiver first.
    pub eager_limit: Option<Bytes>,
    /// How much of a message may still be unsent when its send returns.
    #[serde(default)]
    pub send_buffer: Bytes,
    /// The price of each node's share of the network.
    #[serde(default)]
    pub price: f64,
    /// What the links carry, which sets the size of packets and headers.
    #[serde(default, deserialize_with = "spelling::some_in_any_case")]
    pub protocol: Option<Protocol>,
    /// The most data in a packet, if it is not the protocol's usual.
    pub mtu: Option<Bytes>,
    /// The bytes that are added to each packet, if they are not the protocol's usual.
    pub header: Option<Bytes>,
    /// The weight of each virtual lane.
    #[serde(default)]
    pub lanes: Vec<u32>,
    /// The room at each port of a switch, for each lane.
    pub buffer: Option<Bytes>,
    /// How much a connection may have unacknowledged: messages for InfiniBand, otherwise packets.
    pub window: Option<u32>,
    /// The share of TCP segments that are lost at random.
    #[serde(default)]
    pub loss: f64,
}

/// How a network cuts messages into packets.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    /// The most bytes of data in a packet.
    pub mtu: u64,
    /// The bytes that the protocol adds to each packet.
    pub header: u64,
}

impl Network {
    /// The sizes of packets: those that the file gives, or else the protocol's usual ones.
    pub fn framing(&self) -> Framing {
        let (mtu, header) = match self.protocol {
            None => (u64::MAX, 0),
            Some(Protocol::Infiniband) => (4096, 26),
            Some(Protocol::Sci) => (256, 16),
            Some(Protocol::Rapidio) => (256, 20),
            Some(Protocol::Tcp) => (1448, 90),
        };
        Framing {
            mtu: self.mtu.map_or(mtu, |mtu| mtu.0),
            header: self.header.map_or(header, |header| header.0),
        }
    }

    /// The bytes that a message puts on a link.
    pub fn wire_bytes(&self, bytes: u64) -> u64 {
        let Framing { mtu, header } = self.framing();
        let packets = bytes.div_ceil(mtu).max(1);
        bytes.saturating_add(packets.saturating_mul(header))
    }

    /// The largest message that is sent without asking the receiver first.
    pub fn eager_limit(&self) -> u64 {
        self.eager_limit.map_or(65536, |limit| limit.0)
    }

    /// How many nodes the topology has room for, if it has a limit.
    pub fn max_nodes(&self) -> Option<u32> {
        self.shape.iter().copied().reduce(u32::saturating_mul)
    }
}
