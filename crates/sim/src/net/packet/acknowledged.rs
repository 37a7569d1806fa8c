//! InfiniBand's reliable connections and RapidIO's message passing. Links lose nothing in either,
//! so answers serve only to hold back a sender that has used up its window.
//!
//! InfiniBand acknowledges each message, and its window is the receives that the target has posted.
//! RapidIO's logical layer responds to each packet. Its transport layer is the fabric's routing by
//! destination, and its physical layer is the credits and the control symbols in `header`.

use super::fabric::{Fabric, Packet, PacketKind};
use super::stream::Stream;
use super::transport::Transport;
use crate::machine::{Network, Protocol};
use crate::net::transfer::Notices;

/// The extended header that an InfiniBand acknowledgement adds.
const ACKNOWLEDGEMENT_BYTES: u32 = 4;
/// The window, in messages or packets, unless the machine gives one.
const DEFAULT_WINDOW: u32 = 256;

/// One connection's routes, and how much of its window is in use.
struct Connection {
    /// The route of data packets.
    out: u32,
    /// The route of answers.
    back: u32,
    /// The virtual lane that its data packets use.
    lane: u8,
    /// How many packets that will be answered have not been yet.
    unanswered: u32,
}

/// The transport of InfiniBand and RapidIO. A sender whose window is full waits until the receiver
/// has answered.
pub(super) struct WindowedTransport {
    /// True for RapidIO. InfiniBand answers only the last packet of each message.
    answers_every_packet: bool,
    /// How much a connection may have unanswered: messages for InfiniBand, and packets for RapidIO.
    window: u32,
    /// The size of an answer on the wire.
    answer_bytes: u32,
    connections: Vec<Connection>,
}

impl WindowedTransport {
    pub(super) fn new(network: &Network) -> Self {
        let answers_every_packet = network.protocol == Some(Protocol::Rapidio);
        let answer_bytes = network.framing().header as u32
            + if answers_every_packet { 0 } else { ACKNOWLEDGEMENT_BYTES };
        let window = network.window.unwrap_or(DEFAULT_WINDOW);
        Self {
            answers_every_packet,
            window,
            answer_bytes: answer_bytes.max(1),
            connections: Vec::new(),
        }
    }

    fn is_answered(&self, packet: &Packet) -> bool {
        self.answers_every_packet || packet.kind == PacketKind::Data { wants_answer: true }
    }
}

impl Transport for WindowedTransport {
    fn open(&mut self, fabric: &mut Fabric<'_>, from: u32, to: u32, port: u8) {
        let out = fabric.route_between(from, to, port);
        let back = fabric.route_between(to, from, port);
        self.connections.push(Connection { out, back, lane: fabric.lane_to(to), unanswered: 0 });
    }

    fn pump(&mut self, fabric: &mut Fabric<'_>, stream: &mut Stream) {
        let Connection { out, lane, unanswered, .. } = self.connections[stream.id as usize];
        if stream.ready() && unanswered < self.window {
            let packet = stream.take(out, lane);
            if self.is_answered(&packet) {
                self.connections[stream.id as usize].unanswered += 1;
            }
            fabric.inject(packet);
        }
    }

    fn receive(
        &mut self,
        fabric: &mut Fabric<'_>,
        stream: &mut Stream,
        packet: Packet,
        out: &mut Notices,
    ) {
        let connection = &mut self.connections[stream.id as usize];
        if let PacketKind::Answer { .. } = packet.kind {
            connection.unanswered -= 1;
            return;
        }
        let back = connection.back;
        stream.accept(packet.number, fabric.now, out);
        if self.is_answered(&packet) {
            let lane = if self.answers_every_packet { fabric.priority_lane() } else { packet.lane };
            fabric.inject(Packet { lane, ..packet.answer(self.answer_bytes, back) });
        }
    }
}
