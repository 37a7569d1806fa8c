//! The Scalable Coherent Interface: a torus of one-way ringlets.
//!
//! A packet crosses one ringlet for each dimension. The node that takes it off sends an echo the rest
//! of the way round. Until then the node that put it on keeps a copy, which it sends again if the
//! echo says that the taker's queue was full.

use rustc_hash::FxHashMap;

use super::fabric::{Fabric, Packet, PacketKind};
use super::stream::Stream;
use super::transport::Transport;
use crate::machine::{Framing, Network};
use crate::net::links::{Hop, Link};
use crate::net::transfer::Notices;

const ECHO_BYTES: u32 = 8;
/// The standard lets a node have this many requests outstanding.
const OUTSTANDING: u32 = 64;

/// A packet's way across one ringlet, or from the last one into its node.
struct Leg {
    route: u32,
    /// The way from the leg's end back round to its start.
    echo: Option<u32>,
    /// The queue in which a packet waits for this leg, named by the leg's first link.
    queue: Link,
}

/// One connection's way through the torus, and how many of its packets the source still keeps.
struct Connection {
    legs: Vec<Leg>,
    /// The packets that the source keeps copies of.
    kept: u32,
}

/// The connections of an SCI torus, and the queues in its nodes.
pub(super) struct Sci<'a> {
    network: &'a Network,
    /// How many packets a queue has room for.
    room: u64,
    /// How many packets each queue holds.
    held: FxHashMap<Link, u64>,
    connections: Vec<Connection>,
}

impl<'a> Sci<'a> {
    pub(super) fn new(network: &'a Network) -> Self {
        let Framing { mtu, header } = network.framing();
        let room = network.buffer.map_or(OUTSTANDING.into(), |buffer| buffer.0 / (mtu + header));
        Self { network, room, held: FxHashMap::default(), connections: Vec::new() }
    }
}

impl Transport for Sci<'_> {
    fn open(&mut self, fabric: &mut Fabric<'_>, from: u32, to: u32, port: u8) {
        let mut legs = Vec::new();
        let mut node = from;
        let mut stride = 1;
        let mut hops = vec![Hop::from(Link::Out { node, port })];
        for &extent in &self.network.shape {
            let next = node - node / stride % extent * stride + to / stride % extent * stride;
            if next != node {
                let mut round = Vec::new();
                self.network.torus(node, next, &mut hops);
                self.network.torus(next, node, &mut round);
                legs.push(Leg {
                    route: fabric.route(&hops),
                    echo: Some(fabric.route(&round)),
                    queue: hops[0].link,
                });
                hops.clear();
            }
            node = next;
            stride *= extent;
        }
        let queue = Link::In { node, port };
        legs.push(Leg { route: fabric.route(&[queue.into()]), echo: None, queue });
        self.connections.push(Connection { legs, kept: 0 });
    }

    fn pump(&mut self, fabric: &mut Fabric<'_>, stream: &mut Stream) {
        let connection = &mut self.connections[stream.id as usize];
        if stream.ready() && connection.kept < self.network.window.unwrap_or(OUTSTANDING) {
            connection.kept += 1;
            fabric.inject(stream.take(connection.legs[0].route, 0));
        }
    }

    fn receive(
        &mut self,
        fabric: &mut Fabric<'_>,
        stream: &mut Stream,
        packet: Packet,
        out: &mut Notices,
    ) {
        let Connection { legs, kept } = &mut self.connections[stream.id as usize];
        let on = |leg: &Leg| leg.route == packet.route || leg.echo == Some(packet.route);
        let Some(index) = legs.iter().position(on) else { return };
        let leg = &legs[index];
        match (packet.kind, leg.echo) {
            (PacketKind::Data { .. }, Some(echo)) => {
                let next = &legs[index + 1];
                let held = self.held.entry(next.queue).or_default();
                let busy = *held >= self.room;
                fabric.inject(Packet {
                    kind: PacketKind::Answer { busy },
                    ..packet.answer(ECHO_BYTES, echo)
                });
                if !busy {
                    *held += 1;
                    fabric.inject(Packet { route: next.route, ..packet });
                }
            }
            (PacketKind::Answer { busy: true }, _) => {
                fabric.counts.resent += 1;
                stream.waiting += u32::from(index == 0);
                fabric.inject(stream.packet(packet.number, leg.route, 0));
            }
            (PacketKind::Answer { .. }, _) if index == 0 => *kept -= 1,
            (kind, _) => {
                *self.held.entry(leg.queue).or_insert(1) -= 1;
                if let PacketKind::Data { .. } = kind {
                    stream.accept(packet.number, fabric.now, out);
                }
            }
        }
    }
}
